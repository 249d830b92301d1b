"""A composition as a start would plan it: its plugins are imported, and no body runs."""

from __future__ import annotations

import sys
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

from .._code import Code
from .._composition import Composition, compose
from .._live import inspection
from .._live.advice import dropped_restrictions
from .._live.inspection import RowInfo
from .._model.brand import say
from .._model.errors import CompositionError, Problem
from .._plan.graph import Graph
from .._plan.plan import Plan
from ._arguments import Launch


@dataclass(frozen=True, slots=True)
class Planned:
    composition: Composition
    graph: Graph[Any]
    rows: list[RowInfo]
    problems: list[Problem]

    def raise_problems(self) -> None:
        if self.problems:
            raise CompositionError(self.problems)


def plan(launch: Launch) -> Planned:
    """Prints the warnings. It raises only for problems that leave no rows to show."""
    composition = compose(launch.layers)
    for warning in composition.warnings:
        say(f"warning: {warning}")
    if composition.problems and not composition.rows:
        raise CompositionError(composition.problems)
    graph, problems = Graph[Any](), list(composition.problems)
    with closing(Code(False)) as code, redirect_stdout(sys.stderr):  # a plugin may print as it is imported
        try:
            Plan(graph, code.resolve).make({row.id: row for row in composition.rows})
        except CompositionError as error:
            problems += error.problems
        graph.commit()
        rows = [replace(row, state="enabled") if row.state == "pending" else row for row in inspection.rows(graph)]
        for warning in dropped_restrictions(graph):
            say(f"warning: {warning}")
    return Planned(composition, graph, rows, problems)
