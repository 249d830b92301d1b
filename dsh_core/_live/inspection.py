"""A tree's rows as plain, secret-free data, for `dsh tree`, the inspector and tests."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._model.errors import Cause
from .._model.secrets import masked
from .._plan.graph import Graph, Node
from .causes import causes
from .instance import Instance


@dataclass(frozen=True, slots=True)
class RowInfo:
    """A row as it runs, for programs that show or check a tree."""

    id: str
    """The row's id."""
    name: str
    """Its plugin, as the composition names it."""
    parent: str | None
    """The group that holds it. A nested plugin's parent is its owner."""
    state: str
    """An instance's state, or `group`, `disabled` or `pending`."""
    where: str
    """The `file:line` of the row, or empty if code added it."""
    provides: tuple[str, ...]
    """The services that it declares."""
    inject: tuple[str, ...]
    """The needs that are bound at its start. An optional one ends in `?`."""
    uses: tuple[str, ...]
    """As declared: an optional need ends in `?`."""
    providers: tuple[str, ...]
    """The ids of the rows that meet its needs."""
    config: Any
    """As written, with secrets masked."""
    generation: int
    """The generation in which its instance began."""
    effects: tuple[str, ...]
    """The labels of its disposers."""
    holders: tuple[str, ...]
    """For a draining instance, what keeps it."""
    options: Mapping[str, Any]
    """Those of `disabled`, `inject`, `isolate` and `intercept` that the row itself sets, masked like its config."""
    origins: Mapping[tuple[str | int, ...], str]
    """`file:line` of every value that the row has, by its path from the row."""
    group: bool
    """Whether it is a group."""
    contributions: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    """The keys that its instance has contributed, by point."""
    events: tuple[str, ...] = field(default=(), kw_only=True)
    """Those that its instance listens to."""
    causes: tuple[Cause, ...] = field(default=(), kw_only=True)
    """Why it is disabled, pending or failed. An active row has some if it is degraded, or has had a fault."""


def rows(graph: Graph[Instance]) -> list[RowInfo]:
    """The committed rows in order, each group or owner before what is in it."""
    nodes = sorted(graph.all_committed(), key=lambda node: node.place.order)
    providers = {slot: node.row.id for node in nodes for slot in node.provides}
    return [
        _info(node, (providers[need.slot] for need in node.needs if need.slot in providers), causes(node, graph))
        for node in nodes
    ]


def draining(instance: Instance, holders: Iterable[str]) -> RowInfo:
    node = Node(instance.row, instance.place, instance.plugin, instance.owner, instance)
    return _info(node, (other.row.id for other in instance.injects.values()), instance.causes, holders)


def _info(
    node: Node[Instance], providers: Iterable[str], why: tuple[Cause, ...], holders: Iterable[str] = ()
) -> RowInfo:
    row, plugin, instance = node.row, node.plugin, node.instance
    return RowInfo(
        row.id,
        row.name,
        row.parent,
        _state(node),
        row.where(),
        plugin.provides if plugin else (),
        (plugin.inject if plugin else ()) + row.inject,
        plugin.uses if plugin else (),
        tuple(dict.fromkeys(providers)),
        masked(row, "config", plugin or row.plugin),
        instance.born if instance else 0,
        tuple(effect.label for effect in instance.effects if effect.label) if instance else (),
        tuple(holders),
        {key: masked(row, key) for key in ("disabled", "inject", "isolate", "intercept") if getattr(row, key)},
        {path: str(mark) for path, mark in row.marks.items()},
        row.group,
        contributions=_contributions(instance) if instance else {},
        events=tuple({offer.name: None for offer in instance.offers if offer.key is None}) if instance else (),
        causes=why,
    )


def _state(node: Node[Instance]) -> str:
    if node.instance:
        return node.instance.state
    if not node.place.enabled:
        return "disabled"
    return "group" if node.row.group else "pending"


def _contributions(instance: Instance) -> dict[str, tuple[str, ...]]:
    keys: dict[str, list[str]] = {}
    for offer in instance.offers:
        if offer.key is not None:
            keys.setdefault(offer.name, []).append(offer.key)
    return {point: tuple(each) for point, each in keys.items()}
