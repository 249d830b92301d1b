"""The running tree, as its host and its plugins see it. This is where the layers below are put together."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, overload

import anyio

from ._code import Code
from ._composition import Layer
from ._live import inspection
from ._live.advice import Adviser
from ._live.child import Child
from ._live.context import BaseContext, Facilities
from ._live.drain import Drain
from ._live.generation import Generation
from ._live.inspection import RowInfo
from ._live.instance import Instance
from ._live.keep import Keeper
from ._live.publisher import Publisher
from ._live.reporter import Reporter
from ._live.shutdown import shut_down
from ._live.starter import Starter
from ._live.supervisor import Supervisor
from ._live.transaction import Transaction
from ._live.transactor import Transactor
from ._model.keys import Service
from ._model.report import Report, log
from ._plan.edit import Edit, Overrides
from ._plan.graph import Graph
from ._plan.plan import Plan
from ._reload.loader import Loader

T = TypeVar("T")


class Context(BaseContext):
    """What a plugin's body is given. Whatever it registers here is undone with its instance."""

    __slots__ = ("_tree",)

    def __init__(self, tree: Tree, facilities: Facilities, instance: Instance) -> None:
        super().__init__(instance, facilities)
        self._tree = tree

    @property
    def tree(self) -> Tree:
        return self._tree


class Tree:
    """Make one with `async with Tree.open(...)`."""

    def __init__(
        self,
        layers: Sequence[Layer],
        code: Code,
        supervisor: Supervisor,
        report: Callable[[Report], None],
        start_timeout: float,
    ) -> None:
        self._code = code
        self._supervisor = supervisor
        self._graph = Graph[Instance]()
        self._overrides: Overrides = {}
        self._publisher = Publisher()
        self._views = self._publisher.views
        self._reporter = Reporter(self._publisher, report, Adviser(self._graph, self.lease).news)
        self._drain = Drain(self._publisher, code, self._reporter)
        self._transactor = Transactor(self._begin, self._reporter)
        self._loader = Loader(layers, self._overrides, code, self._transactor, self._reporter, self.lease)
        mount = partial(Child, graph=self._graph, transactor=self._transactor, drain=self._drain)
        facilities = Facilities(self._publisher, self._drain, Keeper(), mount)
        self._starter = Starter(partial(Context, self, facilities), supervisor, self._reporter, start_timeout)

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
            tree = cls(layers, code, Supervisor(tasks, stop_timeout), report, start_timeout)
            try:
                await tree._loader.load("start")
                tasks.start_soon(tree._drain.watch, patience)
                if watch:
                    from ._reload.watcher import watch_sources

                    await tasks.start(watch_sources, tree._loader, tree._reporter)
                yield tree
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                failure = error  # raised outside the task group, which would wrap it in an ExceptionGroup
            finally:
                tasks.cancel_scope.cancel()
                with closing(code), anyio.CancelScope(shield=True):
                    await tree._close(grace)
        if failure:
            raise failure

    def lease(self) -> Generation:
        """The current generation, which a `with` pins."""
        return self._views.get(None) or self._publisher.view(None, {}, "the host program")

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
        nodes = self._graph.all_committed()
        provider = next(node.instance for node in nodes if node.instance and key in node.provides)
        with self._drain.hold(provider, "the host program"):
            yield service

    async def reload(self) -> None:
        """Reread the YAML and any changed plugin code. On `CompositionError` nothing has changed."""
        await self._loader.load("reload")

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[Edit]:
        """Add, update, move and remove rows, as one transaction when the block ends."""
        edit = Edit(self._graph, self._overrides)
        yield edit
        async with self._transactor.transaction("change") as transaction:
            await transaction.build(edit._resolve())
        edit._commit(self._loader.row_ids)

    def rows(self) -> list[RowInfo]:
        """The rows and nested plugins now in force, in order."""
        return inspection.rows(self._graph)

    def draining(self) -> list[RowInfo]:
        """The replaced instances that are not yet disposed of, each with its holders."""
        drain = self._drain
        return [inspection.draining(instance, drain.holders(instance)) for instance in drain.retired]

    async def drained(self) -> None:
        """Wait until every instance replaced so far is disposed of. Do not hold a lease meanwhile."""
        for instance in list(self._drain.retired):
            await instance.disposed.wait()

    @property
    def history(self) -> Sequence[Report]:
        """The latest 200 reports, oldest first."""
        return tuple(self._reporter.history)

    @property
    def sources(self) -> frozenset[Path]:
        """Every file whose creation, change or removal a reload would pick up."""
        return self._loader.sources

    def _begin(self, retry: bool) -> Transaction:
        plan = Plan(self._graph, self._code.resolve, retry=retry)
        return Transaction(plan, self._starter, self._code, self._publisher, self._drain)

    async def _close(self, grace: float) -> None:
        await self._transactor.close()
        current = [node.instance for node in self._graph.nodes.values() if node.instance]
        await shut_down(current, self._publisher, self._drain, self._supervisor, grace)
