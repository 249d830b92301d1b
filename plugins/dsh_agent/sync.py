"""The embedding API for programs with no event loop: scripts, Flask and Django views, notebooks."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeVar, Unpack, cast, overload

from dsh_approval.seam import Answerer
from dsh_core import Tree
from dsh_core.sync import SyncTree

from .arguments import CodeArguments, RunArguments
from .harness import Answers, Harness, TurnStream
from .seam import LATER, AgentEvent, OpenQuestion, Options, Prompt, TurnResult

__all__ = ["SyncHarness", "SyncTurnStream"]

T = TypeVar("T")


class SyncTurnStream:
    """The events of one turn. Iterate over it, then read `result`."""

    def __init__(self) -> None:
        self._events: SimpleQueue[AgentEvent | None] = SimpleQueue()
        self._result: TurnResult | None = None
        self._failure: Exception | None = None

    def __iter__(self) -> Iterator[AgentEvent]:
        while (event := self._events.get()) is not None:
            yield event
        self._events.put(None)  # so that iterating again ends at once
        if self._failure:
            raise self._failure

    @property
    def result(self) -> TurnResult:
        if self._result is None:
            raise RuntimeError("The turn has no result until its events have been read to the end.")
        return self._result

    async def _relay(self, turn: AbstractAsyncContextManager[TurnStream]) -> None:
        try:
            async with turn as stream:
                async for event in stream:
                    self._events.put(event)
            self._result = stream.result
        except Exception as error:
            self._failure = error
        finally:
            self._events.put(None)


class SyncHarness:
    """A `Harness` on a `SyncTree`. Any thread may call it, and their turns run together."""

    tree: SyncTree
    """The running tree, for reloading or editing rows."""

    def __init__(self, tree: SyncTree) -> None:
        self.tree = tree
        self._harness = Harness(cast(Tree, tree))  # it only takes leases

    @classmethod
    def open(cls, *layers: str | Path | list[Any], watch: bool = False) -> Self:
        """As `Harness.open`. It runs until its `with` ends, `close()`, or the program's exit."""
        return cls(SyncTree.open(*layers or ["base"], watch=watch))

    def close(self) -> None:
        self.tree.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @overload
    def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: type[T],
        **arguments: Unpack[RunArguments],
    ) -> TurnResult[T]: ...
    @overload
    def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> TurnResult: ...
    def run(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> TurnResult:
        """As `Harness.run`. Ctrl-C aborts the turn."""
        return self.tree.call(partial(self._harness.run, prompt, session, options, output=output, **arguments))

    @contextmanager
    def stream(
        self,
        prompt: Prompt,
        session: str | None = None,
        options: Options | None = None,
        *,
        output: object = None,
        **arguments: Unpack[RunArguments],
    ) -> Iterator[SyncTurnStream]:
        """As `Harness.stream`."""
        turn = self._harness.stream(prompt, session, options, output=output, **arguments)
        stream = SyncTurnStream()

        async def start() -> asyncio.Task[None]:
            return asyncio.create_task(stream._relay(turn))

        async def stop() -> None:
            relay.cancel()
            await asyncio.wait([relay])

        relay = self.tree.call(start)
        try:
            yield stream
        finally:
            self.tree.call(stop)

    def questions(self, session: str) -> Sequence[OpenQuestion]:
        """As `Harness.questions`."""
        return self.tree.call(partial(self._harness.questions, session))

    @overload
    def resume(
        self,
        session: str,
        answers: Answers | None = None,
        *,
        output: type[T],
        answerer: Answerer = LATER,
        **arguments: Unpack[CodeArguments],
    ) -> TurnResult[T]: ...
    @overload
    def resume(
        self,
        session: str,
        answers: Answers | None = None,
        *,
        output: object = None,
        answerer: Answerer = LATER,
        **arguments: Unpack[CodeArguments],
    ) -> TurnResult: ...
    def resume(
        self,
        session: str,
        answers: Answers | None = None,
        *,
        output: object = None,
        answerer: Answerer = LATER,
        **arguments: Unpack[CodeArguments],
    ) -> TurnResult:
        """As `Harness.resume`."""
        resume = partial(self._harness.resume, session, answers, output=output, answerer=answerer, **arguments)
        return self.tree.call(resume)
