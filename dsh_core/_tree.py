"""The running tree, as its host and its plugins see it. This is where the layers below are put together."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, overload

import anyio

from ._code import Code
from ._composition import Layer
from ._live.advice import Adviser
from ._live.child import Child
from ._live.context import BaseContext, Facilities
from ._live.drain import Drain
from ._live.exclusive import Sections
from ._live.generation import Generation
from ._live.guarded_task import GuardedTask
from ._live.host import Control, Host
from ._live.instance import Instance
from ._live.keep import Keeper
from ._live.publisher import Publisher
from ._live.reporter import Reporter
from ._live.shutdown import retire, shut_down
from ._live.sockets import Sockets
from ._live.starter import Starter
from ._live.supervisor import Supervisor
from ._live.timers import Timers
from ._live.transaction import Transaction
from ._live.transactor import Transactor
from ._model.errors import describe
from ._model.flag import Flag
from ._model.keys import Service
from ._model.masking import masking_logger, secret_sources
from ._model.report import Report, log
from ._model.row import Row
from ._model.secrets import secrets_in
from ._plan.edit import Edit, Overrides
from ._plan.graph import Graph
from ._plan.plan import Plan
from ._reload.loader import Loader

if TYPE_CHECKING:
    from ._live.inspection import RowInfo
    from ._live.settings import Setting

T = TypeVar("T")


class TreeOptions(TypedDict, total=False):
    """The options of `Tree.open`, for the hosts that pass them on."""

    watch: bool
    report: Callable[[Report], None]
    start_timeout: float
    stop_timeout: float
    grace: float
    patience: float


class Context(BaseContext):
    """What a plugin's body is given. Whatever it registers here is undone with its instance."""

    __slots__ = ("_tree",)

    def __init__(self, tree: Tree, facilities: Facilities, instance: Instance) -> None:
        super().__init__(instance, facilities)
        self._tree = tree

    @property
    def tree(self) -> Tree:
        """The tree that this instance runs in."""
        return self._tree


