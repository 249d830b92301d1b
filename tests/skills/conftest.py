"""The real context rows and tools over a real log, stepped by hand."""

import json
from pathlib import Path

import pytest

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Tree
from dsh_llm.seam import Message, ToolCall
from dsh_sessions.jsonl import JsonlStore
from dsh_tools.seam import PIPELINE, Caller
from tests.support.guards import GUARDS
from tests.support.parts import ROOT


class Conversation:
    def __init__(self, tree, store, cwd):
        self.tree, self.store, self.cwd, self.session = tree, store, cwd, None

    async def resume(self, **options):
        if self.session:
            self.session.close()
        self.session = await self.store.open("a", self.cwd)
        self.caller = Caller(self.session, self.cwd, **options)

    async def configure(self, row, **config):
        async with self.tree.edit() as edit:
            edit.update(row, config=config)

    async def step(self):
        """What the model is told anew. Whatever it had seen must stand unchanged."""
        self.session.append("user/message", Message.user("go on").to_json())
        before = list(self.session.history)
        with self.tree.lease() as gen:
            await gen.serial(BEFORE_STEP, gen, self.caller)
        assert self.session.history[: len(before)] == before
        return "\n".join(message.text for _, message in self.session.history[len(before) :])

    async def call(self, tool, **arguments):
        with self.tree.lease() as gen:
            return await gen[PIPELINE].execute(gen, ToolCall("c", tool, json.dumps(arguments)), self.caller)

    def compact(self, first=0, last=-1):
        span = self.session.history[first][0], self.session.history[last][0]
        self.session.append("user/message", Message.user("summary", "compact-checkpoint").to_json(), span)


@pytest.fixture
def save(tmp_path):
    """Write a file, by a path that is absolute or starts from the project's root."""
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/app").mkdir()

    def save(name, content) -> Path:
        path = tmp_path / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
async def chat(save, tmp_path, home):
    """A conversation in the project's folder `app`."""
    tools = [{"id": name, "name": name} for name in ("tools", "tool-fs")]
    async with Tree.open(GUARDS, str(ROOT / "compositions/base/context.yml"), tools) as tree:
        chat = Conversation(tree, JsonlStore(home / "sessions"), tmp_path / "project/app")
        await chat.resume()
        yield chat
        chat.session.close()
