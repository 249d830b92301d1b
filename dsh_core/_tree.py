"""The running tree, as the program that hosts it sees it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar, overload

import anyio

from . import _inspect
from ._code import Code
from ._composition import Composition, Layer, compose
from ._edit import Edit, Overrides, overridden
from ._errors import CompositionError, Problem
from ._generation import Generation
from ._inspect import RowInfo
from ._keys import Service
from ._report import BEFORE_RELOAD, Report, log
from ._runtime import Runtime

T = TypeVar("T")


class Tree:
    """Make one with `async with Tree.open(...)`."""

    def __init__(self, runtime: Runtime, layers: Sequence[Layer]) -> None:
        runtime.tree = self
        self._runtime = runtime
        self._views = runtime.views
        self._layers = layers
        self._composition: Composition | None = None
        self._files: set[Path] = set()
        self._from_files: set[str] = set()
        self._overrides: Overrides = {}

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        *layers: Layer,
        watch: bool = False,
        report: Callable[[Report], None] = log,
        start_timeout: float = 30,
        stop_timeout: float = 10,
        grace: float = 5,
        patience: float = 120,
    ) -> AsyncIterator[Tree]:
        """Start a composition, and shut it down on leaving. Raises `CompositionError` if it cannot start.

        Each layer is a file, the name of an installed composition, or a list of rows, and patches
        those before it. The limits are in seconds: for one plugin body, for one disposer, for leases
        and holds to end at shutdown, and before an old instance that is still held is reported.
        """
        code = Code(watch)
        failure: BaseException | None = None
        async with anyio.create_task_group() as tasks:
            runtime = Runtime(tasks, code, start_timeout, stop_timeout, report)
            tree = cls(runtime, layers)
            try:
                await tree._load("start")
                tasks.start_soon(runtime.drain.watch, patience)
                if watch:
                    from ._watch import watch_sources

                    await tasks.start(watch_sources, tree)
                yield tree
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                failure = error  # raised outside the task group, which would wrap it in an ExceptionGroup
            finally:
                tasks.cancel_scope.cancel()
                with closing(code), anyio.CancelScope(shield=True):
                    await runtime.close(grace)
        if failure:
            raise failure

    def lease(self) -> Generation:
        """The current generation, which a `with` pins."""
        return self._views.get(None) or self._runtime.view(None)

    @overload
    @contextmanager
    def hold(self, key: Service[T]) -> Iterator[T]: ...
    @overload
    @contextmanager
    def hold(self, key: str) -> Iterator[Any]: ...
    @contextmanager
    def hold(self, key: str) -> Iterator[Any]:
        """A service for long use. It pins only its provider and what that injects, not a generation."""
        with self.lease() as gen:
            service = gen[key]
        nodes = self._runtime.graph.all_committed()
        provider = next(node.instance for node in nodes if node.instance and key in node.provides)
        with self._runtime.drain.hold(provider, "the host program"):
            yield service

    async def reload(self) -> None:
        """Reread the YAML and any changed plugin code. On `CompositionError` nothing has changed."""
        await self._load("reload")

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[Edit]:
        """Add, update, move and remove rows, as one transaction when the block ends."""
        edit = Edit(self._runtime.graph, self._overrides)
        yield edit
        async with self._runtime.transaction("change") as transaction:
            await transaction.build(edit._resolve())
        edit._commit(self._from_files)

    def rows(self) -> list[RowInfo]:
        """The rows and nested plugins now in force, in order."""
        return _inspect.rows(self._runtime.graph)

    def draining(self) -> list[RowInfo]:
        """The replaced instances that are not yet disposed of, each with its holders."""
        drain = self._runtime.drain
        return [_inspect.draining(instance, drain.holders(instance)) for instance in drain.retired]

    async def drained(self) -> None:
        """Wait until every instance replaced so far is disposed of. Do not hold a lease meanwhile."""
        for instance in list(self._runtime.drain.retired):
            await instance.disposed.wait()

    @property
    def history(self) -> Sequence[Report]:
        """The latest 200 reports, oldest first."""
        return tuple(self._runtime.history)

    @property
    def sources(self) -> frozenset[Path]:
        """Every file whose creation, change or removal a reload would pick up."""
        return frozenset(self._files | self._runtime.code.contents.keys())

    async def _load(self, kind: Literal["start", "reload"]) -> None:
        runtime = self._runtime
        async with runtime.transaction(kind) as transaction:
            previous = self._composition
            with self.lease() as gen:
                if veto := await gen.serial(BEFORE_RELOAD):
                    raise CompositionError([Problem(str(veto))])
            stale = runtime.code.refresh()  # first, since a composition too may have been installed
            composition = compose(self._layers, previous)
            self._files |= composition.files  # so that mending a file that broke this load is noticed
            known = previous.warnings if previous else ()
            for warning in (*(w for w in composition.warnings if w not in known), *stale):
                runtime.report("warning", warning)
            if composition.problems and not composition.rows:
                raise CompositionError(composition.problems)
            transaction.plan.problems += composition.problems
            gone = {id: None for id, node in runtime.graph.nodes.items() if not node.owner}
            await transaction.build({**gone, **overridden(composition.rows, self._overrides)})
        self._composition = composition
        self._files = set(composition.files)
        self._from_files = {row.id for row in composition.rows}
