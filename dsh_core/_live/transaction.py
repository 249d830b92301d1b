"""Build new instances beside the old, then publish them with one assignment, or undo them all."""

from __future__ import annotations

import anyio

from .._code import Code
from .._plan.config import validate
from .._plan.graph import Node
from .._plan.plan import Changes, Plan
from .drain import Drain
from .instance import Instance
from .publisher import Publisher
from .snapshot import Draft
from .starter import Starter, failure


class Transaction:
    def __init__(self, plan: Plan[Instance], starter: Starter, code: Code, publisher: Publisher, drain: Drain) -> None:
        self.plan = plan
        self._starter = starter
        self._code = code
        self._publisher = publisher
        self._drain = drain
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
                raise failure(instance, "failed to start: a task inside one of its resources crashed.")

    def commit(self) -> None:
        """Apply the difference to the latest generation, which amendments may have moved on."""
        publisher, graph = self._publisher, self.plan.graph
        nodes = [node for id in graph.journal if (node := graph.nodes.get(id))]
        kept = [(node.instance, node) for node in nodes if node.instance and node.instance.born]
        moved = [(instance, node) for instance, node in kept if instance.place != node.place]
        stopped = [instance for instance in self.plan.stopped if instance.born]
        started = [instance for instance in self.started if instance not in self.plan.stopped]

        draft = Draft(publisher.snapshot)
        for instance in (*stopped, *(instance for instance, _ in moved)):
            draft.withdraw(instance.place, instance.services, instance.offers)
        for instance, node in moved:
            draft.publish(node.place, instance.services, instance.offers)
        for instance in started:
            draft.publish(instance.place, instance.services, instance.offers)

        # Nothing below can fail.
        graph.commit()
        self._code.end(keep=True)
        for instance, node in kept:
            instance.row, instance.place = node.row, node.place
        self.started, self.stopped = started, stopped
        if started or stopped or moved or not publisher.snapshot.number:
            publisher.publish(draft.snapshot)
        for instance in started:
            instance.born = draft.snapshot.number
        self._drain.retire(self.plan.stopped)
        for instance in started:
            instance.become("active")
            for task in list(instance.tasks):
                task.start()

    async def rollback(self) -> None:
        self.plan.graph.rollback()
        self._code.end(keep=False)
        self._drain.retire(self.started)
        with anyio.move_on_after(2 * self._starter.supervisor.stop_timeout, shield=True):
            for instance in self.started:
                await instance.disposed.wait()

    async def _start(self, node: Node[Instance], injects: dict[str, Instance], config: object) -> None:
        instance = self._starter.instance(node, injects)
        self._drain.admit(instance)
        self.started.append(instance)
        await self._starter.start(instance, config)
        self.plan.started(node, instance)
