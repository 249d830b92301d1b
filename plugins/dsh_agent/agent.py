"""A live agent: one open log, and the turns that it calls for, one at a time.

All that must outlast it is in the log. It adds only what cannot be written down: listeners, answerers and code.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio

from dsh_approval.seam import Answer, Denial
from dsh_core import Context, ContextError
from dsh_llm.seam import Json, LlmError, Message
from dsh_sessions.seam import Events, Fold, Session, SessionError, flush
from dsh_tools.seam import Caller

from . import choices, record, replay, rights
from .choices import Choices
from .driver import Driver
from .listeners import Listeners
from .questions import log_answer
from .seam import (
    AGENT_STATE,
    COMPACTOR,
    LOOP,
    SESSION_START,
    Agent,
    AgentEvent,
    AgentState,
    OpenTurn,
    Options,
    Prompt,
    Turn,
    TurnResult,
    TurnSpec,
    as_message,
    notify,
)

Listener = Callable[[AgentEvent], None]

_MESSAGE_IDS = Fold(set[str])
_MESSAGE_IDS.on(Events.USER_MESSAGE)(lambda ids, message: ids.add(message["id"]))


class AgentOwner(Protocol):
    """What an agent needs of its pool."""

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Run *work* in the background, and keep the agent open until it ends."""

    def rest(self) -> None:
        """The agent may have become idle."""


@dataclass(frozen=True, slots=True)
class _Work:
    """What a turn is to be started with."""

    message: Message | None = None
    options: Options | None = None
    spec: TurnSpec = field(default_factory=TurnSpec)


