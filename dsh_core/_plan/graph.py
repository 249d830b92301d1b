"""The rows of a tree, indexed by what they provide and need, with an undo journal.

A *slot* is a name as one row sees it: the name itself, or `name@realm` inside an `isolate`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from .._model.plugin import Plugin
from .._model.row import Row


class Running(Protocol):
    """What planning needs to know of an instance."""

    @property
    def state(self) -> str: ...
    @property
    def injects(self) -> Mapping[str, object]: ...
    @property
    def children(self) -> Mapping[str, Row]: ...


InstanceT = TypeVar("InstanceT", bound=Running)


class Place(NamedTuple):
    """What a row inherits from the groups around it."""

    order: tuple[tuple[float, ...], ...]
    slots: Mapping[str, str]
    intercept: Mapping[str, Mapping[str, Any]]
    enabled: bool

    def slot(self, name: str) -> str:
        return self.slots.get(name, name)

    def inside(self, row: Row) -> Place:
        order, slots, intercept, enabled = self
        for name, label in row.isolate.items():
            if label is not False:
                slots = {**slots, name: f"{name}@#{row.id}" if label is True else f"{name}@{label}"}
        for name, options in row.intercept.items():
            intercept = {**intercept, name: {**intercept.get(name, {}), **options}}
        return Place((*order, row.position), slots, intercept, enabled and not row.disabled)


ROOT = Place((), {}, {}, True)


class Need(NamedTuple):
    name: str
    slot: str
    required: bool
    injected: bool


@dataclass(slots=True, eq=False)
class Node(Generic[InstanceT]):
    """A row in its place. Never changed once in the graph."""

    row: Row
    place: Place
    plugin: Plugin | None
    """`None` for a group or a disabled row."""
    owner: InstanceT | None
    """For a nested plugin, the instance that mounted it."""
    instance: InstanceT | None
    provides: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()

    @classmethod
    def of(
        cls, row: Row, place: Place, plugin: Plugin | None, owner: InstanceT | None, instance: InstanceT | None
    ) -> Node[InstanceT]:
        if plugin is None:
            return cls(row, place, None, owner, None)
        needs = []
        for keys, injected in ((plugin.inject + row.inject, True), (plugin.uses, False)):
            for key in keys:
                name = key.removesuffix("?")
                needs.append(Need(name, place.slot(name), required=name == key, injected=injected))
        provides = tuple(map(place.slot, plugin.provides)) if place.slots else plugin.provides
        return cls(row, place, plugin, owner, instance, provides, tuple(needs))

    def wanted_slots(self) -> list[str]:
        return [need.slot for need in self.needs]

    def running(self, instance: InstanceT | None) -> Node[InstanceT]:
        return Node(self.row, self.place, self.plugin, self.owner, instance, self.provides, self.needs)


class Index(dict[Any, dict[str, None]]):
    """Row ids by key, in the order they came."""

    def of(self, key: object) -> Collection[str]:
        return self.get(key, ())

    def move(self, id: str, old: Collection[object], new: Collection[object]) -> None:
        if old != new:
            for key in set(old):
                del self[key][id]
                if not self[key]:
                    del self[key]
            for key in new:
                self.setdefault(key, {})[id] = None


class Graph(Generic[InstanceT]):
    def __init__(self) -> None:
        self.nodes: dict[str, Node[InstanceT]] = {}
        self.providers = Index()
        self.wanters = Index()
        self.members = Index()
        self.journal: dict[str, Node[InstanceT] | None] = {}
        """What each id that the open transaction has touched was before it."""

    def put(self, id: str, node: Node[InstanceT] | None) -> None:
        """Set or, with `None`, remove a node. Every change to the graph goes through here."""
        old = self.nodes.get(id)
        self.journal.setdefault(id, old)
        if node:
            self.nodes[id] = node
        elif old:
            del self.nodes[id]
        if old and node and old.row is node.row and old.needs is node.needs and old.provides is node.provides:
            return  # only its instance has changed
        self.providers.move(id, old.provides if old else (), node.provides if node else ())
        self.wanters.move(id, old.wanted_slots() if old else [], node.wanted_slots() if node else [])
        self.members.move(id, (old.row.parent,) if old else (), (node.row.parent,) if node else ())

    def provider(self, node: Node[InstanceT], slot: str) -> Node[InstanceT] | None:
        """Who meets *node*'s need. Rows rely on rows alone, so that a plan runs no plugin body."""
        for id in self.providers.of(slot):
            found = self.nodes[id]
            if node.owner or not found.owner:
                return found
        return None

    def commit(self) -> None:
        self.journal = {}

    def rollback(self) -> None:
        for id, node in list(self.journal.items()):
            self.put(id, node)
        self.journal = {}

    def committed(self, id: str) -> Node[InstanceT] | None:
        return self.journal[id] if id in self.journal else self.nodes.get(id)

    def all_committed(self) -> Iterator[Node[InstanceT]]:
        return filter(None, {**self.nodes, **self.journal}.values())
