"""One run of a plugin: what it has registered, its tasks, and how both are undone."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from inspect import isawaitable
from typing import Any

import anyio

from .._model.errors import ContextError, describe
from .._model.flag import Flag
from .._model.report import STATE, State
from .._model.row import Row
from .._plan.graph import Node
from .reporter import Reporter
from .snapshot import Offer
from .supervisor import Supervisor


class Instance:
    def __init__(
        self, node: Node[Instance], injects: dict[str, Instance], supervisor: Supervisor, reporter: Reporter
    ) -> None:
        assert node.plugin
        self.supervisor = supervisor
        self._reporter = reporter
        self.row = node.row
        self.place = node.place
        self.plugin = node.plugin
        self.owner = node.owner
        self.injects = injects
        self.state: State = "pending"
        self.services: dict[str, Any] = {}
        self.offers: dict[Offer, None] = {}
        self.effects: dict[Effect, None] = {}
        self.tasks: dict[Task, None] = {}
        self.children: dict[str, Row] = {}
        self.set_up = False
        """Whether its body has returned."""
        self.retired = Flag()
        self.disposed = Flag()
        self.born = 0
        """The first generation that holds it; 0 in a draft."""
        self.pins = 0
        """How many undisposed instances inject it or are nested in it."""
        self.holds: dict[int, str] = {}

    def check_open(self) -> None:
        if self.state in ("unloading", "disposed") or self.supervisor.closed:
            raise ContextError(f"{self.row.id!r} is {self.state}, and can register nothing more.")

    def become(self, state: State) -> None:
        if state != self.state:
            self.state = state
            self._reporter.announce(STATE, self.row.id, state)

    def fault(self, what: str, error: BaseException | None = None) -> None:
        parts = self.row.where(), repr(self.row.id), what, describe(error) if error else ""
        self._reporter.report("fault", ": ".join(filter(None, parts)))

    def fail(self, what: str, error: BaseException | None = None) -> None:
        """It goes on serving what it can, until the next reload rebuilds it."""
        if self.state in ("loading", "active"):
            self.become("failed")
        self.fault(what, error)

    async def stop_tasks(self) -> None:
        tasks = list(self.tasks)
        for task in tasks:
            task.cancel()
        with anyio.move_on_after(self.supervisor.stop_timeout) as limit:
            for task in tasks:
                await task.done.wait()
        if limit.cancelled_caught:
            self.fault(f"a task is still running {self.supervisor.stop_timeout:g} s after it was cancelled")

    async def undo(self) -> None:
        """Stop the tasks, then run every disposer, newest first. It never raises."""
        if self.tasks:
            await self.stop_tasks()
        while self.effects:
            await next(reversed(self.effects)).run()


class Effect:
    """Call it to undo the effect now, and await the result to see that through. It runs once."""

    __slots__ = ("_disposer", "_done", "_instance", "_timed", "label")

    def __init__(self, instance: Instance, disposer: Callable[[], object], label: str, timed: bool = True) -> None:
        self.label = label
        self._instance = instance
        self._disposer: Callable[[], object] | None = disposer
        self._timed = timed
        self._done: Flag | None = None
        instance.effects[self] = None

    def __call__(self) -> Effect:
        if rest := self._begin():
            self._instance.supervisor.background(self._finish, rest)
        return self

    def __await__(self) -> Generator[Any, None, None]:
        # One not yet called is no wait: a body or listener that ends in `return ctx.effect(...)` would hang.
        if self._disposer is None and self in self._instance.effects:
            self._done = Flag() if self._done is None else self._done  # few effects are ever waited for
            yield from self._done.wait().__await__()

    async def run(self) -> None:
        if rest := self._begin():
            await self._finish(rest)
        await self

    def _begin(self) -> Awaitable[object] | None:
        disposer, self._disposer = self._disposer, None
        if disposer:
            try:
                if isawaitable(rest := disposer()):
                    return rest
            except (Exception, SystemExit) as error:
                self._instance.fault(f"the disposer {self.label} failed", error)
            self._end()
        return None

    async def _finish(self, rest: Awaitable[object]) -> None:
        seconds = self._instance.supervisor.stop_timeout
        try:
            with anyio.move_on_after(seconds if self._timed else None, shield=True) as limit:
                await rest
            if limit.cancelled_caught:
                self._instance.fault(f"the disposer {self.label} took over {seconds:g} s, and was cancelled")
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            self._instance.fault(f"the disposer {self.label} failed", error)
        finally:
            self._end()

    def _end(self) -> None:
        del self._instance.effects[self]
        if self._done is not None:
            self._done.set()


class Task:
    """Only its instance cancels it: a crash elsewhere, or a cancelled caller of the tree, does not."""

    def __init__(self, instance: Instance, function: Callable[..., Awaitable[object]], args: tuple[Any, ...]):
        self.done = Flag()
        self._instance = instance
        self._call: tuple[Callable[..., Awaitable[object]], tuple[Any, ...]] | None = function, args
        self._scope = anyio.CancelScope(shield=True)
        instance.tasks[self] = None
        if instance.born:
            self.start()

    def start(self) -> None:
        if call := self._call:
            self._call = None
            self._instance.supervisor.background(self._run, *call)

    def cancel(self) -> None:
        self._scope.cancel()
        if self._call:
            self._call = None
            self._end()

    async def _run(self, function: Callable[..., Awaitable[object]], args: tuple[Any, ...]) -> None:
        try:
            with self._scope:
                await function(*args)
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            self._instance.fail(f"the task {label_of(function)} crashed", error)
        finally:
            self._end()

    def _end(self) -> None:
        del self._instance.tasks[self]
        self.done.set()


def label_of(function: object) -> str:
    function = getattr(function, "gen", function)  # as `@contextmanager` wraps one
    return getattr(function, "__qualname__", None) or type(function).__name__
