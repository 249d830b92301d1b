"""Warnings about a composition that has been accepted: restrictions that a layer dropped, and plugins' findings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, get_args

from .._model.checks import CHECKS, Restriction
from .._model.errors import describe
from .._model.masking import mask
from .._model.plugin import config_keys
from .._model.row import Dropping
from .._plan.graph import Graph
from .generation import Generation


def dropped_restrictions(graph: Graph[Any]) -> Iterator[str]:
    for node in graph.nodes.values():
        for path, mark in node.row.marks.items():
            if not (isinstance(mark, Dropping) and path[0] == "config" and node.plugin):
                continue
            if str(path[-1]) in config_keys(
                node.plugin.config, lambda field: _is_marked(*field.metadata, field.annotation)
            ):
                key = ".".join(map(str, path))
                for dropper in dict.fromkeys(loss.by for loss in mark.losses):
                    lost = ", ".join(f"{loss.entry!r} ({loss.at})" for loss in mark.losses if loss.by == dropper)
                    yield (
                        f"{dropper}: {node.row.id!r}: {key} drops {lost}. "
                        "Write !append before the list to add to it, or !replace if you mean this."
                    )


def _is_marked(*parts: Any) -> bool:
    return any(isinstance(part, Restriction) or _is_marked(*get_args(part)) for part in parts)


def findings(graph: Graph[Any], gen: Generation) -> Iterator[str]:
    for id, check in gen.contributions(CHECKS).items():
        node = graph.nodes.get(id)
        try:
            found = [(finding.path, finding.message) for finding in check(gen)]
        except (Exception, SystemExit) as error:
            found = [((), f"its check failed: {describe(error)}")]
        for path, message in found:
            where = node.row.where("config", *path) if node else ""
            yield mask(": ".join(filter(None, (where, repr(id), message))))


class Adviser:
    """Says each thing once, for as long as it stays true."""

    def __init__(self, graph: Graph[Any], lease: Callable[[], Generation]) -> None:
        self._graph = graph
        self._lease = lease
        self._said: list[str] = []

    def news(self) -> list[str]:
        with self._lease() as gen:
            said, self._said = self._said, [*dropped_restrictions(self._graph), *findings(self._graph, gen)]
        return [warning for warning in self._said if warning not in said]
