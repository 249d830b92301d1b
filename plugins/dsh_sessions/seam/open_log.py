"""What an open log does wherever its events are kept: it numbers them, keeps the history and tells listeners."""

from __future__ import annotations

import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from dsh_llm.seam import Json, Message, Reasoning, Text

from .codec import encode, event_of
from .events import Events
from .history import History
from .log import LogEvent, SessionError, SessionInfo, no_such_turn
from .sharing import Draft


def now() -> int:
    """The time as logs hold it, in Unix milliseconds."""
    return time.time_ns() // 1_000_000


class OpenLog(ABC):
    """A base for a store's `Session`, which then needs only the abstract methods."""

    def __init__(self, info: SessionInfo, events: list[LogEvent], history: History, warnings: list[str]) -> None:
        self.events = events
        self.warnings = warnings
        self._info = info
        self._history = history
        self._last = {event.type: event for event in events}
        self._seq = max((event.seq for event in events), default=-1) + 1
        self._listeners: dict[object, Callable[[LogEvent], None]] = {}
        self._untold: deque[LogEvent] = deque()

    @abstractmethod
    def _store(self, event: LogEvent, line: bytes) -> None:
        """Keep *event* and add it to the history, or do neither."""

    @abstractmethod
    def _saved_draft(self) -> Iterable[Draft]:
        """What an earlier holder had streamed of an answer that never came."""

    @property
    def info(self) -> SessionInfo:
        info = self._info
        updated = self.events[-1].time if self.events else info.created
        return SessionInfo(info.id, info.cwd, info.created, updated, self._history.title, info.parent)

    @property
    def history(self) -> Sequence[tuple[int, Message]]:
        return self._history.entries

    def last(self, type: str) -> LogEvent | None:
        return self._last.get(type)

    def append(self, type: str, data: Json, replaces: tuple[int, int] | None = None) -> LogEvent:
        line = encode(LogEvent(type, self._seq, now(), data, replaces).to_json())
        event = event_of(line)  # so that this process sees just what a resume will
        self._store(event, line)
        self._seq += 1
        self.events.append(event)
        self._last[event.type] = event
        self._tell(event)
        return event

    def rewind(self, turn: int) -> None:
        if not self._history.has_turn(turn):
            raise no_such_turn(self._info.id, turn)
        Events.REWIND.append(self, {"turn": turn})

    def subscribe(self, listener: Callable[[LogEvent], None]) -> Callable[[], None]:
        key = object()
        self._listeners[key] = listener

        def stop() -> None:
            self._listeners.pop(key, None)

        return stop

    @abstractmethod
    def draft(self, kind: str, text: str) -> None: ...
    @abstractmethod
    def close(self) -> None: ...

    def recover(self) -> None:
        """Close a turn that was cut off. This can itself be cut off, and run again."""
        runs = [run for run in joined(self._saved_draft()) if run.text.strip()]
        said = [Reasoning(run.text) if run.kind == "reasoning" else Text(run.text) for run in runs]
        if closing := self._history.closing(said):
            self.warnings.append(
                f"The last turn of session {self._info.id!r} was cut off; it is closed as interrupted."
            )
        for type, data in closing:
            self.append(type, data)

    def _closed(self) -> SessionError:
        return SessionError(f"Session {self._info.id!r} is closed. Open it again to go on.")

    def _tell(self, event: LogEvent) -> None:
        self._untold.append(event)
        if len(self._untold) > 1:
            return  # a listener appended; the others must hear of the earlier event first
        while self._untold:
            for listener in list(self._listeners.values()):
                try:
                    listener(self._untold[0])
                except (Exception, SystemExit):
                    logging.getLogger("dsh").exception("A listener of session %r failed", self._info.id)
            self._untold.popleft()


def joined(pieces: Iterable[Draft]) -> list[Draft]:
    """One piece for each run of the same kind."""
    return [Draft(kind, "".join(piece.text for piece in run)) for kind, run in groupby(pieces, attrgetter("kind"))]


def up_to(events: Sequence[LogEvent], id: str, turn: int | None) -> Sequence[LogEvent]:
    """The events that a fork copies."""
    if turn is None:
        return events
    if turn == 0:
        return []
    ends = [at for at, event in enumerate(events) if (end := Events.TURN_END.of(event)) and end["turn"] == turn]
    if not ends:
        raise no_such_turn(id, turn)
    return events[: ends[-1] + 1]


def check_owner(stored: SessionInfo, wanted: SessionInfo) -> list[str]:
    """Refuse to open a session from another folder than its own. Returns what the user should be told."""
    if stored.id != wanted.id and stored.id.lower() == wanted.id.lower():  # on a disk that ignores case
        raise SessionError(f"Session {stored.id!r} exists, and {wanted.id!r} differs only in case. Choose another id.")
    if stored.cwd == wanted.cwd:
        return []
    if stored.cwd.exists():
        raise SessionError(f"Session {stored.id!r} belongs to {stored.cwd}. Resume it there, or choose another id.")
    return [f"Session {stored.id!r} began in {stored.cwd}, which is gone. It goes on in {wanted.cwd}."]
