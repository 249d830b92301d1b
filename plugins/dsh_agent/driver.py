"""Driving one turn from where its log stands until it ends, waits for a person or is paused.

It outlives reloads, so it keeps the books and decides nothing: each step is the current `agent-loop` row's.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from dsh_core import Context, ContextError, ServiceError, mask
from dsh_llm.seam import LlmError, Message
from dsh_sessions.seam import SessionError, flush

from . import record, replay
from .seam import AGENT_STATE, BEFORE_END, LOOP, TURN_ENDING, Ending, Turn, TurnResult

GRACE = 2.0
"""Seconds that a cancelled turn has to wind down before its task is cancelled too."""
ENDING_SECONDS = 120
"""The longest that the listeners of `TURN_ENDING` are waited for."""
MAX_CONTINUATIONS = 8
"""How often the listeners of `BEFORE_END` may ask for more in one turn."""


class Driver:
    def __init__(self, ctx: Context, turn: Turn) -> None:
        self.turn = turn
        self.paused = False
        self.ending: Ending | None = None
        """Why it stopped. If the log could not take that, `close` is tried again before anything else is added."""
        self._ctx = ctx
        self._session = turn.agent.session
        self._scope = anyio.CancelScope(shield=True)
        self._cancelled_by: LlmError | None = None
        self._announced = False

    @property
    def is_set_aside(self) -> bool:
        """Whether the turn has stopped without ending, and so stays open in the log."""
        return self.ending in ("waiting", "paused")

    def cancel(self, cause: LlmError | None = None) -> None:
        """End the turn as `aborted`, or with *cause* as its error."""
        self._cancelled_by = self._cancelled_by or cause
        self.turn.cancel.set()
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + GRACE)

    async def drive(self, begin: Callable[[], Awaitable[None]]) -> TurnResult:
        """Await *begin*, then take steps. Whatever goes wrong in either is the result."""
        done = anyio.Event()

        async def play() -> None:
            try:
                await self._play(begin)
            finally:
                done.set()

        # In a shielded task of its own, a turn whose caller is cancelled winds down just as after `cancel()`.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(play)
            try:
                await done.wait()
            finally:
                if not done.is_set():
                    self.cancel()
        return self._result()

    async def _play(self, begin: Callable[[], Awaitable[None]]) -> None:
        turn = self.turn
        try:
            with self._scope:
                await begin()
                self.ending = await self._steps()
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if not (turn.cancel or (task and task.cancelling())):  # a plugin awaited something that it had cancelled
                self._fail(error)
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            self._fail(error)
        if self.ending is None or (turn.cancel and self.is_set_aside):
            self.ending = "aborted"
        if self.ending == "aborted" and self._cancelled_by:
            self._fail(self._cancelled_by)
        try:
            with anyio.CancelScope(shield=True):
                await (flush(self._session) if self.is_set_aside else self.close())
        except SessionError as error:
            self._fail(error)

    async def _steps(self) -> Ending | None:
        while not self.turn.cancel:
            if self.paused:
                return "paused"
            if not replay.in_step(self._session):
                record.deliver(self._session)
            with self._ctx.lease() as gen:  # so that a loop that is replaced meanwhile finishes its step
                ending = await gen[LOOP].step(self.turn)
            if ending and not (ending == "completed" and await self._has_more()):
                return ending
        return None

    async def _has_more(self) -> bool:
        """Whether a turn that the model has finished goes on all the same."""
        turn = self.turn
        if not self._is_wanted() and not turn.cancel and turn.continuations < MAX_CONTINUATIONS:
            with self._ctx.lease() as gen:
                more = await gen.serial(BEFORE_END, gen, turn.caller())
            if isinstance(more, str) and more.strip():
                turn.continuations += 1
                record.say(self._session, Message.user(more, replay.CONTINUATION))
                return True
        return self._is_wanted()

    def _is_wanted(self) -> bool:
        state = AGENT_STATE.of(self._session)
        return any(state.notices.get(id, True) for id in state.inbox)

    async def retry_close(self) -> TurnResult:
        try:
            await self.close()
        except SessionError as error:
            self._fail(error)
        return self._result()

    async def close(self) -> None:
        """End the turn in the log, with every call answered. It writes only what the log lacks."""
        open_turn = AGENT_STATE.of(self._session).turn
        if not open_turn or open_turn.number != self.turn.number:
            return
        ending = self.ending or "aborted"
        record.close_step(self.turn)
        record.deliver(self._session)
        await self.announce(ending)
        record.log_end(self.turn, ending)
        await flush(self._session)

    async def announce(self, ending: str) -> None:
        if self._announced:
            return
        self._announced = True
        with suppress(ContextError), anyio.move_on_after(ENDING_SECONDS, shield=True), self._ctx.lease() as gen:
            try:
                await gen.parallel(TURN_ENDING, gen, self.turn.caller(), ending)
            except Exception:
                logging.getLogger("dsh").exception("A listener of %s failed.", TURN_ENDING)

    def _fail(self, error: BaseException) -> None:
        self.ending, self.turn.error = "error", _failure(error)

    def _result(self) -> TurnResult:
        turn, ending = self.turn, self.ending or "aborted"
        questions = tuple(AGENT_STATE.of(self._session).questions.values()) if ending == "waiting" else ()
        value = None
        if ending == "completed":
            typed = replay.typed_output(self._session)
            value = typed["value"] if typed else turn.text
        return TurnResult(turn.text, ending, turn.usage, turn.error, turn.agent.id, questions=questions, value=value)


def _failure(error: BaseException) -> LlmError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, LlmError):
        return error
    if isinstance(error, SessionError):
        failure = LlmError("SESSION", str(error))
    elif isinstance(error, ServiceError | ContextError):
        failure = LlmError("UNAVAILABLE", f"A row that this turn needs is gone. {error}")
    else:
        failure = LlmError("INTERNAL", mask(f"A plugin failed with {type(error).__name__}: {error}"))
    failure.__cause__ = error
    return failure
