"""`dsh check`: plan a composition, then ask its plugins what they find wrong with it.

What a row offers is known only once its body has run. So the rows that are known to do nothing but register are
started for a moment, and with `--start` all are.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatchcase
from typing import Any

import anyio

from .._composition import Layer, remembered
from .._live.advice import findings
from .._live.inspection import RowInfo
from .._model.errors import CompositionError, Problem
from .._model.keys import MAIN
from .._model.report import Report
from .._plan.graph import Graph
from .._tree import Tree
from ._arguments import Launch
from ._brand import say
from ._planned import Planned, plan
from ._product import product


def check(launch: Launch) -> int:
    if launch.start:
        rows, found, warnings = anyio.run(_rehearse, launch.layers)
        for warning in warnings:
            say(f"warning: {warning}")
    else:
        planned = plan(launch)
        planned.raise_problems()
        rows, found = planned.rows, _check_harmless_rows(launch, planned)
    if found:
        raise CompositionError(map(Problem, found))
    disabled = sum(row.state == "disabled" for row in rows)
    enabled = sum(row.state in ("enabled", "active") for row in rows)
    print(f"{launch.title}: no errors; {enabled} enabled, {disabled} disabled")
    return 0


def _check_harmless_rows(launch: Launch, planned: Planned) -> list[str]:
    """The findings that are sure. One that a row which was not started might answer is printed as a warning."""
    started, unknown = _sort(planned.graph)
    if not started:
        return []
    others = [id for id, node in planned.graph.nodes.items() if node.plugin and id not in started]
    off = [{"id": id, "disabled": True} for id in others]
    remembered.update(planned.composition.texts)  # a layer may be a pipe, which cannot be read again
    try:
        _, found, _ = anyio.run(_rehearse, [*launch.layers, off])
    except CompositionError as error:
        found = list(map(str, error.problems))
    finally:
        remembered.clear()
    if not (found and unknown):
        return found
    for finding in found:
        say(f"warning: {finding}")
    say(f"not started, and may offer what is missing: {', '.join(unknown)}. To be sure, add --start.")
    return []


def _sort(graph: Graph[Any]) -> tuple[set[str], list[str]]:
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


async def _rehearse(layers: Sequence[Layer]) -> tuple[list[RowInfo], list[str], list[str]]:
    """Start and stop a tree, without running its app. Returns its rows, its findings and its other warnings."""
    reports: list[Report] = []
    with redirect_stdout(sys.stderr):
        async with Tree.open(*layers, report=reports.append) as tree:
            with tree.lease() as gen:
                rows, found = tree.rows(), list(findings(tree._graph, gen))
    return rows, found, [report.message for report in reports if report.message and report.message not in found]
