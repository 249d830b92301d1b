"""Disposing of each retired instance once nothing can reach it: no lease, no hold, no dependant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic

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
        self._parked: set[Instance] = set()
        self._inline: dict[tuple[Instance, str], Instance] = {}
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
        if instance.state in ("unloading", "disposed") or not self._unline(instance):
            raise ContextError(f"{instance.row.id!r} is being disposed of, and can no longer be held.")
        instance.holds[number := next(_holds)] = label
        try:
            yield
        finally:
            del instance.holds[number]
            self._sweep([instance])

    def holders(self, instance: Instance) -> list[str]:
        """Why a retired instance is still there."""
        return [
            *(f"{label} (a hold)" for label in instance.holds.values()),
            *(f"{view._holder} (a lease on generation {view.number})" for view in self._views(instance)),
            *(f"{other.row.id} (needs it)" for other in self.retired if instance.pins and instance in _needed(other)),
        ]

    async def watch(self, patience: float) -> None:
        """Report, once, each instance that has been draining for *patience* seconds."""
        since: dict[int, float] = {}
        while True:
            await anyio.sleep(patience / 2)
            since = self._complain(since, patience)

    def _complain(self, since: dict[int, float], patience: float) -> dict[int, float]:
        now = monotonic()
        since = {id(instance): since.get(id(instance), now) for instance in self.retired}
        for instance in list(self.retired):
            if now - since.get(id(instance), now) >= patience and (instance.holds or instance in self._parked):
                since[id(instance)] = float("inf")
                self._reporter.report(
                    "warning",
                    f"the old {instance.row.id!r} of generation {instance.born} is still held after "
                    f"{patience:g} s, by {', '.join(self.holders(instance))}",
                )
        return since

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
        if child := self._inline.pop((owner, id), None):
            child.become("unloading")
            await self._dispose(child, list(child.injects.values()))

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
        while stack and not self.paused:
            instance = stack.pop()
            owner = instance.owner
            if (
                instance not in self.retired
                or instance.pins
                or instance.state == "unloading"
                or instance in self._parked
                or (instance.holds and not self._forced)
                or (owner and self._inline.get((owner, instance.row.id)) is instance)
            ):
                continue
            if owner and self._goes_with(owner, instance):
                self._inline[owner, instance.row.id] = instance
                owner.pins -= 1
                stack.append(owner)
                continue
            instance.become("unloading")
            if instance.effects or instance.tasks:
                instance.supervisor.background(self._dispose, instance, _needed(instance))
            else:
                stack += self._gone(instance, _needed(instance))

    def _goes_with(self, owner: Instance, child: Instance) -> bool:
        """A child keeps its place among its owner's effects, unless that could outlast what it injects."""
        return (
            owner in self.retired
            and child.row.id in owner.children
            and (owner, child.row.id) not in self._inline
            and set(child.injects.values()) <= set(owner.injects.values())
        )

    def _unline(self, instance: Instance) -> bool:
        """Make a child that was left for its owner to dispose of pin that owner again, if there is time."""
        chain = []
        while (owner := instance.owner) and self._inline.get((owner, instance.row.id)) is instance:
            chain.append((owner, instance.row.id))
            instance = owner
        if instance.state == "unloading":
            return False
        for key in chain:
            del self._inline[key]
            key[0].pins += 1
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
