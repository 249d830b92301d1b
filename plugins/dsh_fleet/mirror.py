"""A client's copy of a log that a worker writes, kept up to date with its subagents and their progress."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import AgentEvent, Options, Progress
from dsh_core import Flag
from dsh_llm.seam import Message, Reasoning, ReasoningDelta, Text, TextDelta
from dsh_sessions.seam import Draft, Events, History, LogEvent, SessionError, SessionInfo, Sessions

from .events import PREFIX
from .tables import Tables

_RETRY_SECONDS = 0.5
_CATCH_UP_SECONDS = 5
"""How long a subagent's last events are waited for, so that they come before its parent's next."""


@dataclass(frozen=True, slots=True)
class Subagent:
    """As much of an agent as those who watch it read."""

    id: str
    session: Mirror
    options: Options


class Subscribers:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[..., None]] = {}

    def add(self, listener: Callable[..., None]) -> Callable[[], None]:
        def stop() -> None:
            self._listeners.pop(stop, None)

        self._listeners[stop] = listener
        return stop

    def tell(self, *news: object) -> None:
        for key, listener in list(self._listeners.items()):
            try:
                listener(*news)
            except Exception:
                logging.getLogger("dsh").exception("A subscriber failed, and was dropped.")
                self._listeners.pop(key, None)


class Mirror:
    """The reading half of `Session`."""

    def __init__(self, sessions: Sessions, info: SessionInfo, events: Sequence[LogEvent]) -> None:
        self.events: list[LogEvent] = []
        self.warnings: list[str] = []
        self.of_agent = Subscribers()
        """Told of each `AgentEvent`."""
        self.of_subagents = Subscribers()
        self.of_log = Subscribers()
        """Told of each `LogEvent`, the fleet's own included."""
        self.changed = Flag()
        """Set and replaced whenever there is news."""
        self._sessions, self._info = sessions, info
        self._history = History()
        self._last: dict[str, LogEvent] = {}
        self._children: dict[str, tuple[Mirror, anyio.CancelScope]] = {}
        self._streamed: dict[str, list[str]] = {}
        self._repeated = 0
        """How much of a draft will come twice, since following began again in the middle of it."""
        self._since = 0
        """Events before this time are not news."""
        for event in events:
            self._add(event)

    @property
    def info(self) -> SessionInfo:
        updated = self.events[-1].time if self.events else self._info.created
        return replace(self._info, updated=updated, title=self._history.title)

    @property
    def history(self) -> Sequence[tuple[int, Message]]:
        return self._history.entries

    def last(self, type: str) -> LogEvent | None:
        return self._last.get(type)

    def has_turn(self, turn: int) -> bool:
        return self._history.has_turn(turn)

    def subscribe(self, listener: Callable[[LogEvent], None]) -> Callable[[], None]:
        return self.of_log.add(listener)

    def nudge(self) -> None:
        changed, self.changed = self.changed, Flag()
        changed.set()

    async def keep_up(self) -> None:
        """Follow the log until cancelled, through any outage."""
        async with anyio.create_task_group() as tasks:
            for start in self._subagents_at_work():
                self._follow_child(tasks, start)
            while True:
                after = self.events[-1].seq if self.events else -1
                self._repeated = sum(len(piece) for pieces in self._streamed.values() for piece in pieces)
                with suppress(SessionError):  # whoever waits for a turn says which engine is down
                    async with aclosing(self._sessions.follow(self._info.id, after=after, forever=True)) as written:
                        async for news in written:
                            await self._take(tasks, news)
                await anyio.sleep(_RETRY_SECONDS)

    async def hear_progress(self, tables: Tables) -> None:
        while True:
            with suppress(SessionError):
                async with aclosing(tables.progress(self._info.id)) as pieces:
                    async for session_id, call_id, text in pieces:
                        self._tell_of(session_id, Progress(call_id, text))
            await anyio.sleep(_RETRY_SECONDS)

    def _tell_of(self, session_id: str, event: AgentEvent) -> None:
        if session_id == self._info.id:
            self.of_agent.tell(event)
        for child, _ in self._children.values():
            child._tell_of(session_id, event)

    def _add(self, event: LogEvent) -> None:
        self.events.append(event)
        self._last[event.type] = event
        with suppress(ValueError):  # the store has warned of it
            self._history.add(event)

    async def _take(self, tasks: TaskGroup, news: LogEvent | Draft) -> None:
        if isinstance(news, Draft):
            fresh, self._repeated = news.text[self._repeated :], max(0, self._repeated - len(news.text))
            if fresh:
                self._stream(news.kind, fresh)
        else:
            if news.time >= self._since and (said := Events.ASSISTANT_MESSAGE.of(news)):
                self._stream_the_rest(Message.from_json(said["message"]))
            if ended := Events.SUBAGENT_END.of(news):
                await self._leave_child(ended["childSessionId"], wait=ended["reason"] != "interrupted")
            self._add(news)
            if self._history.settled == news.seq:
                self._streamed, self._repeated = {}, 0
            if news.time >= self._since and not news.type.startswith(PREFIX):
                self.of_agent.tell(news)
            self.of_log.tell(news)
            if news.type == Events.SUBAGENT_START:
                self._follow_child(tasks, news)
        self.nudge()

    def _stream(self, kind: str, text: str) -> None:
        self._streamed.setdefault(kind, []).append(text)
        self.of_agent.tell((TextDelta if kind == "text" else ReasoningDelta)(0, text))

    def _stream_the_rest(self, answer: Message) -> None:
        """The store leaves the end of a draft to the event, but subscribers expect the deltas to be whole."""
        for kind, of_kind in ("reasoning", Reasoning), ("text", Text):
            whole = "".join(block.text for block in answer.content if isinstance(block, of_kind))
            streamed = "".join(self._streamed.get(kind, ()))
            if whole != streamed and whole.startswith(streamed):
                self._stream(kind, whole.removeprefix(streamed))

    def _subagents_at_work(self) -> list[LogEvent]:
        started: dict[str, LogEvent] = {}
        for event in self.events:
            if event.type == Events.SUBAGENT_START:
                started[event.data["childSessionId"]] = event
            elif event.type == Events.SUBAGENT_END:
                started.pop(event.data["childSessionId"], None)
            elif event.type == Events.TURN_END:
                started = {id: start for id, start in started.items() if start.data.get("background")}
        return list(started.values())

    def _follow_child(self, tasks: TaskGroup, start: LogEvent) -> None:
        async def follow() -> None:
            with scope:
                await child.keep_up()

        id, parent = start.data["childSessionId"], self._info
        if id in self._children:
            return
        child, scope = Mirror(self._sessions, replace(parent, id=id, parent=parent.id), ()), anyio.CancelScope()
        child._since = start.time
        agent = Subagent(id, child, Options(parent.cwd, parent=parent.id))
        child.of_agent.add(lambda event: self.of_subagents.tell(agent, event))
        child.of_subagents.add(self.of_subagents.tell)
        self._children[id] = child, scope
        tasks.start_soon(follow)

    async def _leave_child(self, id: str, wait: bool) -> None:
        if id not in self._children:
            return
        child, scope = self._children[id]
        with anyio.move_on_after(_CATCH_UP_SECONDS if wait else 0):
            while not ((end := child.last(Events.TURN_END)) and end.time >= child._since):
                await child.changed.wait()
        scope.cancel()
        del self._children[id]
