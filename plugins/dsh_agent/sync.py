"""The embedding API for programs with no event loop: scripts, Flask and Django views, notebooks."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, Unpack, overload

from anyio.from_thread import BlockingPortal, start_blocking_portal
from typing_extensions import TypeVar

from dsh_approval.seam import Answerer

from .arguments import CodeArguments, RunArguments
from .harness import Answers, Harness, TurnStream
from .seam import LATER, AgentEvent, OpenQuestion, Options, Prompt, TurnResult

__all__ = ["SyncHarness", "SyncTurnStream"]

T = TypeVar("T", default=Any)


class SyncTurnStream(Generic[T]):
    """The events of one turn. Iterate over it, then read `result`."""

    def __init__(self, portal: BlockingPortal, stream: TurnStream[T]) -> None:
        self._portal = portal
        self._stream = stream

    def __iter__(self) -> Iterator[AgentEvent]:
        async def receive() -> AgentEvent | None:
            return await anext(aiter(self._stream), None)

        while (event := _wait(self._portal, receive)) is not None:
            yield event

    @property
    def result(self) -> TurnResult[T]:
        return self._stream.result


class SyncHarness:
    """A `Harness` on a thread of its own. Any thread may call it, and their turns run together."""

    def __init__(self, portal: BlockingPortal, harness: Harness) -> None:
        self._portal = portal
        self._harness = harness

    @classmethod
    @contextmanager
    def open(cls, *layers: str | Path | list[Any], watch: bool = False) -> Iterator[SyncHarness]:
        """As `Harness.open`."""
        with (
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(Harness.open(*layers, watch=watch)) as harness,
        ):
            yield cls(portal, harness)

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
        return _wait(self._portal, partial(self._harness.run, prompt, session, options, output=output, **arguments))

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
        with self._portal.wrap_async_context_manager(turn) as stream:
            yield SyncTurnStream(self._portal, stream)

    def questions(self, session: str) -> Sequence[OpenQuestion]:
        """As `Harness.questions`."""
        return _wait(self._portal, partial(self._harness.questions, session))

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
        return _wait(self._portal, resume)


def _wait(portal: BlockingPortal, work: Callable[[], Awaitable[T]]) -> T:
    future = portal.start_task_soon(work)
    try:
        return future.result()
    finally:
        future.cancel()  # which matters only if the wait was interrupted
