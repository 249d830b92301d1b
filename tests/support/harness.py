"""The base composition on a scripted model, for tests that run turns. Import the fixtures into a conftest."""

from contextlib import asynccontextmanager

import anyio
import pytest

from dsh_agent.harness import Harness
from dsh_agent.seam import RUNNERS
from dsh_core import plugin
from dsh_llm.seam import TextDelta
from dsh_tools.seam import add_tool
from tests.support.model_server import ModelServer


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty working folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
async def harness(model, work):
    async with Harness.open("base", model.rows()) as opened:
        yield opened


async def configure(harness, id, **config):
    async with harness.tree.edit() as edit:
        edit.update(id, config=config)


async def disable(harness, *ids):
    async with harness.tree.edit() as edit:
        for id in ids:
            edit.update(id, disabled=True)


async def offer(harness, function, **options):
    """Mount *function* as a tool, in a row of its name."""
    async with harness.tree.edit() as edit:
        edit.add(function.__name__, plugin(lambda ctx: add_tool(ctx, function, **options) and None))


def logged(agent, type):
    return [event.data for event in agent.session.events if event.type == type]


class Running:
    def __init__(self):
        self.result = None
        self.speaking = anyio.Event()


@asynccontextmanager
async def running(agent, prompt):
    """Run a turn beside the block, and wait for it on leaving. `speaking` is set at its first text."""
    turn = Running()

    async def run():
        turn.result = await agent.run(prompt, lambda event: isinstance(event, TextDelta) and turn.speaking.set())

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        yield turn


def runners(harness):
    with harness.tree.lease() as gen:
        return gen[RUNNERS]


async def listen(harness, event, listener):
    """Mount *listener* in a row of its own."""
    async with harness.tree.edit() as edit:
        edit.add(f"on-{event}".replace("/", "-"), plugin(lambda ctx: ctx.on(event, listener) and None))


async def until(agent, type, count=1):
    """Wait until *agent* has logged *count* events of *type*."""
    enough = anyio.Event()
    stop = agent.session.subscribe(lambda event: enough.set() if len(logged(agent, type)) >= count else None)
    if len(logged(agent, type)) < count:
        with anyio.fail_after(120):
            await enough.wait()
    stop()
