"""Short ways to say things that the kernel's tests say often."""

from contextlib import asynccontextmanager

import anyio
import pytest
from pydantic import BaseModel

from dsh_core import CompositionError, Tree, plugin


class Value(BaseModel):
    value: object = None


@asynccontextmanager
async def tree_of(options=None, /, **rows):
    """A tree with one row for each keyword. Its reports are in `tree.history`."""
    async with Tree.open(**{"report": lambda report: None, **(options or {})}) as tree:
        await add(tree, **rows)
        yield tree


async def add(tree, **rows):
    async with tree.edit() as edit:
        for id, mounted in rows.items():
            edit.add(id, mounted)


async def change(tree, verb, *args, **fields):
    """One edit, and the disposals that it leads to."""
    async with tree.edit() as edit:
        getattr(edit, verb)(*args, **fields)
    await anyio.wait_all_tasks_blocked()


async def refused(action):
    with pytest.raises(CompositionError) as caught:
        await action
    return caught.value


def look(tree, key):
    with tree.lease() as gen:
        return gen.get(key)


def states(tree):
    return {row.id: row.state for row in tree.rows()}


def faults(tree):
    return [report.message for report in tree.history if report.kind == "fault"]


def recorder(log, name, *, provides=(), inject=(), uses=()):
    """A plugin that logs `+name` and `-name`, and provides its config's value under each name."""

    @plugin(name=name, provides=provides, inject=inject, uses=uses, config=Value)
    def body(ctx, config):
        log.append(f"+{name}")
        ctx.effect(lambda: log.append(f"-{name}"))
        for key in provides:
            ctx.provide(key, config.value or name)

    return body


def capture(contexts, **declared):
    """A plugin that only hands its context out."""
    return plugin(name="capture", **declared)(lambda ctx: contexts.append(ctx))
