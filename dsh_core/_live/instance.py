"""One run of a plugin: what it has registered, its tasks, and how both are undone."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Generator
from contextvars import copy_context
from functools import cached_property
from inspect import isawaitable
from math import inf
from typing import Any

import anyio

from .._model.errors import Cause, CompositionError, ContextError, Problem, describe, raised_at
from .._model.flag import Flag
from .._model.report import STATE, State
from .._model.row import Row
from .._model.secrets import secrets_in
from .._plan.graph import Node
from .guarded_task import GuardedTask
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
        self.config: object = None
        """As its body got it."""
        self.troubles: dict[object, Cause] = {}
        """Its latest fault, what made it fail, and each reason that it has given for being degraded."""

    @property
    def causes(self) -> tuple[Cause, ...]:
        return tuple(dict.fromkeys(self.troubles.values()))

    @cached_property
    def secrets(self) -> list[str]:
        return secrets_in(self.row, self.plugin)

    def check_open(self) -> None:
        if self.state in ("unloading", "disposed") or self.supervisor.closed:
            raise ContextError(f"{self.row.id!r} is {self.state}, and can register nothing more.")

    def become(self, state: State) -> None:
        if state != self.state:
            self.state = state
            self._reporter.announce(STATE, self.row.id, state)

    def fault(self, what: str, error: BaseException | None = None) -> None:
        parts = self.row.where(), repr(self.row.id), what, describe(error) if error else ""
        line = raised_at(error) if error else ""
        self.troubles["fault"] = Cause(": ".join(filter(None, parts[2:])), line or self.row.where())
        self._reporter.report("fault", ": ".join(filter(None, parts)), row=self.row.id, raised_at=line)

    def fail(self, what: str, error: BaseException | None = None) -> None:
        """It goes on serving what it can, until the next reload rebuilds it."""
        if self.state in ("loading", "active"):
            self.become("failed")
        self.fault(what, error)
        self.troubles.setdefault("failure", self.troubles["fault"])

    def refusal(self, cause: str, error: BaseException | None = None) -> CompositionError:
        """The error with which this draft refuses the change that would start it."""
        self.become("failed")
        return CompositionError([Problem(f"{self.row.id!r} {cause}", self.row.where(), self.row.id, "start", error)])

    async def stop_tasks(self) -> None:
        async with anyio.create_task_group() as stopping:
            for task in list(self.tasks):
                task.cancel()
                stopping.start_soon(task.stop)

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
        """One with no *label* is the kernel's bookkeeping, and one that is not *timed* keeps its own limits."""
        self.label = label
        self._instance = instance
        self._disposer: Callable[[], object] | None = disposer
        self._timed = timed
        self._done: Flag | None = None
        instance.effects[self] = None

    def __call__(self) -> Effect:
        if rest := self._begin():
            supervisor = self._instance.supervisor
            supervisor.post(supervisor.background, self._finish, rest)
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
            except BaseException as error:
                self._instance.fault(f"the disposer {self.label} failed", error)
            self._end()
        return None

    async def _finish(self, rest: Awaitable[object]) -> None:
        supervisor = self._instance.supervisor
        try:
            task = GuardedTask(supervisor.loop, lambda: rest)
            if not await task.wait(supervisor.stop_timeout if self._timed else inf):
                late = f"took over {supervisor.stop_timeout:g} s, and was cancelled"
                self._instance.fault(f"the disposer {self.label} {late}")
            if task.error:
                self._instance.fault(f"the disposer {self.label} failed", task.error)
        finally:
            self._end()

    def _end(self) -> None:
        del self._instance.effects[self]
        if self._done is not None:
            self._done.set()


class Task:
    """Only its instance cancels it: a crash elsewhere, or a cancelled caller of the tree, does not."""

    def __init__(self, instance: Instance, function: Callable[[], Awaitable[object]], label: str) -> None:
        self._instance = instance
        self._function = function
        self._label = label
        self._variables = copy_context()
        self._running: GuardedTask | None = None
        instance.tasks[self] = None
        if instance.born:
            instance.supervisor.post(self.start)

    def start(self) -> None:
        if not self._running and self in self._instance.tasks:
            self._running = GuardedTask(self._instance.supervisor.loop, self._function, self._ended, self._variables)

    def cancel(self) -> None:
        self._instance.supervisor.post(self._cancel)

    async def stop(self) -> None:
        seconds = self._instance.supervisor.stop_timeout
        if self._running and not await self._running.stop(seconds):
            self._instance.fault(
                f"a task is still running {seconds:g} s after it was cancelled, and is given up: {self._label}. "
                "It may have a bare `except:`, or be waiting for a thread"
            )

    def _cancel(self) -> None:
        if self._running:
            self._running.cancel()
        else:
            self._instance.tasks.pop(self, None)

    def _ended(self, error: BaseException | None) -> None:
        del self._instance.tasks[self]
        if error:
            self._instance.fail(f"the task {self._label} crashed", error)


def label_of(function: object) -> str:
    function = getattr(function, "gen", function)  # as `@contextmanager` wraps one
    return getattr(function, "__qualname__", None) or type(function).__name__
