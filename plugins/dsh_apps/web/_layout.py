"""Where the dependency graph's rows and edges go. Each row is in a column to the left of those that it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from graphlib import TopologicalSorter
from importlib.util import find_spec
from itertools import count
from typing import Any

from dsh_core import RowInfo

from ._hub import Frame

Edge = tuple[str, str]
Part = tuple[dict[Any, tuple[float, float]], list[tuple[Any, Any]]]
"""Each vertex's offset and layer, and the links between vertices."""
_ROW_PITCH = 36
_EDGE_PITCH = 10
"""What an edge takes up in a column that it only passes through."""


def figures(rows: Sequence[RowInfo]) -> list[Frame]:
    """One for each connected part, largest first. The page knows how wide a label is, and so places the columns."""
    provides = {row.id: row.provides for row in rows}
    injected = {row.id: {need.removesuffix("?") for need in row.inject} for row in rows}
    edges = [(row.id, provider) for row in rows for provider in row.providers if provider != row.id]
    edges.sort(key=lambda edge: injected[edge[0]].isdisjoint(provides[edge[1]]))  # so that a `uses` closes any cycle
    return _figures(tuple(edges))


@lru_cache(1)
def _figures(edges: tuple[Edge, ...]) -> list[Frame]:
    if not edges:
        return []
    ids = list(dict.fromkeys(id for edge in edges for id in edge))
    numbers = {id: number for number, id in enumerate(ids)}  # since the order of a set of strings differs by process
    pairs = [(numbers[row], numbers[provider]) for row, provider in edges]
    parts = (_by_the_library if find_spec("fast_sugiyama") else _in_plain_columns)(_without_cycles(pairs))
    drawn: list[Frame] = []
    for positions, links in parts:
        places, routes = _places(positions), _routes(links, len(ids))
        nodes = {ids[number]: places[number] for number in sorted(places) if number < len(ids)}
        lines = [
            {"from": ids[start], "to": ids[end], "through": [places[point] for point in routes.get((start, end), ())]}
            for start, end in pairs
            if start in places
        ]
        drawn.append({"nodes": nodes, "edges": lines})
    return sorted(drawn, key=lambda figure: (-len(figure["nodes"]), min(figure["nodes"])))


def _by_the_library(pairs: list[tuple[int, int]]) -> list[Part]:
    from fast_sugiyama import from_edges

    parts = from_edges(pairs, vertex_spacing=_ROW_PITCH, dummy_vertices=True, dummy_size=_EDGE_PITCH / _ROW_PITCH)
    return [(dict(positions), list(links or ())) for positions, _, _, links in parts]


def _in_plain_columns(pairs: list[tuple[int, int]]) -> list[Part]:
    """Without the extra `graph`, edges go straight, and nothing keeps them from crossing."""
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for row, provider in pairs:
        sorter.add(row, provider)
    sorter.prepare()
    positions: dict[int, tuple[float, float]] = {}
    for layer in count():
        if not (rows := sorter.get_ready()):
            break
        positions |= {row: (place * _ROW_PITCH, layer) for place, row in enumerate(rows)}
        sorter.done(*rows)
    return [(positions, [])]


def _without_cycles(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Less each edge that closes a cycle, which is drawn all the same. The library would turn others round."""
    onward: dict[int, set[int]] = defaultdict(set)
    for start, end in pairs:
        reached = frontier = {end}
        while frontier := {further for number in frontier for further in onward[number]} - reached:
            reached = reached | frontier
        if start not in reached:
            onward[start].add(end)
    return [(start, end) for start, end in pairs if end in onward[start]]


def _places(positions: dict[Any, tuple[float, float]]) -> dict[int, tuple[int, int]]:
    """Each vertex's column and height. The library stacks its layers from the bottom up."""
    layers = sorted({layer for _, layer in positions.values()}, reverse=True)
    top = min(offset for offset, _ in positions.values())
    return {number: (layers.index(layer), round(offset - top)) for number, (offset, layer) in positions.items()}


def _routes(links: Sequence[tuple[Any, Any]], rows: int) -> dict[tuple[int, int], list[int]]:
    """The points that each edge goes through, which are numbered from *rows* on."""
    onward = {start: end for start, end in links if start >= rows}
    routes = {}
    for start, end in links:
        if start < rows:
            points = []
            while end in onward:
                points.append(end)
                end = onward[end]
            routes[start, end] = points
    return routes
