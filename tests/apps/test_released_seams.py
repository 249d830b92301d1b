"""A pool, a loop and a store that have only the members of the first release serve every front end."""

import pytest

from tests.apps.test_every_front_end import chat, front_end, model, work

__all__ = ["chat", "front_end", "model", "work"]

PLUGIN = """\
from contextlib import asynccontextmanager

from dsh_agent.seam import AGENTS, LOOP
from dsh_core import plugin
from dsh_llm.seam import Message, Text, TextDelta
from dsh_sessions.seam import SESSIONS

def only(inner, names, **own):
    def member(name):
        return property(lambda self: getattr(inner, name), lambda self, value: setattr(inner, name, value))
    return type("Released", (), {name: member(name) for name in names.split()} | own)()

class Echo:
    async def step(self, turn):
        heard = [message.text for _, message in turn.agent.session.history if message.role == "user"]
        turn.step, turn.text = 1, f"Heard {'+'.join(heard)}."
        turn.emit(TextDelta(0, turn.text))
        turn.log("assistant/message", message=Message("assistant", (Text(turn.text),)).to_json())
        return "completed"

    async def context(self, turn):
        return {"history": 1, "window": 100}

@plugin(provides=["originals"], inject=[AGENTS, SESSIONS])
def originals(ctx):
    ctx.provide("originals", (ctx[AGENTS], ctx[SESSIONS]))

@plugin(provides=[AGENTS, LOOP, SESSIONS], inject=["originals"])
def released(ctx):
    agents, store = ctx["originals"]

    @asynccontextmanager
    async def open_agent(self, id=None, options=None, *, create=True):
        async with agents.open(id, options, create=create) as agent:
            yield only(agent, "id session busy options run steer cancel subscribe compact context")

    async def open_log(self, id, cwd, *, create=True, parent=None):
        log = await store.open(id, cwd, create=create, parent=parent)
        return only(log, "info events history warnings append draft last rewind subscribe close")

    ctx.provide(AGENTS, only(agents, "release", open=open_agent))
    ctx.provide(SESSIONS, only(store, "find read list fork add", open=open_log))
    ctx.provide(LOOP, Echo())
"""


@pytest.fixture
def more_rows(tmp_path):
    (tmp_path / "released.py").write_text(PLUGIN)
    return [
        {"id": "agent-loop", "disabled": True},
        {"id": "agent-pool", "isolate": {"agents": "own", "runners": "own"}},
        {"id": "session-persistence-jsonl", "isolate": {"sessions": "own"}},
        {
            "id": "originals",
            "name": f"{tmp_path}/released.py:originals",
            "isolate": {"agents": "own", "sessions": "own"},
        },
        {"id": "released", "name": f"{tmp_path}/released.py:released"},
    ]


async def test_turns_and_commands(front_end):
    async with front_end() as user:
        assert "Heard one." in await user.say("one")
        await user.say("/rewind 1")
        assert "Heard two." in await user.say("two")
