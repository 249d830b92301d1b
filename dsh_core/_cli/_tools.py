"""The commands that read a composition and start nothing."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._code import Code
from .._composition import compose
from .._live import inspection
from .._live.inspection import RowInfo
from .._model.errors import CompositionError
from .._plan.graph import Graph
from .._plan.plan import Plan
from . import _catalog, _draw
from ._arguments import Launch


@contextmanager
def _planned(launch: Launch) -> Iterator[list[RowInfo]]:
    """The rows as a start would plan them. Whatever is wrong with them is raised once the block has shown them."""
    composition = compose(launch.layers)
    for warning in composition.warnings:
        print(f"dsh: warning: {warning}", file=sys.stderr)
    if composition.problems and not composition.rows:
        raise CompositionError(composition.problems)
    graph, problems = Graph[Any](), tuple(composition.problems)
    with closing(Code(False)) as code, redirect_stdout(sys.stderr):  # a plugin may print as it is imported
        try:
            Plan(graph, code.resolve).make({row.id: row for row in composition.rows})
        except CompositionError as error:
            problems += error.problems
        graph.commit()
        rows = [replace(row, state="enabled") if row.state == "pending" else row for row in inspection.rows(graph)]
    yield rows
    if problems:
        raise CompositionError(problems)


def check(launch: Launch) -> int:
    with _planned(launch) as rows:
        states = [row.state for row in rows]
    print(f"{launch.layers[0]}: no errors; {states.count('enabled')} enabled, {states.count('disabled')} disabled")
    return 0


def tree(launch: Launch) -> int:
    with _planned(launch) as rows:
        print(_draw.as_json(rows) if launch.json else _draw.mermaid(rows) if launch.mermaid else _draw.text(rows))
    return 0


def dump_config(launch: Launch) -> int:
    with _planned(launch) as rows:
        print(_draw.dump(rows))
    return 0


def plugins(launch: Launch) -> int:
    found = [_catalog.summary(name, loaded) for name, loaded in _catalog.load(launch.names).items()]
    text = _catalog.text(found, bool(launch.names))
    print(json.dumps({"version": 1, "plugins": found}, indent=2) if launch.json else text)
    return 0


def schema(launch: Launch) -> int:
    composition = compose(launch.layers)
    if composition.problems and launch.profile:
        raise CompositionError(composition.problems)
    print(json.dumps(_catalog.schema(composition.rows), indent=2))
    return 0


def new_plugin(launch: Launch) -> int:
    from ._scaffold import new_plugin

    return new_plugin(launch.name, Path.cwd())


TOOLS: dict[str, Callable[[Launch], int]] = {
    "check": check,
    "tree": tree,
    "dump-config": dump_config,
    "plugins": plugins,
    "schema": schema,
    "new-plugin": new_plugin,
}
