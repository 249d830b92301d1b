"""Starting rows for a moment, since what a row offers is known only once its body has run."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import anyio

from .._composition import Layer, remembered
from .._live.advice import findings
from .._live.inspection import RowInfo
from .._model.keys import MAIN
from .._model.report import Report
from .._plan.graph import Graph
from .._tree import Tree
from ._planned import Planned
from ._product import product


class Rehearsal(NamedTuple):
    rows: list[RowInfo]
    findings: list[str]
    warnings: list[str]


def rehearse(layers: Sequence[Layer]) -> Rehearsal:
    """Start and stop a tree, without running its app."""
    return anyio.run(_start_and_stop, layers)


def rehearse_only(ids: set[str], layers: Sequence[Layer], planned: Planned) -> Rehearsal:
    others = [id for id, node in planned.graph.nodes.items() if node.plugin and id not in ids]
    remembered.update(planned.composition.texts)  # a layer may be a pipe, which cannot be read again
    try:
        return rehearse([*layers, [{"id": id, "disabled": True} for id in others]])
    finally:
        remembered.clear()


def harmless_rows(graph: Graph[Any]) -> tuple[set[str], list[str]]:
    """The rows that can be started without harm, and those of the others that a check may depend on."""

    def among(module: str, globs: list[str]) -> bool:
        return any(fnmatchcase(module, glob) for glob in globs)

    modules = {
        id: node.plugin.body.__module__
        for id, node in graph.nodes.items()
        if node.plugin and MAIN not in node.provides
        if not among(node.plugin.body.__module__, product()["checkSkips"])
    }
    started = {id for id, module in modules.items() if among(module, product()["checkStarts"])}

    def is_served(id: str) -> bool:
        needs = graph.nodes[id].needs
        return all(started.intersection(graph.providers.of(need.slot)) for need in needs if need.required)

    while unserved := {id for id in started if not is_served(id)}:
        started -= unserved
    return started, [id for id in modules if id not in started]


async def _start_and_stop(layers: Sequence[Layer]) -> Rehearsal:
    reports: list[Report] = []
    with redirect_stdout(sys.stderr):
        async with Tree.open(*layers, report=reports.append) as tree:
            with tree.lease() as gen:
                rows, found = tree.rows(), list(findings(tree._graph, gen))
    warnings = [report.message for report in reports if report.message and report.message not in found]
    return Rehearsal(rows, found, warnings)
