"""An app prints its own help, so it has to start. It does so without the services that cannot, such as a database."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AsyncExitStack
from itertools import takewhile
from typing import Any, NoReturn

from .._composition import Layer
from .._model.errors import CompositionError
from .._model.keys import MAIN
from .._model.plugin import Plugin, plugin
from .._tree import Context, Tree
from ._arguments import Launch


async def open_tree(stack: AsyncExitStack, launch: Launch, **options: Any) -> Tree:
    """The tree of *launch*, until *stack* closes. For `--help`, a provider that fails to start gets a stand-in."""
    layers, first = launch.layers, None
    while True:
        try:
            return await stack.enter_async_context(Tree.open(*layers, **options))
        except CompositionError as error:
            if not (_asks_for_help(launch.arguments) and (layer := _stand_ins(launch, error))):
                raise first or error  # noqa: B904 - each keeps its own cause
            layers, first = [*layers, layer], first or error


def _asks_for_help(arguments: Sequence[str]) -> bool:
    return any(word in ("-h", "--help") for word in takewhile(lambda word: word != "--", arguments))


def _stand_ins(launch: Launch, error: CompositionError) -> Layer:
    """Nothing, unless each row at fault is there to provide services."""
    from ._planned import plan

    if any(problem.stage != "start" for problem in error.problems):
        return []
    nodes, rows = plan(launch).graph.nodes, list[dict[str, Any]]()
    for id in {problem.row or "" for problem in error.problems}:
        failed = nodes[id].plugin if id in nodes else None
        if not failed or not failed.provides or MAIN in failed.provides:
            return []
        rows += [{"id": id, "disabled": True}, {"id": f"{id}-stand-in", "name": _providing(failed.provides, error)}]
    return rows


def _providing(keys: Sequence[str], error: CompositionError) -> Plugin:
    class Missing:
        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(name) if name.startswith("_") else error

    def stand_in(ctx: Context) -> None:
        for key in keys:
            ctx.provide(key, Missing())

    return plugin(provides=keys)(stand_in)
