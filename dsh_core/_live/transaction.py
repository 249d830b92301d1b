"""Build new instances beside the old, then publish them with one assignment, or undo them all."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import anyio

from .._code import Code
from .._plan.config import validate
from .._plan.graph import Node
from .._plan.plan import Changes, Plan
from .drain import Drain
from .exclusive import Exchange, Sections
from .instance import Instance
from .loops import in_plugin
from .publisher import Publisher
from .snapshot import Draft, Snapshot
from .starter import Starter


class Transaction:
    def __init__(
        self, plan: Plan[Instance], starter: Starter, code: Code, publisher: Publisher, drain: Drain, sections: Sections
    ) -> None:
        self.plan = plan
        self.started: list[Instance] = []
        self.stopped: list[Instance] = []
        """Once it has committed, the instances that served and no longer do."""
        self._starter = starter
        self._code = code
        self._publisher = publisher
        self._drain = drain
        self._sections = sections
        self._exchange: Exchange | None = None

    async def build(self, changes: Changes) -> None:
        plan = self.plan
        outside = in_plugin.set(True)
        try:
            for node, config in plan.make(changes):
                await self._start(node, plan.bindings(node) or {}, config)
            while plan.waiting:  # nested plugins, each once its needs are met
                id = next(iter(plan.waiting))
                del plan.waiting[id]
                child = plan.graph.nodes.get(id)
                if child and child.plugin and not child.instance and (bound := plan.bindings(child)) is not None:
                    await self._start(child, bound, validate(child.row, child.plugin))
        finally:
            in_plugin.reset(outside)
        self._check_none_crashed()

    async def exchange_sections(self, when_ready: Callable[[], Awaitable[None]] | None) -> None:
        """Pass the exclusive sections to the new instances. It comes last, since the world outside can see it."""
        exchange = self._sections.exchange(self.plan.stopped, self._newcomers())
        if exchange or when_ready:
            self._draft()  # a clash of contributions should refuse the change before anything is left
        if when_ready:
            await when_ready()
        if exchange:
            self._exchange = exchange
            await exchange.run()
            self._check_none_crashed()

    def commit(self) -> None:
        """Apply the difference to the latest generation, which amendments may have moved on."""
        snapshot, staying = self._draft(), self._staying()

        # Nothing below can fail.
        self.plan.graph.commit()
        self._code.end(keep=True)
        for instance, node in staying:
            instance.row, instance.place = node.row, node.place
        self.started, self.stopped = self._newcomers(), self._leavers()
        if snapshot:
            for instance in self.started:
                instance.born = snapshot.number
            self._publisher.publish(snapshot)
        self._drain.retire(self.plan.stopped)
        for instance in self.started:
            instance.become("active")
            for task in list(instance.tasks):
                task.start()

    async def rollback(self) -> None:
        self.plan.graph.rollback()
        self._code.end(keep=False)
        with anyio.CancelScope(shield=True):
            try:
                if self._exchange:
                    await self._exchange.undo()
            finally:
                self._drain.retire(self.started)
            with anyio.move_on_after(2 * self._starter.supervisor.stop_timeout):
                for instance in self.started:
                    await instance.disposed.wait()

    def _newcomers(self) -> list[Instance]:
        """A nested plugin may be started and stopped again within one transaction."""
        return [instance for instance in self.started if instance not in self.plan.stopped]

    def _leavers(self) -> list[Instance]:
        return [instance for instance in self.plan.stopped if instance.born]

    def _staying(self) -> list[tuple[Instance, Node[Instance]]]:
        """The running instances whose rows were touched, each with its new node."""
        graph = self.plan.graph
        nodes = filter(None, map(graph.nodes.get, graph.journal))
        return [(node.instance, node) for node in nodes if node.instance and node.instance.born]

    def _draft(self) -> Snapshot | None:
        """The next generation, or `None` if it would be the same. Raises `CompositionError` for a clash."""
        moved = [(instance, node) for instance, node in self._staying() if instance.place != node.place]
        leavers, newcomers = self._leavers(), self._newcomers()
        if not (leavers or newcomers or moved) and self._publisher.snapshot.number:
            return None
        draft = Draft(self._publisher.snapshot)
        for instance in (*leavers, *(instance for instance, _ in moved)):
            draft.withdraw(instance.place, instance.services, instance.offers)
        for instance, node in moved:
            draft.publish(node.place, instance.services, instance.offers)
        for instance in newcomers:
            draft.publish(instance.place, instance.services, instance.offers)
        return draft.snapshot

    def _check_none_crashed(self) -> None:
        for instance in self.started:
            if instance.state == "failed":
                raise instance.refusal("failed to start: a task inside one of its resources crashed.")

    async def _start(self, node: Node[Instance], injects: dict[str, Instance], config: object) -> None:
        instance = self._starter.instance(node, injects)
        self._drain.admit(instance)
        self.started.append(instance)
        await self._starter.start(instance, config)
        self.plan.started(node, instance)
