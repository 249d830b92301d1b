import json
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import count

import pytest

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Tree
from dsh_llm.seam import ToolCall
from dsh_sessions.jsonl import JsonlStore
from dsh_tools.seam import PIPELINE, Caller
from tests.support.parts import ROOT

BASE = ROOT / "compositions" / "base"


class Bench:
    """The shipped tool and guard rows, and one agent that calls them."""

    def __init__(self, tree, caller):
        self.tree, self.caller, self.cwd = tree, caller, caller.cwd
        self._ids = count()

    async def __call__(self, tool, raw=None, /, **arguments):
        call = ToolCall(f"c{next(self._ids)}", tool, json.dumps(arguments) if raw is None else raw)
        with self.tree.lease() as gen:
            return await gen[PIPELINE].execute(gen, call, self.caller)

    async def ok(self, tool, /, **arguments):
        result = await self(tool, **arguments)
        assert not result.is_error, result.text
        return result.text

    async def error(self, tool, raw=None, /, **arguments):
        result = await self(tool, raw, **arguments)
        assert result.is_error and result.text.startswith("Error: "), result.text
        return result.text

    def become(self, **changes):
        self.caller = replace(self.caller, **changes)

    async def add(self, id, plugin, config=None):
        async with self.tree.edit() as edit:
            edit.add(id, plugin, config=config)

    async def update(self, id, **fields):
        async with self.tree.edit() as edit:
            edit.update(id, **fields)
        await self.tree.drained()

    async def step(self):
        """The tools that the next model request would carry."""
        with self.tree.lease() as gen:
            await gen.serial(BEFORE_STEP, gen, self.caller)
        return self.tools

    @property
    def tools(self):
        with self.tree.lease() as gen:
            return gen[PIPELINE].available(gen, self.caller)


@pytest.fixture
async def bench(tmp_path):
    (cwd := tmp_path / "work").mkdir()
    session = await JsonlStore(tmp_path / "sessions").open("s", cwd)
    async with Tree.open(BASE / "guards.yml", BASE / "tools.yml") as tree, AsyncExitStack() as resources:
        resources.callback(session.close)
        yield Bench(tree, Caller(session, cwd, resources=resources))


class Person:
    def __init__(self):
        self.answer, self.replies, self.asked = "once", None, []

    async def approve(self, request):
        self.asked.append(request)
        return self.answer

    async def ask(self, questions):
        self.asked += questions
        return self.replies


@pytest.fixture
def person(bench):
    bench.become(answerer=Person())
    return bench.caller.answerer
