"""Commands about the running plugins."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import cast

from dsh_core import BEFORE_RELOAD, CompositionError, Generation, Tree
from dsh_sandbox.seam import ACCEPT_CHANGES, HELD_CHANGES, HeldChange

from ..seam import Chat, Command, Conversation, Diff


async def _tree(tree: Tree, chat: Chat, gen: Generation, argument: str) -> None:
    depths: dict[str | None, int] = {None: -1}
    rows = []
    for row in tree.rows():
        depths[row.id] = depths.get(row.parent, -1) + 1
        since = f"since gen {row.generation}" if row.generation else ""
        state = "degraded" if row.state == "active" and row.causes else row.state
        why = [str(cause).partition("\n")[0] for cause in row.causes if state != "disabled"]
        rows.append(("  " * depths[row.id] + row.id, state, since, ", ".join(why or row.provides)))
    rows += [(row.id, row.state, f"since gen {row.generation}", ", ".join(row.holders)) for row in tree.draining()]
    chat.table(rows)


async def _reload(tree: Tree, chat: Chat, gen: Generation, argument: str) -> None:
    if reason := await gen.serial(BEFORE_RELOAD):
        changes: Sequence[HeldChange] = await gen.serial(HELD_CHANGES) or ()
        chat.show(str(reason))
        for change in changes:
            _show(chat, change)
        if not changes or not all(change.version for change in changes):
            return
        if await chat.choose("Accept that, and reload?", ["No", "Yes"]) != 1:
            return
        gen.emit(ACCEPT_CHANGES, [change.version for change in changes if change.version])
    with suppress(CompositionError):  # the tree reports the outcome, either way
        await tree.reload()


def _show(chat: Chat, change: HeldChange) -> None:
    if not change.version:
        chat.show(f"{change.path} cannot be shown here.")
    elif change.diff:
        cast(Conversation, chat).notify(Diff(change.diff))
    if change.masked:
        chat.show(f"*** stands for a secret in {change.path}.")


def of(tree: Tree) -> dict[str, Command]:
    return {
        "tree": Command(partial(_tree, tree), "Show the running plugins", anytime=True),
        "reload": Command(partial(_reload, tree), "Reread the composition and changed plugins", anytime=True),
    }
