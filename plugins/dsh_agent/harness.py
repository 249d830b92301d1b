"""dsh inside another Python program.

async with Harness.open("bare") as harness:
    result = await harness.run("Total?", output=Invoice, tools=[look_up])
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, replace
from inspect import isawaitable
from pathlib import Path
from typing import Any, Generic, Unpack, cast, overload

import anyio
from anyio.abc import ObjectReceiveStream
from typing_extensions import TypeVar

from dsh_approval.seam import Answer, Answerer, ApprovalRequest, Denial, Question
from dsh_core import ServiceError, Tree
from dsh_sessions.seam import SESSIONS, SessionError
from dsh_tools.seam import Deps, make_tool

from .arguments import CodeArguments, Run, RunArguments
from .seam import (
    AGENT_STATE,
    AGENTS,
    LATER,
    RUNNERS,
    Agent,
    AgentEvent,
    Limits,
    OpenQuestion,
    Options,
    Prompt,
    Role,
    Runner,
    TurnResult,
    TurnSpec,
    as_message,
)
from .tool_events import ToolFinished, ToolStarted, typed

__all__ = [
    "LATER",
    "Approver",
    "Denial",
    "Deps",
    "Harness",
    "Limits",
    "Options",
    "ToolFinished",
    "ToolStarted",
    "TurnResult",
    "TurnStream",
    "make_tool",
]

T = TypeVar("T", default=Any)
Answers = Mapping[str, bool | Answer | Denial | Sequence[str] | None]
"""By the id of each question: `True`, `False`, an `Answer` or a `Denial` for an approval, or else a list of texts."""


@dataclass(frozen=True, slots=True)
class Approver:
    """An answerer made of one function, sync or async, that gives `True`, `False`, an `Answer` or a `Denial`."""

    decide: Callable[[ApprovalRequest], bool | Answer | Denial | Awaitable[bool | Answer | Denial]]

    async def approve(self, request: ApprovalRequest) -> Answer | Denial:
        given = self.decide(request)
        answer = await given if isawaitable(given) else given
        if isinstance(answer, Denial) or answer in ("once", "session", "prefix", "folder"):
            return cast(Answer | Denial, answer)
        return "once" if answer is True else "deny"

    async def ask(self, questions: Sequence[Question]) -> None:
        return None


class TurnStream(Generic[T]):
    """The events of one turn. Iterate over it, then read `result`."""

    agent: Agent
    """The agent whose turn this is."""

    def __init__(self, agent: Agent, events: ObjectReceiveStream[AgentEvent]) -> None:
        self.agent = agent
        self._events = events
        self._result: TurnResult[T] | None = None

    def __aiter__(self) -> AsyncIterator[AgentEvent]:
        return self._events

    @property
    def result(self) -> TurnResult[T]:
        if self._result is None:
            raise RuntimeError("The turn has no result until its events have been read to the end.")
        return self._result


class Harness:
    """A running composition and its pool of agents. Make one with `async with Harness.open(...)`."""

    tree: Tree
    """The running tree, for reloading or editing rows."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @classmethod
    @asynccontextmanager
    async def open(cls, *layers: str | Path | list[Any], watch: bool = False) -> AsyncIterator[Harness]:
        """Start the layers, as `Tree.open` takes them, or else `base`. Raises `CompositionError`."""
        async with Tree.open(*layers or ["base"], watch=watch) as tree:
            yield cls(tree)

    def agent(self, session: str | None = None, options: Options | None = None) -> AbstractAsyncContextManager[Agent]:
        """The live agent of *session*, resumed or created, for a block of several turns."""
        if not isinstance(session, str | None) or not isinstance(options, Options | None):
            raise TypeError(f"Write session='an id', options=Options(...). They are {session!r} and {options!r}.")
        with self.tree.lease() as gen:
            return gen[AGENTS].open(session, options)

    @overload
    async def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: type[T],
        **arguments: Unpack[RunArguments],
    ) -> TurnResult[T]: ...
    @overload
    async def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> TurnResult: ...
    async def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> TurnResult:
        """Run one turn. Cancelling the calling task aborts it, and the session stays.

        *options* stay with the session. The keyword arguments hold for this turn alone: *output* is the type of
        `result.output`, *tools* are functions, and *deps* is what their `Deps[...]` parameters get. *check* is given
        the typed output, and raises `ValueError` to send it back to the model, at most *retries* times.
        """
        run = Run(output, arguments, RunArguments.__annotations__)
        async with self.agent(session, options) as agent:
            return await self._turn(agent, prompt, options, run)(None)

    @overload
    def stream(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: type[T],
        **arguments: Unpack[RunArguments],
    ) -> AbstractAsyncContextManager[TurnStream[T]]: ...
    @overload
    def stream(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> AbstractAsyncContextManager[TurnStream]: ...
    def stream(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> AbstractAsyncContextManager[TurnStream]:
        """Like `run`, beside an `async with` block. Leaving the block early aborts the turn."""
        return self._stream(prompt, session, options, Run(output, arguments, RunArguments.__annotations__))

    @asynccontextmanager
    async def _stream(
        self, prompt: Prompt, session: str | None, options: Options | None, run: Run
    ) -> AsyncIterator[TurnStream]:
        send, receive = anyio.create_memory_object_stream[AgentEvent](math.inf)
        started: dict[str, ToolStarted] = {}
        failure: Exception | None = None

        async def play() -> None:
            with send:
                stream._result = await turn(lambda event: send.send_nowait(typed(event, started)))

        with send, receive:
            async with self.agent(session, options) as agent:
                turn, stream = self._turn(agent, prompt, options, run), TurnStream(agent, receive)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(play)
                    try:
                        yield stream
                    except Exception as error:
                        failure = error  # raised outside the task group, which would wrap it in an ExceptionGroup
                    tasks.cancel_scope.cancel()
        if failure:
            raise failure

    def _turn(
        self, agent: Agent, prompt: Prompt, options: Options | None, run: Run
    ) -> Callable[[Callable[[AgentEvent], None] | None], Awaitable[TurnResult]]:
        """What runs the turn, given its listener. Its options are fixed now, before anyone else opens the agent."""
        message = as_message(prompt)
        with self.tree.lease() as gen:
            if gen.get(RUNNERS) is None:
                if run.chosen or run.spec != TurnSpec():
                    raise ServiceError("This pool's agents take only a prompt. For more, use the row 'agent-pool'.")
                return lambda listener: agent.run(prompt, listener)
            own = replace(_options_for(cast(Runner, agent), options), **run.chosen) if options or run.chosen else None
            if own and "role" in run.chosen:
                Role.of(gen, own)

        async def turn(listener: Callable[[AgentEvent], None] | None) -> TurnResult:
            return run.finish(await cast(Runner, agent).run(message, listener, options=own, spec=run.spec))

        return turn

    async def questions(self, session: str) -> Sequence[OpenQuestion]:
        """What *session* waits for a person to settle. It only reads the log, so any process may ask."""
        with self.tree.lease() as gen:
            return list(AGENT_STATE.over(await gen[SESSIONS].read(session, Path.cwd())).questions.values())

    @overload
    async def resume(
        self,
        session: str,
        answers: Answers | None = None,
        *,
        output: type[T],
        answerer: Answerer = LATER,
        **arguments: Unpack[CodeArguments],
    ) -> TurnResult[T]: ...
    @overload
    async def resume(
        self,
        session: str,
        answers: Answers | None = None,
        *,
        output: object = None,
        answerer: Answerer = LATER,
        **arguments: Unpack[CodeArguments],
    ) -> TurnResult: ...
    async def resume(
        self,
        session: str,
        answers: Answers | None = None,
        *,
        output: object = None,
        answerer: Answerer = LATER,
        **arguments: Unpack[CodeArguments],
    ) -> TurnResult:
        """Carry on a turn that waits for *answers*, or that was cut off, whichever process began it.

        Its instructions, limits and output schema are in its log. Pass its tools, deps and output type again.
        """
        run = Run(output, arguments, CodeArguments.__annotations__)
        with self.tree.lease() as gen:
            runners = gen[RUNNERS]
        async with runners.attach(session, answerer=answerer) as runner:
            open_turn = runner.state.turn
            needed = open_turn.spec.get("tools", ()) if open_turn else ()
            if not {tool.spec.name for tool in run.spec.tools}.issuperset(needed):
                raise TypeError(f"The turn had functions as tools. Pass them again: tools=[{', '.join(needed)}].")
            for id, answer in (answers or {}).items():
                await runner.answer(id, ("once" if answer else "deny") if isinstance(answer, bool) else answer)
            result = await runner.drive(spec=run.spec)
        if result is None:
            raise SessionError(f"Session {session!r} has no turn to carry on. To give it another prompt, use run().")
        return run.finish(result)


def _options_for(runner: Runner, given: Options | None) -> Options:
    """The session's options, now that it has been opened with *given*. An open turn may have others."""
    if not (runner.busy or runner.state.turn):
        return runner.options
    return (given or runner.options).with_json(runner.state.options)
