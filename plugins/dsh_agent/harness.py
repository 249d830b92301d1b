"""dsh inside another Python program.

async with Harness.open("base", "my.yml") as harness:
    result = await harness.run("Fix the failing test.", session="a")
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from inspect import isawaitable
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream

from dsh_approval.seam import Answer, ApprovalRequest, Question
from dsh_core import Tree

from .seam import AGENTS, Agent, AgentEvent, Options, Prompt, TurnResult

__all__ = ["Approver", "Harness", "Options", "TurnResult", "TurnStream"]


@dataclass(frozen=True, slots=True)
class Approver:
    """An answerer made of one function, sync or async, that gives `True`, `False` or an `Answer`."""

    decide: Callable[[ApprovalRequest], bool | Answer | Awaitable[bool | Answer]]

    async def approve(self, request: ApprovalRequest) -> Answer:
        given = self.decide(request)
        answer = await given if isawaitable(given) else given
        return "session" if answer == "session" else "once" if answer is True or answer == "once" else "deny"

    async def ask(self, questions: Sequence[Question]) -> None:
        return None


class TurnStream:
    """The events of one turn. Iterate over it, then read `result`."""

    def __init__(self, agent: Agent, events: ObjectReceiveStream[AgentEvent]) -> None:
        self.agent = agent
        self._events = events
        self._result: TurnResult | None = None

    def __aiter__(self) -> AsyncIterator[AgentEvent]:
        return self._events

    @property
    def result(self) -> TurnResult:
        if self._result is None:
            raise RuntimeError("The turn has no result until its events have been read to the end.")
        return self._result


class Harness:
    """A running composition and its pool of agents. Make one with `async with Harness.open(...)`."""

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
        with self.tree.lease() as gen:
            return gen[AGENTS].open(session, options)

    async def run(self, prompt: Prompt, session: str | None = None, options: Options | None = None) -> TurnResult:
        """Run one turn. Cancelling the calling task aborts it, and the session stays."""
        async with self.agent(session, options) as agent:
            return await agent.run(prompt)

    @asynccontextmanager
    async def stream(
        self, prompt: Prompt, session: str | None = None, options: Options | None = None
    ) -> AsyncIterator[TurnStream]:
        """Run one turn beside the block. Leaving the block early aborts it."""
        send, receive = anyio.create_memory_object_stream[AgentEvent](math.inf)
        failure: Exception | None = None

        async def run() -> None:
            with send:
                stream._result = await agent.run(prompt, send.send_nowait)

        with send, receive:
            async with self.agent(session, options) as agent, anyio.create_task_group() as tasks:
                stream = TurnStream(agent, receive)
                tasks.start_soon(run)
                try:
                    yield stream
                except Exception as error:
                    failure = error  # raised outside the task group, which would wrap it in an ExceptionGroup
                tasks.cancel_scope.cancel()
        if failure:
            raise failure
