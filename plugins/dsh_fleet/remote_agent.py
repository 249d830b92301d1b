"""An agent whose turns run on a worker. Unlike a local one, it starts on a prompt as soon as that is submitted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, cast

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import (
    AGENT_STATE,
    TRACER,
    Agent,
    AgentEvent,
    AgentState,
    Options,
    Prompt,
    QueuedPrompt,
    TurnResult,
    TurnSpec,
    answer_to_json,
    as_message,
)
from dsh_approval.seam import Answer, Denial
from dsh_core import Context
from dsh_llm.seam import Message, Usage
from dsh_sessions.seam import Events, LogEvent, SessionError

from . import callbacks, tracing
from .attendant import Attendant
from .encoding import options_to_json
from .events import RECEIVED, is_set_aside
from .remote_session import RemoteSession
from .results import TURN_OF, WITHDRAWN, result_of
from .tables import Request

Listener = Callable[[AgentEvent], None]


class RemoteAgent:
    def __init__(self, ctx: Context, tasks: TaskGroup, session: RemoteSession, options: Options, detach: bool) -> None:
        self.id = session.info.id
        self.session = session
        self.of_session = options
        self._ctx, self._tasks, self._detach = ctx, tasks, detach
        self._attendant = Attendant(ctx, tasks, session, self._options_of_turn)
        self._plan: bool | None = options.plan or None
        """A change of plan mode that the log does not show yet."""
        self._came_with: dict[str | None, Options] = {}
        self._unclaimed: dict[str, Message] = {}
        """The prompts that were submitted here, and that nobody here has run, driven or withdrawn."""
        self._awaited: list[str | None] = []
        """The prompt of each `run` that is under way, and `None` for each `drive`."""
        self._reported = _last_ended(session)
        """The last turn whose result was given, or that had ended before this client came."""
        session.subscribe(self._heard)

    @property
    def state(self) -> AgentState:
        """A prompt stays in `queue` for whoever submitted it until they claim it, however far a worker has come."""
        state = AGENT_STATE.of(self.session)
        own = {id: QueuedPrompt(message=message) for id, message in self._unclaimed.items()}
        return replace(state, queue=own | state.queue) if own else state

    @property
    def options(self) -> Options:
        return replace(self.of_session, plan=AGENT_STATE.of(self.session).plan if self._plan is None else self._plan)

    @options.setter
    def options(self, options: Options) -> None:
        before = self.options
        if options_to_json(options) != options_to_json(before):
            self.session.post(Request("options", options_to_json(options)))
        self.of_session = options
        if options.plan != before.plan:
            self._plan = options.plan

    def opened_with(self, options: Options) -> None:
        """They travel with the next prompt."""
        self.of_session, self._plan = options, options.plan or self._plan

    @property
    def busy(self) -> bool:
        return bool(self._awaited or (AGENT_STATE.of(self.session).turn and not is_set_aside(self.session)))

    @property
    def held(self) -> bool:
        return False

    def _options_of_turn(self) -> Options:
        turn = AGENT_STATE.of(self.session).turn
        return self._came_with.get(turn.message_id if turn else None) or self.options

    def _heard(self, event: LogEvent) -> None:
        if event.type in (Events.PLAN_MODE, Events.TURN_START) and self._plan == AGENT_STATE.of(self.session).plan:
            self._plan = None

    # Adding to the log

    async def submit(
        self, prompt: Prompt, *, options: Options | None = None, spec: TurnSpec | None = None, steer: bool = False
    ) -> str:
        message = as_message(prompt)
        if self._has(message.id):
            return message.id
        tracer = self._tracer()
        with tracing.client_span(tracer, self.id):
            await self.session.send(self._submission(message, options, spec, steer, tracing.traceparent(tracer)))
        if not steer or (await self.session.receipt(message.id))["value"]:
            self._unclaimed[message.id] = message
        return message.id

    def _has(self, id: str) -> bool:
        return id in self._unclaimed or id in RECEIVED.of(self.session).receipts or id in self.state.queue

    def _submission(
        self, message: Message, options: Options | None, spec: TurnSpec | None, steer: bool, traceparent: str | None
    ) -> Request:
        data: dict[str, Any] = {"message": message.to_json(), "steer": steer}
        data["session"] = options_to_json(replace(self.of_session, plan=bool(self._plan)))
        data["prompt"] = {"traceparent": traceparent} if traceparent else {}
        if options:
            data["options"], self._came_with[message.id] = options_to_json(options), options
        if spec:
            data["prompt"] |= callbacks.describe(spec)
            data["spec"], self._attendant.specs[message.id] = spec.to_json(), spec
        return Request("submit", data, message.id)

    def steer(self, prompt: Prompt) -> None:
        self.session.post(Request("steer", {"message": as_message(prompt).to_json()}))

    def withdraw(self, ids: Collection[str] | None = None) -> None:
        unwanted = list(self.state.queue if ids is None else ids)
        if unwanted:
            self.session.post(Request("withdraw", {"ids": unwanted}))
        for id in unwanted:
            self._unclaimed.pop(id, None)

    async def answer(self, question_id: str, answer: Answer | Denial | Sequence[str] | None) -> None:
        await self.session.call(Request("answer", {"id": question_id, "answer": answer_to_json(answer)}))

    def cancel(self) -> None:
        if turn := AGENT_STATE.of(self.session).turn:
            self.session.post(Request("cancel", {"turn": turn.number}))
        elif self._awaited and self._awaited[0]:  # its turn has not begun, or the news of that is on its way
            self.session.post(Request("cancel", {"messageId": self._awaited[0]}))

    async def compact(self, instructions: str = "") -> bool:
        return bool(await self.session.call(Request("compact", {"instructions": instructions})))

    async def context(self) -> Mapping[str, int]:
        return cast(Mapping[str, int], await self.session.call(Request("context")))

    # Waiting for the worker

    async def run(
        self,
        prompt: Prompt | None,
        listener: Listener | None = None,
        *,
        options: Options | None = None,
        spec: TurnSpec | None = None,
    ) -> TurnResult:
        message = Message("user", (), kind="nudge") if prompt is None else as_message(prompt)
        id, session = message.id, self.session
        passed_over = AGENT_STATE.of(session).turn if not self.busy else None
        submitted, tracer = self._has(id), self._tracer()
        self._unclaimed.pop(id, None)
        if passed_over and passed_over.message_id != id:
            session.post(Request("cancel", {"turn": passed_over.number}))
        with self._awaiting(id, listener), nullcontext() if submitted else tracing.client_span(tracer, self.id):
            try:
                if not submitted:
                    await session.send(self._submission(message, options, spec, False, tracing.traceparent(tracer)))
                await session.settle()
                if id not in TURN_OF.of(session) and id not in AGENT_STATE.of(session).queue:
                    await session.receipt(id)
                await session.until(lambda: self._has_stopped(id))
            except anyio.get_cancelled_exc_class():
                await self._leave(Request("cancel", {"messageId": id}), lambda: self._has_ended(id))
                raise
            finally:
                self._came_with.pop(id, None)
                self._attendant.specs.pop(id, None)
        open_turn = AGENT_STATE.of(session).turn
        if turn := TURN_OF.of(session).get(id):
            return self._report(turn)
        if open_turn and id not in WITHDRAWN.of(session):  # it is in line behind a turn that waits for a person
            return self._report(open_turn.number)
        return TurnResult("", "aborted", Usage(), None, self.id)

    async def drive(self, listener: Listener | None = None, *, spec: TurnSpec | None = None) -> TurnResult | None:
        session, submitted = self.session, list(self._unclaimed)
        self._unclaimed.clear()
        if spec and (turn := AGENT_STATE.of(session).turn):
            self._attendant.specs[turn.message_id] = spec
        with self._awaiting(None, listener):
            try:
                self._attendant.attend()
                await session.settle()
                for id in submitted:
                    await session.receipt(id)
                if AGENT_STATE.of(session).due:
                    with suppress(SessionError):  # a worker may well be at it; if not, the wait says what is down
                        await session.wake()  # the log may have come from outside the fleet
                await session.until(lambda: self._is_idle() or self._waits_for_nobody_here())
            except anyio.get_cancelled_exc_class():
                if turn := AGENT_STATE.of(session).turn:
                    number = turn.number
                    await self._leave(Request("cancel", {"turn": number}), lambda: _last_ended(session) >= number)
                raise
        if turn := AGENT_STATE.of(session).turn:
            return self._report(turn.number)
        return self._report(last) if (last := _last_ended(session)) > self._reported else None

    def _is_idle(self) -> bool:
        state = AGENT_STATE.of(self.session)
        return not (state.turn or state.due)

    def _waits_for_nobody_here(self) -> bool:
        return is_set_aside(self.session) and not self._attendant.person

    def _has_ended(self, id: str) -> bool:
        if turn := TURN_OF.of(self.session).get(id):
            return _last_ended(self.session) >= turn
        return id in WITHDRAWN.of(self.session)

    def _has_stopped(self, id: str) -> bool:
        turn = AGENT_STATE.of(self.session).turn
        is_ending = turn and turn.number == RECEIVED.of(self.session).cancelled
        return self._has_ended(id) or (self._waits_for_nobody_here() and not is_ending)

    def _report(self, turn: int) -> TurnResult:
        self._reported = max(self._reported, min(turn, _last_ended(self.session)))
        return result_of(self.session, turn)

    async def _leave(self, cancel: Request, has_ended: Callable[[], bool]) -> None:
        """The caller was cancelled. As on one machine, that aborts its turn, unless clients are set to detach."""
        if self._detach:
            return
        with anyio.move_on_after(3, shield=True), suppress(SessionError):
            await self.session.send(cancel)
            await self.session.until(has_ended)

    @contextmanager
    def _awaiting(self, id: str | None, listener: Listener | None) -> Iterator[None]:
        def of_its_turn(event: AgentEvent) -> None:
            turn = AGENT_STATE.of(self.session).turn
            ended = Events.TURN_END.of(event) if isinstance(event, LogEvent) else None
            number = ended["turn"] if ended else turn.number if turn else None
            if listener and number and (id is None or number == TURN_OF.of(self.session).get(id)):
                listener(event)

        stop = self.subscribe(of_its_turn)
        self._awaited.append(id)
        try:
            yield
        finally:
            self._awaited.remove(id)
            stop()

    def wake(self) -> None:
        async def drive() -> None:
            with suppress(SessionError):
                await self.session.wake()

        self._unclaimed.clear()
        self._attendant.attend()
        self._tasks.start_soon(drive)

    def pause(self) -> None:
        raise SessionError("A fleet finishes every turn that it has accepted. To stop one, cancel it.")

    def hold(self) -> AbstractContextManager[None]:
        return nullcontext()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        return self.session.of_agent.add(listener)

    def subscribe_subagents(self, listener: Callable[[Agent, AgentEvent], None]) -> Callable[[], None]:
        return self.session.of_subagents.add(listener)

    def _tracer(self) -> Any:
        with self._ctx.lease() as gen:
            return gen.get(TRACER)


def _last_ended(session: RemoteSession) -> int:
    end = Events.TURN_END.last(session)
    return end["turn"] if end else 0
