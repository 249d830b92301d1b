"""Disposing of each retired instance once nothing can reach it: no lease, no hold, no dependant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, MutableSet
from contextlib import contextmanager
from itertools import count
from time import monotonic
from weakref import WeakKeyDictionary, WeakSet

import anyio

from .._code import Code
from .._model.errors import ContextError
from .generation import Generation
from .instance import Instance
from .publisher import Publisher
from .reporter import Reporter

_holds = count()


class Drain:
    def __init__(self, publisher: Publisher, code: Code, reporter: Reporter) -> None:
        self._publisher = publisher
        self._code = code
        self._reporter = reporter
        self._waiting: dict[Generation, list[Instance]] = {}
        """The instances that wait for each leased generation to be released."""
        self.retired: dict[Instance, int] = {}
        """Each undisposed retired instance, and the first generation without it."""
        self.paused = False
        """While true, nothing is disposed of."""
        self._parked: set[Instance] = set()
        """All the instances in `_waiting`."""
        self._left_to_owner: dict[tuple[Instance, str], Instance] = {}
        """Nested plugins that nothing holds, and whose owner will dispose of them in the order of its effects."""
        self._forced = False

    def admit(self, instance: Instance) -> None:
        for needed in _needed(instance):
            needed.pins += 1
        self._code.acquire(instance.plugin)

    def retire(self, instances: Iterable[Instance]) -> None:
        instances = list(instances)
        for instance in instances:
            self.retired[instance] = self._publisher.snapshot.number
            instance.retired.set()
            self._park(instance)
        for instance in instances:
            if instance.born:
                instance.become("draining")
        self._sweep(instances)

    @contextmanager
    def hold(self, instance: Instance, label: str) -> Iterator[None]:
        """It works from any thread."""
        number = instance.supervisor.call(self._add_hold, instance, label)
        try:
            yield
        finally:
            instance.supervisor.post(self._drop_hold, instance, number)

    def holders(self, instance: Instance) -> list[str]:
        """Why a retired instance is still there."""
        return [
            *(f"{label} (a hold)" for label in instance.holds.values()),
            *(f"{view._holder} (a lease on generation {view.number})" for view in self._views(instance)),
            *(f"{other.row.id} (needs it)" for other in self.retired if instance.pins and instance in _needed(other)),
        ]

    async def watch(self, patience: float) -> None:
        """Report, once, each instance that has been draining for *patience* seconds."""
        first_seen: WeakKeyDictionary[Instance, float] = WeakKeyDictionary()
        reported: WeakSet[Instance] = WeakSet()
        while True:
            await anyio.sleep(patience / 2)
            self._report_overdue(patience, first_seen, reported)

    def _report_overdue(
        self, patience: float, first_seen: MutableMapping[Instance, float], reported: MutableSet[Instance]
    ) -> None:
        now = monotonic()
        for instance in list(self.retired):
            overdue = now - first_seen.setdefault(instance, now) >= patience
            if overdue and instance not in reported and (instance.holds or instance in self._parked):
                reported.add(instance)
                self._reporter.report(
                    "warning",
                    f"the old {instance.row.id!r} of generation {instance.born} is still held after "
                    f"{patience:g} s, by {', '.join(self.holders(instance))}",
                )

    async def force(self, instances: list[Instance]) -> None:
        """At shutdown: dispose of everything, dependants first, whatever still holds it."""
        self.paused, self._forced = False, True
        self._waiting.clear()
        self._parked.clear()
        self.retire(instances)
        self._sweep(list(self.retired))
        while self.retired:
            await next(iter(self.retired)).disposed.wait()

    async def dispose_child(self, owner: Instance, id: str) -> None:
        """Called at a nested plugin's position among its owner's effects."""
        if child := self._left_to_owner.pop((owner, id), None):
            child.become("unloading")
            await self._dispose(child, list(child.injects.values()))

    def _add_hold(self, instance: Instance, label: str) -> int:
        if instance.state in ("unloading", "disposed") or not self._take_back(instance):
            raise ContextError(f"{instance.row.id!r} is being disposed of, and can no longer be held.")
        number = next(_holds)
        instance.holds[number] = label
        return number

    def _drop_hold(self, instance: Instance, number: int) -> None:
        del instance.holds[number]
        self._sweep([instance])

    def _views(self, instance: Instance) -> Iterator[Generation]:
        gone = self.retired[instance]
        return (view for view in reversed(self._publisher.past) if 0 < instance.born <= view.number < gone)

    def _park(self, instance: Instance) -> None:
        if self._publisher.past and (view := next(self._views(instance), None)):
            self._publisher.past[view] = self._released
            self._waiting.setdefault(view, []).append(instance)
            self._parked.add(instance)
        else:
            self._parked.discard(instance)

    def _released(self, view: Generation) -> None:
        instances = self._waiting.pop(view)
        for instance in instances:
            self._park(instance)
        self._sweep(instances)

    def _sweep(self, stack: list[Instance]) -> None:
        """Dispose of each of these that is free, and then of whatever that frees."""
        while stack and not self.paused:
            instance = stack.pop()
            if not self._is_free(instance):
                continue
            if (owner := instance.owner) and self._goes_with(owner, instance):
                self._left_to_owner[owner, instance.row.id] = instance
                owner.pins -= 1
                stack.append(owner)
                continue
            instance.become("unloading")
            if instance.effects or instance.tasks:
                instance.supervisor.background(self._dispose, instance, _needed(instance))
            else:
                stack += self._gone(instance, _needed(instance))

    def _is_free(self, instance: Instance) -> bool:
        if instance not in self.retired or instance.state == "unloading" or self._is_left_to_owner(instance):
            return False
        held = bool(instance.holds) and not self._forced
        return not (held or instance.pins or instance in self._parked)

    def _is_left_to_owner(self, instance: Instance) -> bool:
        return instance.owner is not None and self._left_to_owner.get((instance.owner, instance.row.id)) is instance

    def _goes_with(self, owner: Instance, child: Instance) -> bool:
        """A child keeps its place among its owner's effects, unless that could outlast what it injects."""
        return (
            owner in self.retired
            and child.row.id in owner.children
            and (owner, child.row.id) not in self._left_to_owner
            and set(child.injects.values()) <= set(owner.injects.values())
        )

    def _take_back(self, instance: Instance) -> bool:
        """A child that is about to be held must keep its owners alive again. False if their disposal has begun."""
        chain = []
        while (owner := instance.owner) and self._is_left_to_owner(instance):
            chain.append((owner, instance.row.id))
            instance = owner
        if instance.state == "unloading":
            return False
        for owner, id in chain:
            del self._left_to_owner[owner, id]
            owner.pins += 1
        return True

    async def _dispose(self, instance: Instance, needed: list[Instance]) -> None:
        await instance.undo()
        self._sweep(self._gone(instance, needed))

    def _gone(self, instance: Instance, needed: list[Instance]) -> list[Instance]:
        del self.retired[instance]
        instance.services, instance.offers, instance.injects = {}, {}, {}
        instance.become("disposed")
        instance.disposed.set()
        self._code.release(instance.plugin)
        for other in needed:
            other.pins -= 1
        return needed


def _needed(instance: Instance) -> list[Instance]:
    return [*instance.injects.values(), instance.owner] if instance.owner else [*instance.injects.values()]
