"""Why a row is not simply running, and the line to open."""

from __future__ import annotations

from collections.abc import Iterator

from .._model.errors import Cause
from .._model.row import Row
from .._plan.graph import Graph, Node
from .instance import Instance


def causes(node: Node[Instance], graph: Graph[Instance]) -> tuple[Cause, ...]:
    if node.instance:
        return node.instance.causes
    if not node.place.enabled:
        return tuple(_switched_off(node, graph)) or (_left_out(node),)
    unmet = [need.name for need in node.needs if need.required and not graph.provider(node, need.slot)]
    where = node.row.where()
    return tuple(Cause(f"It waits for the service {name!r}, which nothing provides.", where) for name in unmet)


def _switched_off(node: Node[Instance], graph: Graph[Instance]) -> Iterator[Cause]:
    """One for each `disabled` around the row, since it runs only when all are gone."""
    for each in _outwards(node, graph):
        if (row := each.row).disabled:
            subject = "It is" if each is node else f"Its group {row.id!r} is"
            mark = row.marks.get(("disabled",))
            yield Cause(f"{subject} disabled{_through_variables(row)}.", str(mark or ""))


def _through_variables(row: Row) -> str:
    names = getattr(row.marks.get(("disabled",)), "variables", ())
    return f", depending on {', '.join(f'${name}' for name in names)}" if names else ""


def _left_out(node: Node[Instance]) -> Cause:
    if node.row.spare:
        return Cause("This command leaves it out: it is another app, or needs a part that is off.", node.row.where())
    return Cause("It is left out, since another row is the app.", node.row.where())


def _outwards(node: Node[Instance] | None, graph: Graph[Instance]) -> Iterator[Node[Instance]]:
    while node:
        yield node
        node = graph.committed(node.row.parent) if node.row.parent else None
