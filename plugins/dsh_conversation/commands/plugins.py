"""Commands about the running plugins."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from dsh_core import BEFORE_RELOAD, CompositionError, Generation, Tree
from dsh_sandbox.seam import APPROVE_RELOAD

from ..seam import Chat, Command


async def _tree(tree: Tree, chat: Chat, gen: Generation, argument: str) -> None:
    depths: dict[str | None, int] = {None: -1}
    rows = []
    for row in tree.rows():
        depths[row.id] = depths.get(row.parent, -1) + 1
        since = f"since gen {row.generation}" if row.generation else ""
        rows.append(("  " * depths[row.id] + row.id, row.state, since, ", ".join(row.provides)))
    rows += [(row.id, row.state, f"since gen {row.generation}", ", ".join(row.holders)) for row in tree.draining()]
    chat.table(rows)


async def _reload(tree: Tree, chat: Chat, gen: Generation, argument: str) -> None:
    if reason := await gen.serial(BEFORE_RELOAD):
        chat.show(str(reason))
        if await chat.choose("Accept that, and reload?", ["No", "Yes"]) != 1:
            return
        gen.emit(APPROVE_RELOAD)
    with suppress(CompositionError):  # the tree reports the outcome, either way
        await tree.reload()


def of(tree: Tree) -> dict[str, Command]:
    return {
        "tree": Command(partial(_tree, tree), "Show the running plugins", anytime=True),
        "reload": Command(partial(_reload, tree), "Reread the composition and changed plugins", anytime=True),
    }