class LiveAgent:
    def __init__(
        self, ctx: Context, owner: AgentOwner, session: Session, options: Options, parent: Turn | None
    ) -> None:
        self.id = session.info.id
        self.session = session
        self.choices = Choices(session, options)
        self.parent = parent
        self.turn: Turn | None = None
        self.failed = False
        self._holds = 0
        self.subagent_listeners = Listeners[Agent, AgentEvent](self.id)
        self._ctx = ctx
        self._owner = owner
        self._listeners = Listeners[AgentEvent](self.id)
        self._state: dict[str, Any] = {}
        self._resources = AsyncExitStack()
        self._lock = anyio.Lock(fast_acquire=True)
        self._driver: Driver | None = None
        """That of the running turn, or else of the last one."""
        self._submitted: dict[str, _Work] = {}
        """The queued prompts that came through this process, with what the log cannot hold of them."""
        self._given_meanwhile: Options | None = None
        """Options that the agent was opened with during a turn. A `run` that then has to wait keeps them."""
        self._unlogged: list[Message] = []
        self._started = self._paused = self._given_up = self._closed = False
        self._resources.callback(session.close)
        self._resources.callback(session.subscribe(self._listeners.tell))

    @property
    def state(self) -> AgentState:
        return AGENT_STATE.of(self.session)

    @property
    def options(self) -> Options:
        return self.choices.current

    @options.setter
    def options(self, options: Options) -> None:
        self.choices.choose_now(options)
        self._given_meanwhile = None

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def opened_with(self, options: Options) -> None:
        self.choices.choose_for_later(options, running=self.turn is not None)
        self._given_meanwhile = options if self.state.turn or self.busy else None

    # Adding to the log

    async def submit(
        self, prompt: Prompt, *, options: Options | None = None, spec: TurnSpec | None = None, steer: bool = False
    ) -> str:
        work, state = _Work(message := as_message(prompt), options, spec or TurnSpec()), self.state
        if not self._has(message):
            fits = not spec and (not options or choices.to_json(options) == choices.to_json(self.options))
            if steer and state.turn and fits and not self._is_closing():
                Events.STEERED.append(self.session, {"message": message.to_json()})
            else:
                self._queue(message, work)
        await flush(self.session)
        return message.id

    def _is_closing(self) -> bool:
        """Whether the running turn has taken its last step, and so would never answer a steering message."""
        return bool(self.turn and self._driver and self._driver.ending and not self._driver.is_set_aside)

    def _has(self, message: Message) -> bool:
        return any(message.id in ids for ids in (self.state.queue, self.state.inbox, _MESSAGE_IDS.of(self.session)))

    def _queue(self, message: Message, work: _Work) -> None:
        queued = {"message": message.to_json(), "sessionId": self.id}
        self.session.append(Events.QUEUED, queued | _came_with(work.options, work.spec))
        self._submitted[message.id] = work

    def steer(self, prompt: Prompt) -> None:
        self._unlogged.append(as_message(prompt))
        with suppress(SessionError):  # it still waits in memory, and the turn's next event reports the full disk
            self._log_steering()

    def _log_steering(self) -> None:
        while self._unlogged:
            Events.STEERED.append(self.session, {"message": self._unlogged[0].to_json()})
            del self._unlogged[0]

    def withdraw(self, ids: Collection[str] | None = None) -> None:
        state = self.state
        waiting = list(state.queue) if ids is None else [id for id in ids if id in state.queue or id in state.inbox]
        if waiting:
            Events.WITHDRAWN.append(self.session, {"ids": waiting})
        for id in waiting:
            self._submitted.pop(id, None)

    async def answer(self, question_id: str, answer: Answer | Denial | Sequence[str] | None) -> None:
        log_answer(self.session, question_id, answer)
        await flush(self.session)

    # Doing what the log calls for

    async def run(
        self,
        prompt: Prompt | None,
        listener: Listener | None = None,
        *,
        options: Options | None = None,
        spec: TurnSpec | None = None,
    ) -> TurnResult:
        message = None if prompt is None else as_message(prompt)
        work = _Work(message, options or self._given_meanwhile, spec or TurnSpec())
        moves_on = not self.busy  # whoever writes while a turn is set aside has seen its question, and passed it over
        async with self._alone():
            self._given_up = self._given_up or moves_on
            result = await self._catch_up(until=message)
            if result and result.reason in ("waiting", "paused"):
                if message and not self._has(message):
                    self._queue(message, work)
                    await flush(self.session)
                return result
            if self.state.turn and result:  # the log cannot be written
                return result
            if message and message.id in self.state.queue:
                work = self._queued(message.id, spec)
            return await self._start(work, listener)

    async def drive(self, listener: Listener | None = None, *, spec: TurnSpec | None = None) -> TurnResult | None:
        async with self._alone():
            result = await self._catch_up(listener=listener, spec=spec)
            while self.state.due and self._can_go_on(result):
                id = next(iter(self.state.queue), None)
                result = await self._start(self._queued(id, spec) if id else _Work(), listener)
            return result

    async def _catch_up(
        self, until: Message | None = None, listener: Listener | None = None, spec: TurnSpec | None = None
    ) -> TurnResult | None:
        """See to the open turn, then to the prompts that were queued before *until*."""
        result = await self._continue(self.state.turn, listener, spec) if self.state.turn else None
        while self._can_go_on(result) and (id := next(iter(self.state.queue), None)) and not (until and until.id == id):
            result = await self._start(self._queued(id, spec), listener)
        return result

    def _can_go_on(self, last: TurnResult | None) -> bool:
        unwritable = last and last.error and last.error.code == "SESSION"
        return not (self.state.turn or self._paused or self._closed or unwritable)

    def _queued(self, id: str, spec: TurnSpec | None) -> _Work:
        if work := self._submitted.pop(id, None):
            return work
        queued = self.state.queue[id]
        options = None if queued.options is None else self.choices.from_json(queued.options)
        return _Work(queued.message, options, (spec or TurnSpec()).with_json(queued.spec))

    async def _start(self, work: _Work, listener: Listener | None) -> TurnResult:
        turn = self._new_turn(self._next_number(), work.spec)
        self._given_up = False

        async def begin() -> None:
            self._log_steering()
            if work.options and work.options.plan:
                self.choices.set_plan(True)
            start = {"turn": turn.number, **_came_with(self.choices.of_turn, work.spec)}
            if work.message and work.message.id in self.state.queue:
                start["messageId"] = work.message.id
            if turn.parent:
                with self._ctx.lease() as gen:
                    start["inherited"] = rights.inherited(gen, turn.caller())
            self.session.append(Events.TURN_START, start)
            record.deliver(self.session)
            if work.message:
                record.say(self.session, work.message)
            if not self._started:
                self._started = True
                with self._ctx.lease() as gen:
                    await gen.serial(SESSION_START, gen, turn.caller(), "startup" if turn.number == 1 else "resume")

        return await self._drive(Driver(self._ctx, turn), work.options, begin, listener)

    async def _continue(self, logged: OpenTurn, listener: Listener | None, spec: TurnSpec | None) -> TurnResult:
        before = self._driver if self._driver and self._driver.turn.number == logged.number else None
        if before and not before.is_set_aside:
            return await before.retry_close()
        spec = spec or (before.turn.spec if before else TurnSpec())
        turn = self._new_turn(logged.number, spec.with_json(logged.spec))
        replay.restore_counts(turn, above_too=before is None)
        if self._given_up:
            turn.cancel.set()
        self._given_up = False

        async def begin() -> None:
            if queued := self.state.queue.get(logged.message_id or ""):
                record.say(self.session, queued.message)

        options = None if logged.options is None else self.choices.from_json(logged.options)
        return await self._drive(Driver(self._ctx, turn), options, begin, listener)

    async def _drive(
        self, driver: Driver, options: Options | None, begin: Callable[[], Awaitable[None]], listener: Listener | None
    ) -> TurnResult:
        self._driver, self.turn, self.choices.of_turn = driver, driver.turn, options
        stop = self.subscribe(listener) if listener else None
        try:
            result = await driver.drive(begin)
        finally:
            self.turn = self.choices.of_turn = None
            if stop:
                stop()
        self.failed = result.reason == "error"
        return result

    def wake(self) -> None:
        async def drive() -> None:
            with suppress(SessionError):  # it was closed meanwhile, and the work stays in its log
                await self.drive()

        if not (self._paused and self.busy):
            self._owner.spawn(drive)

    def pause(self) -> None:
        self._paused = self.busy
        if self._driver and self.turn:
            self._driver.paused = True

    def cancel(self) -> None:
        if self.turn is None and self.state.turn:
            self._given_up = True
            self.wake()
        elif self._driver and self._driver.turn is self.turn:
            self._driver.cancel()
        elif self.turn:
            self.turn.cancel.set()

    async def compact(self, instructions: str = "") -> bool:
        async with self._alone():
            if self.state.turn:
                self._given_up = True
                await self._continue(self.state.turn, None, None)
            self.turn = self._new_turn(self._next_number(), TurnSpec(instructions=instructions))
            try:
                with self._ctx.lease() as gen:
                    if not (compactor := gen.get(COMPACTOR)):
                        raise LlmError("UNAVAILABLE", "No row compacts history. Enable the row 'compaction-basic'.")
                    return await compactor.compact(gen, self.turn, "asked")
            finally:
                self.turn = None

    async def context(self) -> Mapping[str, int]:
        with self._ctx.lease() as gen:
            return await gen[LOOP].context(self.present_turn())

    # Watching, and being kept

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        return self._listeners.add(listener)

    def subscribe_subagents(self, listener: Callable[[Agent, AgentEvent], None]) -> Callable[[], None]:
        return self.subagent_listeners.add(listener)

    @property
    def held(self) -> bool:
        return self._holds > 0

    @contextmanager
    def hold(self) -> Iterator[None]:
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            self._owner.rest()

    async def recover(self, continuing: bool) -> None:
        """Tidy up after a process that died. Unless *continuing*, its turn is closed, if it waits for nobody."""
        self.withdraw([id for id, queued in self.state.queue.items() if queued.session_id != self.id])
        state, session = self.state, self.session
        record.withdraw_questions(session, (id for id, asked in state.questions.items() if not asked.resumable))
        for id, description in list(state.subagents.items()):
            Events.SUBAGENT_END.append(session, {"childSessionId": id, "reason": "interrupted"})
            notify(session, f"Subagent {id} ({description}) was cut off. send_message continues it.", source="subagent")
        step = replay.open_step(session)
        if state.turn and not continuing and not (step and step.held_back.keys() - step.answered):
            await Driver(self._ctx, self._new_turn(state.turn.number, TurnSpec())).announce("interrupted")
            getattr(session, "recover", lambda: None)()
        await flush(session)

    async def aclose(self) -> None:
        self._closed = True
        if self._driver and self._driver.turn is self.turn:
            self._driver.cancel(LlmError("UNAVAILABLE", "The agent pool closed while this turn ran."))
        elif self.turn:
            self.turn.cancel.set()
        async with self._lock, self._resources:
            with suppress(SessionError):  # opening the log again repairs it
                if self._driver and not self._driver.is_set_aside:
                    await self._driver.close()
                self._log_steering()
                await flush(self.session)

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        self._paused = self._paused and self.busy
        try:
            async with self._lock:
                if self._closed:
                    raise SessionError(f"The agent of session {self.id!r} has been closed. Open it again.")
                yield
        finally:
            if not self.busy and not self.state.turn:
                self._given_meanwhile = None
            self._owner.rest()

    # Turns and their permissions

    def present_turn(self) -> Turn:
        """The running turn, or else one that stands for the next."""
        return self.turn or self._new_turn(self._next_number(), TurnSpec())

    def _next_number(self) -> int:
        last = Events.TURN_START.last(self.session)
        return last["turn"] + 1 if last else 1

    def _new_turn(self, number: int, spec: TurnSpec) -> Turn:
        own_tools = {tool.spec.name: tool for tool in spec.tools}
        came_with: Options | None = None

        def caller() -> Caller:
            nonlocal came_with
            if self.turn is turn:  # a subagent in the background goes on asking after the turn has ended
                came_with = self.choices.of_turn
            allowed = self._allowed(self.choices.with_plan(came_with or self.choices.of_session), turn.parent)
            return Caller(
                self.session,
                allowed.cwd,
                allowed.sandbox,
                allowed.ceiling,
                allowed.tools,
                allowed.answerer,
                turn.cancel,
                self._state,
                self._resources,
                folders=allowed.folders,
                own_tools=own_tools,
                deps=turn.parent.caller().deps if turn.parent and spec.deps is None else spec.deps,
            )

        turn = self._state["turn"] = Turn(self, number, caller, self._listeners.tell, self.parent, spec=spec)
        return turn

    def _allowed(self, own: Options, parent: Turn | None) -> Options:
        above = parent.caller() if parent else None
        try:
            gen = self._ctx.lease()
        except ContextError:
            return rights.effective(None, own, above)
        with gen:
            return rights.effective(gen, own, above)


def _came_with(options: Options | None, spec: TurnSpec) -> dict[str, Any]:
    logged: dict[str, Json] = {"spec": asked} if (asked := spec.to_json()) else {}
    return {**logged, "options": choices.to_json(options)} if options else logged
