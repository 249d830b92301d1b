"""Working out what a change stops and starts, and all that is wrong with it. No plugin body runs here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Generic

from .._model.errors import CompositionError, Problem, suggest
from .._model.keys import MAIN
from .._model.plugin import Plugin
from .._model.row import Row
from .config import same, validate
from .graph import ROOT, Graph, InstanceT, Need, Node, Place

Changes = Mapping[str, Row | None]
"""The new row for each id, or `None` to remove it."""


class Plan(Generic[InstanceT]):
    """Applies changes to the graph, under its journal, at a cost that follows their size."""

    def __init__(self, graph: Graph[InstanceT], resolve: Callable[[Row], Plugin], *, retry: bool = False) -> None:
        self.graph = graph
        self.problems: list[Problem] = []
        self.stopped: dict[InstanceT, None] = {}
        self.waiting: dict[str, None] = {}
        """Ids that have no instance and may need one."""
        self._resolve = resolve
        self._retry = retry
        self._touched: dict[str, None] = {}
        self._unknown = False

    def make(self, changes: Changes) -> list[tuple[Node[InstanceT], object]]:
        """The rows to start, providers first, each with its validated config."""
        self.apply(changes)
        nodes = self.graph.nodes
        rows = [node for id in self.waiting if (node := nodes.get(id)) and node.plugin and not node.owner]
        configs = {node: self._validated(node) for node in rows}
        order = self._ordered(rows)
        self.raise_problems()
        return [(node, configs[node]) for node in order]

    def raise_problems(self) -> None:
        if self.problems:
            raise CompositionError(dict.fromkeys(self.problems))

    def apply(self, changes: Changes) -> None:
        for id, row in changes.items():
            if row is None:
                self._remove(id)
        for row in sorted(filter(None, changes.values()), key=lambda row: self._depth(row, changes)):
            stack = [row]
            while stack:
                stack.extend(member for member in self._place(stack.pop()) if member.id not in changes)
        self._revisit()

    def started(self, node: Node[InstanceT], instance: InstanceT) -> None:
        """Record a new instance, and wake the nested plugins that were waiting for it."""
        self.graph.put(node.row.id, node.running(instance))
        self.waiting.pop(node.row.id, None)
        for slot in node.provides:
            self._touched.update((id, None) for id in self.graph.wanters.of(slot) if self.graph.nodes[id].owner)
        if instance.children or self._touched:
            self.apply(instance.children)
        if instance in self.stopped:
            self._refuse(node, "is in a cycle of nested plugins that inject each other. Make one need a `uses`.")
        self.raise_problems()

    def bindings(self, node: Node[InstanceT]) -> dict[str, InstanceT] | None:
        """The instance behind each inject, or `None` while a need cannot be met."""
        bound = {}
        for need in node.needs:
            provider = self.graph.provider(node, need.slot)
            if provider and need.injected and provider.instance:
                bound[need.name] = provider.instance
            elif _blocks(need, provider):
                return None
        return bound

    def _depth(self, row: Row, changes: Changes) -> int:
        """How deep *row* will lie, so that each group is placed before what is in it."""
        path = {row.id}
        while row.parent is not None:
            node = self.graph.nodes.get(row.parent)
            parent = changes.get(row.parent, node.row if node else None)
            if parent is None or parent.id in path:
                cause = "is inside itself" if parent else f"is in the group {row.parent!r}, which is gone"
                raise CompositionError([Problem(f"{row.id!r} {cause}. Move it.", row.where(), row.id)])
            row = parent
            path.add(row.id)
        return len(path)

    def _place(self, row: Row) -> list[Row]:
        """Put *row* in the graph, with its instance if that can stay. Returns the rows that it displaces."""
        nodes = self.graph.nodes
        old = nodes.get(row.id)
        parent = None if row.parent is None else nodes.get(row.parent)
        if row.parent is not None and not parent:
            return []  # a nested plugin whose owner this plan has just stopped
        place = (parent.place if parent else ROOT).inside(row)
        plugin = self._plugin(row, old) if place.enabled and not row.group else None
        if old and self._must_restart(old, row, place, plugin):
            self._stop(row.id)
        instance = nodes[row.id].instance if old else None
        self._put(row.id, Node.of(row, place, plugin, parent.instance if parent else None, instance))
        moved = old and old.place != place
        if moved or self._retry:
            return [nodes[id].row for id in self.graph.members.of(row.id)]
        return []

    def _must_restart(self, old: Node[InstanceT], row: Row, place: Place, plugin: Plugin | None) -> bool:
        if not old.instance:
            return False
        if self._retry and old.instance.state == "failed":
            return True
        return not (
            plugin is old.plugin
            and row.inject == old.row.inject
            and same(row.config, old.row.config)
            and same(place.intercept, old.place.intercept)
        )

    def _plugin(self, row: Row, old: Node[InstanceT] | None) -> Plugin | None:
        try:
            return row.plugin or self._resolve(row)
        except CompositionError as error:
            self.problems.extend(error.problems)
            self._unknown = True
            return old.plugin if old and old.row.name == row.name else None

    def _put(self, id: str, node: Node[InstanceT] | None) -> None:
        old = self.graph.nodes.get(id)
        self.graph.put(id, node)
        self._touched[id] = None
        before, after = old.provides if old else (), node.provides if node else ()
        if before != after:
            for slot in (*before, *after):
                self._touched.update(self.graph.wanters.get(slot, {}))

    def _remove(self, id: str) -> None:
        if id in self.graph.nodes:
            self._stop(id)
            self._put(id, None)

    def _stop(self, first: str) -> None:
        """Take away an instance, its nested plugins, and every instance that injects any of them."""
        graph = self.graph
        stack = [(first, False)]
        while stack:
            id, remove = stack.pop()
            if not (node := graph.nodes.get(id)):
                continue
            if instance := node.instance:
                self.stopped[instance] = None
                self.waiting[id] = None
                graph.put(id, node.running(None))
                stack.extend((child, True) for child in graph.members.of(id) if graph.nodes[child].owner)
                for slot in node.provides:
                    for wanter in graph.wanters.of(slot):
                        dependant = graph.nodes[wanter].instance
                        if dependant and instance in dependant.injects.values():
                            stack.append((wanter, False))
            if remove:
                self._put(id, None)

    def _revisit(self) -> None:
        """Check each node whose surroundings changed, and stop it if its needs now resolve differently."""
        graph = self.graph
        while self._touched:
            self._choose_app()
            touched, self._touched = self._touched, {}
            for id in touched:
                node = graph.nodes.get(id)
                if not node or not node.plugin:
                    continue
                for name, slot in zip(node.plugin.provides, node.provides, strict=True):
                    if (first := next(iter(graph.providers[slot]))) != id:
                        self._clash(name, graph.nodes[first], node)
                unmet = [n for n in node.needs if n.required and not node.owner and not graph.provider(node, n.slot)]
                if unmet and node.row.spare:
                    self._leave_out(id)
                    continue
                for need in unmet:
                    self._unmet(node, need)
                if not node.instance:
                    self.waiting[id] = None
                elif self.bindings(node) != node.instance.injects:
                    self._stop(id)

    def _choose_app(self) -> None:
        apps = self.graph.providers.of(MAIN)
        standby = [id for id in apps if self.graph.nodes[id].row.standby]
        if len(standby) < len(apps):
            for id in standby:
                self._leave_out(id)

    def _leave_out(self, id: str) -> None:
        self._stop(id)
        node = self.graph.nodes[id]
        self._put(id, Node(node.row, node.place._replace(enabled=False), None, None, None))

    def _validated(self, node: Node[InstanceT]) -> object:
        assert node.plugin
        try:
            return validate(node.row, node.plugin)
        except CompositionError as error:
            self.problems.extend(error.problems)
            return None

    def _ordered(self, nodes: list[Node[InstanceT]]) -> Iterable[Node[InstanceT]]:
        nodes.sort(key=lambda node: node.place.order)
        edges = {
            node: [
                provider
                for need in node.needs
                if need.injected and (provider := self.graph.provider(node, need.slot)) and not provider.instance
            ]
            for node in nodes
            if node.needs
        }
        if not any(edges.values()):
            return nodes
        sorter = TopologicalSorter(dict.fromkeys(nodes, ()))
        for node, providers in edges.items():
            sorter.add(node, *providers)
        try:
            return list(sorter.static_order())
        except CycleError as error:
            ring: list[Node[InstanceT]] = error.args[1][::-1]
            names = " -> ".join(repr(node.row.id) for node in ring)
            self._refuse(ring[0], f"is in a cycle of injects: {names}. Make one of these needs a `uses`.")
            return []

    def _clash(self, name: str, first: Node[InstanceT], second: Node[InstanceT]) -> None:
        self._refuse(second, f"provides {name!r}, and so does {first.row.cited}. Disable one, or isolate the name.")

    def _unmet(self, node: Node[InstanceT], need: Need) -> None:
        if self._unknown:
            return  # the plugin that failed to load may be the provider
        names = {slot.partition("@")[0] for slot in self.graph.providers}
        if nested := self.graph.providers.of(need.slot):
            cause = f"and only the nested plugin {min(nested)!r} provides it. Make that a row, or nest this one."
        elif need.name in names:
            cause = "and no row provides it in this realm. Check the `isolate` around each."
        else:
            cause = f"and no enabled row provides it. Add one that does, or disable {node.row.id!r}."
            cause += suggest(need.name, names)
        self._refuse(node, f"needs the service {need.name!r}, {cause}")

    def _refuse(self, node: Node[InstanceT], cause: str) -> None:
        self.problems.append(Problem(f"{node.row.id!r} {cause}", node.row.where(), node.row.id, "resolve"))


def _blocks(need: Need, provider: Node[InstanceT] | None) -> bool:
    """Whether a need that is not bound to a running instance keeps its plugin from starting."""
    if provider is None:
        return need.required
    if not need.injected:
        return False  # it is read through a lease, later
    # A row is sure to start, so it is worth waiting for. A nested plugin may stay pending for good.
    return need.required or provider.owner is None
