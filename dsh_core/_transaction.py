"""Build new instances beside the old, then publish them with one assignment, or undo them all."""

from __future__ import annotations

from inspect import isawaitable
from time import monotonic
from typing import TYPE_CHECKING

import anyio

from ._config import validate
from ._context import Context
from ._errors import CompositionError, Problem, describe
from ._graph import Node
from ._instance import Instance
from ._plan import Changes, Plan
from ._snapshot import Draft

if TYPE_CHECKING:
    from ._runtime import Runtime


class Transaction:
    def __init__(self, runtime: Runtime, *, retry: bool) -> None:
        self._runtime = runtime
        self.plan = Plan(runtime.graph, runtime.code.resolve, retry=retry)
        self.started: list[Instance] = []
        self.stopped: list[Instance] = []

    async def build(self, changes: Changes) -> None:
        plan = self.plan
        for node, config in plan.make(changes):
            await self._start(node, plan.bindings(node) or {}, config)
        while plan.waiting:  # nested plugins, each once its needs are met
            id = next(iter(plan.waiting))
            del plan.waiting[id]
            child = plan.graph.nodes.get(id)
            if child and child.plugin and not child.instance and (bound := plan.bindings(child)) is not None:
                await self._start(child, bound, validate(child.row, child.plugin))
        for instance in self.started:
            if instance.state == "failed":
                raise _failed(instance, "failed to start: a task inside one of its resources crashed.")

    def commit(self) -> None:
        """Apply the difference to the latest generation, which amendments may have moved on."""
        runtime, graph = self._runtime, self._runtime.graph
        nodes = [node for id in graph.journal if (node := graph.nodes.get(id))]
        kept = [(node.instance, node) for node in nodes if node.instance and node.instance.born]
        moved = [(instance, node) for instance, node in kept if instance.place != node.place]
        stopped = [instance for instance in self.plan.stopped if instance.born]
        started = [instance for instance in self.started if instance not in self.plan.stopped]

        draft = Draft(runtime.snapshot)
        for instance in (*stopped, *(instance for instance, _ in moved)):
            draft.withdraw(instance.place, instance.services, instance.offers)
        for instance, node in moved:
            draft.publish(node.place, instance.services, instance.offers)
        for instance in started:
            draft.publish(instance.place, instance.services, instance.offers)

        # Nothing below can fail.
        graph.commit()
        runtime.code.end(keep=True)
        for instance, node in kept:
            instance.row, instance.place = node.row, node.place
        self.started, self.stopped = started, stopped
        if started or stopped or moved or not runtime.snapshot.number:
            runtime.publish(draft.snapshot)
        for instance in started:
            instance.born = draft.snapshot.number
        runtime.drain.retire(self.plan.stopped)
        for instance in started:
            instance.become("active")
            for task in list(instance.tasks):
                task.start()

    async def rollback(self) -> None:
        self._runtime.graph.rollback()
        self._runtime.code.end(keep=False)
        self._runtime.drain.retire(self.started)
        with anyio.move_on_after(2 * self._runtime.stop_timeout, shield=True):
            for instance in self.started:
                await instance.disposed.wait()

    async def _start(self, node: Node, injects: dict[str, Instance], config: object) -> None:
        runtime = self._runtime
        instance = Instance(runtime, node, injects)
        context = instance.context = Context(instance)
        plugin, seconds = instance.plugin, runtime.start_timeout
        runtime.drain.admit(instance)
        self.started.append(instance)
        instance.become("loading")
        began = monotonic()
        late = False
        try:
            result = plugin.body(context, config) if plugin.config else plugin.body(context)
            if result is not None and isawaitable(result):
                with anyio.move_on_after(seconds) as limit:
                    await result
                late = limit.cancelled_caught
        except BaseException as error:
            if not isinstance(error, Exception | SystemExit) and not _stray_cancellation(error):
                raise
            raise _failed(instance, f"failed to start: {describe(error)}", error) from error
        if late or monotonic() - began > seconds:  # no deadline can interrupt a body that blocks
            raise _failed(instance, f"did not start within {seconds:g} s. Move slow work into ctx.spawn().")
        for name in plugin.provides:
            if name not in instance.services:
                raise _failed(instance, f"declares that it provides {name!r}. Call ctx.provide() for it.")
        context._set_up = True
        self.plan.started(node, instance)


def _stray_cancellation(error: BaseException) -> bool:
    """On asyncio, awaiting a cancelled future raises `CancelledError` in a task that nobody cancelled."""
    if type(error).__name__ != "CancelledError":
        return False
    import asyncio

    task = asyncio.current_task()
    return task is not None and not task.cancelling()


def _failed(instance: Instance, cause: str, error: BaseException | None = None) -> CompositionError:
    instance.become("failed")
    row = instance.row
    return CompositionError([Problem(f"{row.id!r} {cause}", row.where(), row.id, "start", error)])