class Tree:
    """Make one with `async with Tree.open(...)`."""

    def __init__(
        self, layers: Sequence[Layer], code: Code, supervisor: Supervisor, report: Callable[[Report], None], host: Host
    ) -> None:
        self._code = code
        self._supervisor = supervisor
        self._graph = Graph[Instance]()
        self._overrides: Overrides = {}
        self._publisher = publisher = Publisher(supervisor)
        self._reporter = reporter = Reporter(publisher, report, Adviser(self._graph, self.lease).news)
        self._drain = drain = Drain(publisher, code, reporter)
        keeper = Keeper(supervisor)
        self._sections = Sections()
        self._sockets = Sockets(host.sockets, keeper, self._sections)
        self._timers = Timers(drain)
        facilities = Facilities(publisher, drain, keeper, self._sections, self._sockets, self._timers, self._mount)
        self._starter = Starter(partial(Context, self, facilities), supervisor, reporter)
        self._transactor = Transactor(self._begin, self._starter.in_body, reporter, host)
        self._loader = Loader(layers, self._overrides, code, self._transactor, reporter, self.lease)
        self._watchers: list[GuardedTask] = []
        self._shortcut = publisher.shortcut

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
        _host: Host | None = None,
    ) -> AsyncIterator[Tree]:
        """Start a composition, and shut it down on leaving. Raises `CompositionError` if it cannot start.

        Each layer is a file, the name of an installed composition, or a list of rows, and patches
        those before it. The limits are in seconds: for one plugin body, for one disposer, for leases
        and holds to end at shutdown, and before an old instance that is still held is reported.
        """
        host = _host or Host()
        tree = cls(layers, Code(watch), Supervisor(start_timeout, stop_timeout), report, host)
        # No task group or cancel scope is open across the `yield`, so any task may leave the block.
        try:
            masking_logger("dsh")
            secret_sources.add(tree._secrets)
            host.opened(tree._control())
            await tree._loader.load("start")
            tree._watch("draining", partial(tree._drain.watch, patience))
            if watch:
                await tree._watch_sources()
            yield tree
        finally:
            with anyio.CancelScope(shield=True):
                try:
                    await tree._close(grace)
                finally:
                    secret_sources.discard(tree._secrets)

    def lease(self) -> Generation:
        """The current generation, which a `with` pins. Any thread may take one."""
        try:
            return self._shortcut.view  # type: ignore[no-any-return]
        except AttributeError:
            return self._publisher.lease(None, {}, "the host program")

    @overload
    @contextmanager
    def hold(self, key: Service[T]) -> Iterator[T]: ...
    @overload
    @contextmanager
    def hold(self, key: str) -> Iterator[Any]: ...
    @contextmanager
    def hold(self, key: str) -> Iterator[Any]:
        """A service for long use. It pins only its provider and what that injects, not a generation."""
        with ExitStack() as stack:
            yield self._supervisor.call(self._hold, key, stack)

    async def reload(self) -> None:
        """Reread the YAML and any changed plugin code. On `CompositionError` nothing has changed."""
        await self._loader.load("reload")

    async def reread(self, file: Path) -> None:
        """Apply an edit to one YAML file. The other files and all loaded code stay as they are, edited or not."""
        await self._loader.reread(file)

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
        from ._live import inspection

        return self._supervisor.call(inspection.rows, self._graph)

    def settings(self, id: str) -> list[Setting]:
        """Each value that a row runs with, defaults included, and its source. Raises `KeyError` for no such row."""
        from ._live.settings import settings

        if node := self._graph.committed(id):
            return self._supervisor.call(settings, node)
        raise KeyError(id)

    def draining(self) -> list[RowInfo]:
        """The replaced instances that are not yet disposed of, each with its holders."""
        from ._live import inspection

        drain = self._drain
        return self._supervisor.call(lambda: [inspection.draining(old, drain.holders(old)) for old in drain.retired])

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
        """Every file whose creation, change or removal a reload would pick up. A name may be a pattern, as `*.sql`."""
        return self._loader.sources

    def _hold(self, key: str, stack: ExitStack) -> object:
        with self.lease() as gen:
            service = gen[key]
        provider = next(node.instance for node in self._graph.all_committed() if node.instance and key in node.provides)
        stack.enter_context(self._drain.hold(provider, "the host program"))
        return service

    def _begin(self, retry: bool) -> Transaction:
        plan = Plan(self._graph, self._code.resolve, retry=retry)
        return Transaction(plan, self._starter, self._code, self._publisher, self._drain, self._sections)

    def _mount(self, owner: Instance, row: Row) -> Child:
        return Child(owner, row, self._graph, self._transactor, self._drain)

    def _instances(self) -> list[Instance]:
        return [node.instance for node in self._graph.all_committed() if node.instance]

    def _secrets(self) -> Iterator[str]:
        """Those in the config of every row: of a draft, of the rows that it would replace, and of old instances."""
        for node in filter(None, [*self._graph.nodes.values(), *self._graph.journal.values()]):
            yield from node.instance.secrets if node.instance else secrets_in(node.row, node.plugin)
        for instance in list(self._drain.retired):
            yield from instance.secrets

    def _watch(self, what: str, function: Callable[[], Awaitable[object]]) -> None:
        def ended(error: BaseException | None) -> None:
            if error:
                self._reporter.report("fault", f"watching {what} has stopped: {describe(error)}")

        self._watchers.append(GuardedTask(self._supervisor.loop, function, ended))

    async def _watch_sources(self) -> None:
        """Returns once no save can be missed."""
        from ._reload.watcher import watch_sources

        ready = Flag()

        async def watch() -> None:
            try:
                async with anyio.create_task_group() as tasks:
                    await tasks.start(watch_sources, self._loader, self._reporter)
                    ready.set()
            finally:
                ready.set()

        self._watch("the files", watch)
        await ready.wait()

    async def _stop_watching(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        for watcher in self._watchers:
            await watcher.stop(3 * self._supervisor.stop_timeout)  # it may have a reload to roll back

    def _control(self) -> Control:
        async def leave_exclusive() -> None:
            await self._timers.pause()
            await self._sections.leave_all()

        async def enter_exclusive() -> None:
            await self._sections.enter_all()
            self._timers.resume()

        async def retire_tree() -> None:
            self._transactor.retired = True
            self._sockets.stop_accepting(self._supervisor.loop)
            await self._stop_watching()
            await retire(self._instances(), self._publisher, self._drain)

        return Control(
            sources=lambda: self.sources,
            watch_also=self._loader.watch_also,
            report=self._reporter.report,
            listening=self._sockets.listening.copy,
            timer_calls_ended=self._timers.calls_ended,
            leave_exclusive=leave_exclusive,
            enter_exclusive=enter_exclusive,
            retire=retire_tree,
        )

    async def _close(self, grace: float) -> None:
        with closing(self._code):
            try:
                self._sockets.stop_accepting(self._supervisor.loop)
                await self._transactor.close()
                await self._stop_watching()
                await shut_down(self._instances(), self._publisher, self._drain, self._supervisor, grace)
            finally:
                await self._supervisor.close()
