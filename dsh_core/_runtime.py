"""The state that a tree and its contexts share, and the one door through which it changes."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal

import anyio
from anyio.abc import TaskGroup

from ._code import Code
from ._drain import Drain
from ._errors import CompositionError, ContextError, describe
from ._events import refuse_coroutine
from ._generation import Generation
from ._graph import Graph
from ._instance import Instance
from ._keep import Kept
from ._report import REPORT, Report
from ._snapshot import Draft, Offer, Snapshot
from ._transaction import Transaction

if TYPE_CHECKING:
    from ._tree import Tree


class Runtime:
    tree: Tree

    def __init__(
        self,
        tasks: TaskGroup,
        code: Code,
        start_timeout: float,
        stop_timeout: float,
        sink: Callable[[Report], None],
    ) -> None:
        self.code = code
        self.start_timeout = start_timeout
        self.stop_timeout = stop_timeout
        self.graph = Graph()
        self.snapshot = Snapshot()
        self.views: dict[Instance | None, Generation] = {}
        """The current generation as each holder sees it, made on first use."""
        self.drain = Drain(self)
        self.kept: dict[Hashable, Kept] = {}
        self.history: deque[Report] = deque(maxlen=200)
        self.closing = False
        self.closed = False
        self._tasks = tasks
        self._sink = sink
        self._lock = anyio.Lock(fast_acquire=True)
        self._scope: anyio.CancelScope | None = None

    def background(self, function: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run the kernel's own work to its end, even while the tree's caller is cancelled."""

        async def run() -> None:
            with anyio.CancelScope(shield=True):
                await function(*args)

        self._tasks.start_soon(run)

    def view(self, holder: Instance | None) -> Generation:
        if self.closed:
            raise ContextError("The tree has closed.")
        slots, name = (holder.place.slots, holder.row.id) if holder else ({}, "the host program")
        view = self.views[holder] = Generation(self.snapshot, slots, name)
        return view

    def publish(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.drain.supersede(self.views.values())
        self.views.clear()

    def amend(self, instance: Instance, changes: Mapping[Offer, bool]) -> None:
        """Add (true) and remove (false) offers of one instance, at once and without the lock."""
        added = [offer for offer, wanted in changes.items() if wanted]
        removed = [offer for offer, wanted in changes.items() if not wanted and offer in instance.offers]
        if instance.retired or not (added or removed):
            return
        if instance.born:
            draft = Draft(self.snapshot)
            draft.withdraw(instance.place, (), removed)
            draft.publish(instance.place, {}, added)
            self.publish(draft.snapshot)
        for offer in removed:
            del instance.offers[offer]
        instance.offers.update(dict.fromkeys(added))

    @asynccontextmanager
    async def transaction(self, kind: Literal["start", "reload", "change"]) -> AsyncIterator[Transaction]:
        """Commit what the block builds, or roll it back. One runs at a time, and shutdown cancels it."""
        if self._lock.locked() and self._lock.statistics().owner == anyio.get_current_task():
            raise ContextError("A change cannot wait for another. Make this one in a task from ctx.spawn().")
        async with self._lock:
            began = monotonic()
            transaction = Transaction(self, retry=kind == "reload")
            try:
                with anyio.CancelScope() as self._scope:
                    self._check_open()
                    yield transaction
                self._check_open()
                transaction.commit()
            except BaseException as error:
                await transaction.rollback()
                if isinstance(error, CompositionError) and kind != "start":
                    self.report("refused", str(error), problems=error.problems)
                elif isinstance(error, Exception) and kind == "reload" and not self.closing:
                    self.report("fault", f"the reload failed: {describe(error)}")
                raise
            self.report(
                kind,
                started=tuple(instance.row.id for instance in transaction.started),
                stopped=tuple(instance.row.id for instance in transaction.stopped),
                seconds=monotonic() - began,
            )

    def _check_open(self) -> None:
        if self.closing:
            raise ContextError("The tree is closing, and takes no more changes.")

    def report(self, kind: Any, message: str = "", *, announce: bool = True, **details: Any) -> None:
        report = Report(kind, self.snapshot.number, message, **details)
        # An exception's traceback would keep refused code alive.
        self.history.append(replace(report, problems=tuple(replace(p, cause=None) for p in report.problems)))
        try:
            self._sink(report)
        except Exception as error:
            self.history.append(Report("fault", report.generation, f"the report function failed: {describe(error)}"))
        if announce:
            self.announce(REPORT, report)

    def announce(self, event: str, *args: object) -> None:
        """Emit one of the tree's own events, which no listener can make fail."""
        if event in self.snapshot.events:
            for listener in self.snapshot.events[event].values:
                try:
                    refuse_coroutine(event, listener(*args))
                except Exception as error:  # announcing this could recur for ever
                    self.report("fault", f"a listener of {event!r} failed: {describe(error)}", announce=False)

    async def close(self, grace: float) -> None:
        """Let work in flight end, cancel every task, and only then run the disposers."""
        self.closing = True
        if self._scope:
            self._scope.cancel()
        async with self._lock:
            current = [node.instance for node in self.graph.nodes.values() if node.instance]
            everyone = [*current, *self.drain.retired]
            self.drain.paused = True
            try:
                for instance in current:
                    instance.retired.set()
                with anyio.move_on_after(grace):
                    while self._busy(everyone):
                        await anyio.sleep(0.01)
                async with anyio.create_task_group() as stopping:
                    for instance in everyone:
                        if instance.tasks:
                            stopping.start_soon(instance.stop_tasks)
            finally:
                self.closed = True
                self.publish(Snapshot(self.snapshot.number))
                await self.drain.force(current)

    def _busy(self, instances: list[Instance]) -> bool:
        return bool(self.drain.leased) or any(
            [*(view._leases for view in self.views.values()), *(instance.holds for instance in instances)]
        )
