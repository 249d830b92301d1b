"""One JSONL log, open for writing."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .folder import DRAFT, LOG, TITLE, private, publish, write_all
from .lines import VERSION, Contents, read_draft
from .lock import Lock
from .seam import Draft, LogEvent, OpenLog, SessionError, SessionInfo, encode, joined

DRAFT_DELAY = 0.4


class Writer(OpenLog):
    """It owns its lock and needs nothing of the store, so it outlasts any reload of that row."""

    def __init__(self, folder: Path, lock: Lock, info: SessionInfo, contents: Contents, warnings: list[str]) -> None:
        super().__init__(info, contents.events, contents.history, warnings)
        self._folder = folder
        self._lock = lock
        self._title = ""
        self._draft: list[Draft] = []
        self._draft_timer: asyncio.TimerHandle | None = None
        self._draft_on_disk = (folder / DRAFT).exists()
        self._file = private(folder / LOG, "a")
        self._size = self._file.tell()
        self._save_title()

    def draft(self, kind: str, text: str) -> None:
        self._draft.append(Draft(kind, text))
        self._draft_timer = self._draft_timer or asyncio.get_running_loop().call_later(DRAFT_DELAY, self._save_draft)

    def close(self) -> None:
        self._save_draft()
        self._file.close()
        self._lock.close()

    def recover(self) -> None:
        super().recover()
        self._drop_draft()

    def rest(self) -> None:
        if not self._lock.closed and self._lock.held:
            self._save_draft()
            self._lock.release()

    def reclaim(self) -> bool:
        if self._lock.closed:
            return False
        if self._lock.held or (self._lock.acquire() and self._unchanged()):
            return True
        self._take_draft()
        self.close()
        return False

    def _unchanged(self) -> bool:
        try:
            on_disk = os.stat(self._file.name)
        except OSError:
            return False
        return on_disk.st_size == self._size and os.path.samestat(on_disk, os.fstat(self._file.fileno()))

    def _store(self, event: LogEvent, line: bytes) -> None:
        if not self.reclaim():
            raise self._closed()
        try:
            write_all(self._file, line)
            self._history.add(event)
        except BaseException as error:
            self._take_back()
            if not isinstance(error, OSError):
                raise
            raise SessionError(
                f"Cannot write to {self._folder / LOG}: {error.strerror}. Everything before this point is saved. "
                f"Make room, then resume session {self._info.id!r}."
            ) from error
        self._size += len(line)
        if self._history.settled == event.seq:
            self._drop_draft()
        self._save_title()

    def _take_back(self) -> None:
        try:
            self._file.truncate(self._size)
        except OSError:
            self.close()  # nothing may follow a torn line; the next open repairs it

    def _save_title(self) -> None:
        if self._title != self._history.title:
            self._title = self._history.title
            with suppress(OSError):  # only a cache for listing
                publish(self._folder / TITLE, self._title.encode())

    def _saved_draft(self) -> Iterable[Draft]:
        saved = read_draft(self._folder / DRAFT) if self._draft_on_disk else []
        return [piece for seq, piece in saved if seq > self._history.settled]

    def _save_draft(self) -> None:
        if (pieces := self._take_draft()) and self._lock.held and not self._lock.closed:
            self._draft_on_disk = True
            with suppress(OSError), private(self._folder / DRAFT, "a") as file:  # the next append will report it
                for run in joined(pieces):
                    write_all(file, encode({"version": VERSION, "seq": self._seq, "kind": run.kind, "text": run.text}))

    def _take_draft(self) -> list[Draft]:
        if self._draft_timer:
            self._draft_timer.cancel()
        pieces, self._draft, self._draft_timer = self._draft, [], None
        return pieces

    def _drop_draft(self) -> None:
        self._take_draft()
        if self._draft_on_disk:
            self._draft_on_disk = False
            with suppress(OSError):  # its `seq` marks it as obsolete anyway
                (self._folder / DRAFT).unlink()
