"""State as a fold over a log, so that it outlives an eviction, a restart or a move, and follows a rewind."""

from __future__ import annotations

import logging
from collections.abc import Callable, Container, Iterable
from typing import Any, Generic, TypeVar
from weakref import ref

from .events import Data, Events, EventType
from .log import LogEvent, Session

State = TypeVar("State")


class Fold(Generic[State]):
    """A value that *start* makes, and that the functions given to `on` update, one event at a time.

    After a rewind, the value is what it was at the end of that turn. With `rewinds=False` it takes in every event.
    """

    def __init__(self, start: Callable[[], State], *, rewinds: bool = True) -> None:
        self._start = start
        self._rewinds = rewinds
        self._updates: dict[str, Callable[[State, Any], object]] = {}
        self._readers: dict[int, tuple[_Reader[State], object]] = {}

    def on(self, type: EventType[Data]) -> Callable[[Callable[[State, Data], object]], Callable[[State, Data], object]]:
        """A decorator for `update(state, data)`, which changes the state in place for each event of *type*."""

        def register(update: Callable[[State, Data], object]) -> Callable[[State, Data], object]:
            self._updates[type] = update
            return update

        return register

    def of(self, session: Session) -> State:
        """The state of an open log. Only the events since the last call are read. Do not change it, or keep it."""
        key = id(session)
        if key not in self._readers:
            try:
                watch = ref(session, lambda _: self._readers.pop(key))
            except TypeError:  # a store's session with no weak references is read whole each time
                return self.over(session.events)
            self._readers[key] = _Reader(self), watch
        reader, _ = self._readers[key]
        events = session.events
        if reader.count < len(events):
            reader.read(events[reader.count :])
        return reader.state

    def over(self, events: Iterable[LogEvent]) -> State:
        """The state after *events*, such as those of `Store.read`."""
        reader = _Reader(self)
        reader.read(events)
        return reader.state


class _Reader(Generic[State]):
    """One fold's way through one log."""

    def __init__(self, fold: Fold[State]) -> None:
        self.state = fold._start()
        self.count = 0
        self._start = fold._start
        self._updates = fold._updates
        self._timeline = _Timeline(fold._updates) if fold._rewinds else None

    def read(self, events: Iterable[LogEvent]) -> None:
        events = list(events)
        self.count += len(events)
        if self._timeline and self._timeline.extend(events):
            self.state, events = self._start(), self._timeline.standing()
        for event in events:
            if update := self._updates.get(event.type):
                try:
                    update(self.state, event.data)
                except (LookupError, TypeError, AttributeError, ValueError) as error:  # it costs only itself
                    logging.getLogger("dsh").warning("Skipped event %d (%s): %r", event.seq, event.type, error)


_Link = tuple[LogEvent, "_Link | None"]


class _Timeline:
    """The events that no rewind has passed. Each links to the one before it, so a rewind copies nothing."""

    def __init__(self, types: Container[str] | None = None) -> None:
        self._types = types
        self._newest: _Link | None = None
        self._turn = 0
        self._turn_ends: dict[int, _Link | None] = {0: None}

    def extend(self, events: Iterable[LogEvent]) -> bool:
        """Take in *events*, and say whether a rewind was among them."""
        rewound, types = False, self._types
        for event in events:
            if event.type == Events.REWIND:
                self._rewind(int(event.data["turn"]))
                rewound = True
                continue
            if event.type == Events.TURN_START:
                self._end_turn(self._turn)
                self._turn = int(event.data["turn"])
            if types is None or event.type in types:
                self._newest = event, self._newest
            if event.type == Events.TURN_END:
                self._end_turn(int(event.data["turn"]))
        return rewound

    def standing(self) -> list[LogEvent]:
        events, link = [], self._newest
        while link:
            event, link = link
            events.append(event)
        return events[::-1]

    def _rewind(self, turn: int) -> None:
        self._end_turn(self._turn)
        if turn not in self._turn_ends:  # its end was on a damaged line
            turn = max(ended for ended in self._turn_ends if ended <= max(turn, 0))
        self._newest = self._turn_ends[turn]

    def _end_turn(self, turn: int) -> None:
        if turn:
            self._turn_ends[turn] = self._newest
        self._turn = 0


def unrewound(events: Iterable[LogEvent]) -> list[LogEvent]:
    """*events* without the rewinds, and without what they undid."""
    timeline = _Timeline()
    timeline.extend(events)
    return timeline.standing()
