"""A live agent: one session, and the turns on it.

It outlives reloads, so it keeps the books and decides nothing: each step is the current `agent-loop` row's.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import anyio

from dsh_core import Context, ContextError, ServiceError
from dsh_llm.seam import LlmError, Message
from dsh_sandbox.seam import MODES, Mode
from dsh_sessions.seam import Session, SessionError
from dsh_tools.seam import Caller

from .record import close_turn, undelivered
from .seam import COMPACTOR, LOOP, AgentEvent, Ending, Loop, Options, Prompt, Turn, TurnResult

GRACE = 2.0
"""Seconds that a cancelled turn has to wind down before its task is cancelled too."""


class LiveAgent:
    def __init__(self, ctx: Context, session: Session, options: Options, parent: Turn | None) -> None:
        self.id = session.info.id
        self.session = session
        self.turn: Turn | None = None
        self.failed = False
        self._ctx = ctx
        self._options = options
        self._parent = parent
        self._state: dict[str, Any] = {}
        self._resources = AsyncExitStack()
        self._listeners: dict[object, Callable[[AgentEvent], None]] = {}
        self._inbox = undelivered(session)
        self._lock = anyio.Lock(fast_acquire=True)
        self._scope: anyio.CancelScope | None = None
        self._unclosed: tuple[Turn, Ending] | None = None
        self._closed = False
        self._resources.callback(session.close)
        self._resources.callback(session.subscribe(self._emit))

    @property
    def options(self) -> Options:
        logged = self.session.last("plan/mode")
        if bool(logged and logged.data["active"]) != self._options.plan:
            self._options = replace(self._options, plan=not self._options.plan)
        return self._options

    @options.setter
    def options(self, options: Options) -> None:
        if options.plan != self.options.plan:
            self.session.append("plan/mode", {"active": options.plan})
        self._options = options

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    async def run(self, prompt: Prompt, listener: Callable[[AgentEvent], None] | None = None) -> TurnResult:
        result: TurnResult

        async def play(turn: Turn, scope: anyio.CancelScope) -> None:
            nonlocal result
            stop = self.subscribe(listener) if listener else None
            result = await self._play(turn, scope, message)
            if stop:
                stop()
            done.set()

        # In a shielded task of its own, a turn whose caller is cancelled winds down just as after `cancel()`.
        message, done = _message(prompt), anyio.Event()
        async with self._begin() as turn, anyio.create_task_group() as tasks:
            self._scope = anyio.CancelScope(shield=True)
            tasks.start_soon(play, turn, self._scope)
            try:
                await done.wait()
            finally:
                if not done.is_set():
                    self.cancel()
        return result

    async def _play(self, turn: Turn, scope: anyio.CancelScope, prompt: Message) -> TurnResult:
        ending: Ending | None = None
        try:
            self._close_turn()
            self.session.append("turn/start", {"turn": turn.number})
            self._inbox.append(prompt)
            with scope:
                while self._deliver(ending) and not turn.cancel:
                    ending = None
                    ending = await self._loop().step(turn)
        except Exception as error:
            ending, turn.error = "error", _failure(error)
        ending = ending or "aborted"
        if self._closed and ending == "aborted":
            ending, turn.error = "error", LlmError("UNAVAILABLE", "The agent pool closed while this turn ran.")
        try:
            self._unclosed = self._unclosed or (turn, ending)
            self._close_turn()
        except SessionError as error:
            ending, turn.error = "error", _failure(error)
        self._scope, self.failed = None, ending == "error"
        return TurnResult(turn.text, ending, turn.usage, turn.error, self.id)

    def _deliver(self, ending: Ending | None) -> bool:
        """Log the waiting messages, and say whether the turn has more to do."""
        more = ending is None or (ending == "completed" and bool(self._inbox))
        while more and self._inbox:
            self.session.append("user/message", self._inbox[0].to_json())
            del self._inbox[0]
        return more

    def _close_turn(self) -> None:
        """If the log cannot be written now, this is tried again before anything else is added to it."""
        if self._unclosed:
            close_turn(*self._unclosed, self._inbox)
            self._unclosed = None

    def steer(self, prompt: Prompt) -> None:
        self._inbox.append(message := _message(prompt))
        with suppress(SessionError):  # it still waits in memory, and the turn's next event reports the full disk
            self.session.append("agent/steered", {"message": message.to_json()})

    def cancel(self) -> None:
        if self.turn:
            self.turn.cancel.set()
        if self._scope:
            self._scope.deadline = min(self._scope.deadline, anyio.current_time() + GRACE)

    def subscribe(self, listener: Callable[[AgentEvent], None]) -> Callable[[], None]:
        def stop() -> None:
            self._listeners = {key: other for key, other in self._listeners.items() if key is not stop}

        self._listeners = {**self._listeners, stop: listener}
        return stop

    async def compact(self) -> bool:
        async with self._begin() as turn:
            self._close_turn()
            with self._ctx.lease() as gen:
                if not (compactor := gen.get(COMPACTOR)):
                    raise LlmError("UNAVAILABLE", "No row compacts history. Enable the row 'compaction-basic'.")
                return await compactor.compact(gen, turn, "asked")

    async def context(self) -> Mapping[str, int]:
        return await self._loop().context(self.turn or self._new_turn())

    async def aclose(self) -> None:
        self._closed = True
        self.cancel()
        async with self._lock, self._resources:
            with suppress(SessionError):  # opening the log again repairs it
                self._close_turn()
                self._deliver(None)

    @asynccontextmanager
    async def _begin(self) -> AsyncIterator[Turn]:
        async with self._lock:
            if self._closed:
                raise SessionError(f"The agent of session {self.id!r} has been closed. Open it again.")
            self.turn = self._new_turn()
            try:
                yield self.turn
            finally:
                self.turn = None

    def _new_turn(self) -> Turn:
        last = self.session.last("turn/start")
        turn = Turn(self, last.data["turn"] + 1 if last else 1, lambda: self._caller(turn), self._emit, self._parent)
        self._state["turn"] = turn
        return turn

    def _caller(self, turn: Turn) -> Caller:
        own = self.options
        sandbox, tools, answerer = own.sandbox, own.tools, own.answerer
        ceiling = "read-only" if own.plan else own.ceiling
        if turn.parent:
            above = turn.parent.caller()
            sandbox, answerer = above.sandbox, above.answerer
            ceiling = _tightest(ceiling, above.ceiling, own.sandbox)
            if above.tools is not None:
                tools = above.tools if tools is None else set(tools) & set(above.tools)
        return Caller(
            self.session, own.cwd, sandbox, ceiling, tools, answerer, turn.cancel, self._state, self._resources
        )

    def _loop(self) -> Loop:
        with self._ctx.lease() as gen:
            return gen[LOOP]

    def _emit(self, event: AgentEvent) -> None:
        for listener in self._listeners.values():
            try:
                listener(event)
            except Exception:
                import logging

                logging.getLogger("dsh").exception("A subscriber of session %r failed, and was dropped.", self.id)
                self._listeners = {key: other for key, other in self._listeners.items() if other is not listener}


def _message(prompt: Prompt) -> Message:
    if isinstance(prompt, Message):
        return prompt
    return Message.user(prompt) if isinstance(prompt, str) else Message("user", tuple(prompt), kind="user")


def _tightest(*modes: Mode | None) -> Mode | None:
    return next((mode for mode in MODES if mode in modes), None)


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
        failure = LlmError("INTERNAL", f"A plugin failed with {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
