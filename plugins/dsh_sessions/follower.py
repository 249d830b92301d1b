"""Reading a JSONL log as another process writes it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from .folder import DRAFT, LOG
from .lines import header_of, read_draft
from .lock import is_locked
from .seam import Draft, History, LogEvent, event_of

POLL = 0.05


async def follow(folder: Path, after: int, forever: bool) -> AsyncGenerator[LogEvent | Draft, None]:
    tail = _Tail(folder, after)
    while True:
        more = forever or is_locked(folder)  # asked first, so that the writer's last events are not missed
        try:
            news: list[LogEvent | Draft] = [*tail.events(), *tail.draft()]
        except FileNotFoundError:  # the session was deleted
            return
        for item in news:
            yield item
        if not more:
            return
        await anyio.sleep(POLL)


class _Tail:
    def __init__(self, folder: Path, after: int) -> None:
        self._folder = folder
        self._after = after
        self._inode = -1
        self._offset = 0
        self._history = History()
        self._newest = -1
        self._pieces_given = 0

    def events(self) -> Iterator[LogEvent]:
        """The events on the whole lines that are new."""
        log = self._folder / LOG
        if (inode := log.stat().st_ino) != self._inode:  # a repair replaces the file
            self._inode, self._offset = inode, 0
        with log.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                if not self._offset:
                    header_of(line, log)  # it refuses a newer format
                self._offset += len(line)
                if (event := self._take(line)) and event.seq > self._after:
                    yield event

    def _take(self, line: bytes) -> LogEvent | None:
        with suppress(ValueError):  # the header, or damage
            if (event := event_of(line)).seq > self._newest:
                self._history.add(event)
                self._newest = event.seq
                if self._history.settled == event.seq:
                    self._pieces_given = 0
                return event
        return None

    def draft(self) -> list[Draft]:
        """The new pieces of the answer that follows the events so far."""
        saved = read_draft(self._folder / DRAFT)
        pieces = [piece for seq, piece in saved if self._history.settled < seq <= self._newest + 1]
        new = pieces[self._pieces_given :]
        self._pieces_given += len(new)
        return new
