"""One log, open for writing."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from io import FileIO
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from dsh_llm.seam import Json, Message, Reasoning, Text

from .folder import DRAFT, LOG, TITLE, private, publish, write_all
from .lines import VERSION, Contents, decode, encode, event_of
from .seam import History, LogEvent, SessionError, SessionInfo

DRAFT_DELAY = 0.4


def now() -> int:
    return time.time_ns() // 1_000_000


class Writer:
    """It owns its lock and needs nothing of the store, so it outlasts any reload of that row."""

    def __init__(self, folder: Path, lock: FileIO, info: SessionInfo, contents: Contents, warnings: list[str]) -> None:
        self.events = contents.events
        self.warnings = warnings
        self._folder = folder
        self._lock = lock
        self._info = info
        self._history = contents.history
        self._last = {event.type: event for event in self.events}
        self._seq = max((event.seq for event in self.events), default=-1) + 1
        self._listeners: dict[object, Callable[[LogEvent], None]] = {}
        self._untold: deque[LogEvent] = deque()
        self._title = ""
        self._draft: list[tuple[str, str]] = []
        self._draft_timer: asyncio.TimerHandle | None = None
        self._draft_on_disk = False
        self._file = private(folder / LOG, "a")
        self._size = self._file.tell()

    @property
    def info(self) -> SessionInfo:
        updated = self.events[-1].time if self.events else self._info.created
        return replace(self._info, updated=updated, title=self._history.title)

    @property
    def history(self) -> Sequence[tuple[int, Message]]:
        return self._history.entries

    def last(self, type: str) -> LogEvent | None:
        return self._last.get(type)

    def append(self, type: str, data: Json, replaces: tuple[int, int] | None = None) -> LogEvent:
        if self._lock.closed:
            raise SessionError(f"Session {self._info.id!r} is closed. Open it again to go on.")
        line = encode(LogEvent(type, self._seq, now(), data, replaces).to_json())
        event = event_of(line)  # so that this process sees just what a resume will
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
        self._seq += 1
        self.events.append(event)
        self._last[type] = event
        if self._history.settled == event.seq:
            self._drop_draft()
        self._save_title()
        self._tell(event)
        return event

    def draft(self, kind: str, text: str) -> None:
        self._draft.append((kind, text))
        self._draft_timer = self._draft_timer or asyncio.get_running_loop().call_later(DRAFT_DELAY, self._save_draft)

    def rewind(self, turn: int) -> None:
        if not self._history.has_turn(turn):
            raise no_such_turn(self._info.id, turn)
        self.append("session/rewind", {"turn": turn})

    def subscribe(self, listener: Callable[[LogEvent], None]) -> Callable[[], None]:
        key = object()
        self._listeners[key] = listener

        def stop() -> None:
            self._listeners.pop(key, None)

        return stop

    def close(self) -> None:
        self._save_draft()
        self._file.close()
        self._lock.close()

    def recover(self) -> None:
        """Close a turn that was cut off. This can itself be cut off, and run again."""
        self._draft_on_disk = (self._folder / DRAFT).exists()
        draft = _read_draft(self._folder / DRAFT, self._history) if self._draft_on_disk else []
        if closing := self._history.closing(draft):
            self.warnings.append(
                f"The last turn of session {self._info.id!r} was cut off; it is closed as interrupted."
            )
        for type, data in closing:
            self.append(type, data)
        self._drop_draft()
        self._save_title()

    def _take_back(self) -> None:
        try:
            self._file.truncate(self._size)
        except OSError:
            self.close()  # nothing may follow a torn line; the next open repairs it

    def _tell(self, event: LogEvent) -> None:
        self._untold.append(event)
        if len(self._untold) > 1:
            return  # a listener appended; the others must hear of the earlier event first
        while self._untold:
            for listener in list(self._listeners.values()):
                try:
                    listener(self._untold[0])
                except Exception:
                    logging.getLogger("dsh").exception("A listener of session %r failed", self._info.id)
            self._untold.popleft()

    def _save_title(self) -> None:
        if self._title != self._history.title:
            self._title = self._history.title
            with suppress(OSError):  # only a cache for listing
                publish(self._folder / TITLE, self._title.encode())

    def _save_draft(self) -> None:
        if (pieces := self._take_draft()) and not self._lock.closed:
            self._draft_on_disk = True
            with suppress(OSError), private(self._folder / DRAFT, "a") as file:  # the next append will report it
                for kind, run in groupby(pieces, itemgetter(0)):
                    text = "".join(text for _, text in run)
                    write_all(file, encode({"version": VERSION, "seq": self._seq, "kind": kind, "text": text}))

    def _take_draft(self) -> list[tuple[str, str]]:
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


def no_such_turn(id: str, turn: int) -> SessionError:
    return SessionError(f"Session {id!r} has no finished turn {turn}. `dsh sessions show` numbers its turns.")


def _read_draft(path: Path, history: History) -> list[Text | Reasoning]:
    pieces = []
    for line in path.read_bytes().split(b"\n"):
        with suppress(ValueError):
            match decode(line):
                case {"seq": int(seq), "kind": str(kind), "text": str(text)} if seq > history.settled:
                    pieces.append((kind, text))
    runs = ((kind, "".join(text for _, text in run)) for kind, run in groupby(pieces, itemgetter(0)))
    return [Reasoning(text) if kind == "reasoning" else Text(text) for kind, text in runs if text.strip()]
