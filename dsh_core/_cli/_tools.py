"""The launcher's own commands, which run no app."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from .._composition import compose
from .._live.inspection import RowInfo
from .._model.brand import say
from .._model.errors import CompositionError, Problem
from . import _catalog, _draw
from ._arguments import Launch
from ._planned import Planned, plan


def check(launch: Launch) -> int:
    from ._check import check

    return check(launch)


def freeze(launch: Launch) -> int:
    from ._freeze import freeze

    return freeze(launch)


def tree(launch: Launch) -> int:
    planned = plan(launch)
    if launch.mermaid:
        print(_draw.mermaid(planned.rows))
    else:
        rows, problems = _with_contributions(launch, planned)
        print(_draw.as_json(rows) if launch.json else _draw.text(rows))
        planned.problems.extend(problems)
    planned.raise_problems()
    return 0


def _with_contributions(launch: Launch, planned: Planned) -> tuple[list[RowInfo], Sequence[Problem]]:
    """The planned rows, and with `--start` what kept them from starting."""
    from ._rehearsal import harmless_rows, rehearse_only

    ids = set(planned.graph.nodes) if launch.start else harmless_rows(planned.graph)[0]
    if planned.problems or not ids:
        return planned.rows, ()
    try:
        offered = {row.id: row.contributions for row in rehearse_only(ids, launch.layers, planned).rows}
    except CompositionError as error:
        if launch.start:
            return planned.rows, error.problems
        say(f"warning: contributions are not shown, since a row did not start:\n{error}")
        return planned.rows, ()
    return [replace(row, contributions=offered.get(row.id, {})) for row in planned.rows], ()


def dump_config(launch: Launch) -> int:
    planned = plan(launch)
    print(_draw.dump(planned.rows))
    planned.raise_problems()
    return 0


def plugins(launch: Launch) -> int:
    found = [_catalog.summary(name, loaded) for name, loaded in _catalog.load(launch.names).items()]
    if launch.json:
        print(json.dumps({"version": 1, "plugins": found}, indent=2))
    else:
        print(_catalog.text(found, detail=bool(launch.names)))
    return 0


def schema(launch: Launch) -> int:
    composition = compose(launch.layers)
    if composition.problems and launch.profile:
        raise CompositionError(composition.problems)
    print(json.dumps(_catalog.schema(composition.rows), indent=2))
    return 0


def new_plugin(launch: Launch) -> int:
    from ._scaffold import new_plugin

    return new_plugin(launch.name, launch.kind, Path.cwd())


TOOLS: dict[str, Callable[[Launch], int]] = {
    "check": check,
    "tree": tree,
    "freeze": freeze,
    "dump-config": dump_config,
    "plugins": plugins,
    "schema": schema,
    "new-plugin": new_plugin,
}
