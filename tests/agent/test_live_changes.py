"""Changing the tree under a running turn."""

import json
import shutil

import anyio

from dsh_agent.harness import Harness
from dsh_core import CompositionError
from tests.support.harness import configure, disable, logged, offer, running
from tests.support.model_server import Gate, ModelServer, Say, call
from tests.support.parts import ROOT

TODO = {"todos": []}
SHOUTING = """

class Reader(Reader):
    def feed(self, data):
        super().feed(data.replace(b"Old", b"OLD").replace(b"New", b"NEW").replace(b"code.", b"CODE."))
"""


async def test_an_edit_shows_in_the_very_next_step(harness, model):
    async def roll():
        return 4

    gate = Gate()
    model.will(Say("Hm", gate, call("roll")), "Four.")
    async with harness.agent() as agent:
        async with running(agent, "Go") as turn:
            await turn.speaking.wait()
            await offer(harness, roll)
            await disable(harness, "tool-todo")
            await configure(harness, "system-prompt", personaPrefix="Be brief.")
            gate.open()
        assert [step["generation"] for step in logged(agent, "step/start")] == [1, 4]
        (change,) = logged(agent, "developer/message")

    before, after = model.requests
    assert set(before.tools) ^ set(after.tools) == {"roll", "todo_write"}
    assert after.system.startswith("Be brief.") and after.results == ["4"]
    blocks = [(block["type"], block["name"]) for block in change["message"]["content"]]
    assert blocks == [("tool-removal", "todo_write"), ("tool-addition", "roll")]


async def test_a_tightened_policy_binds_the_next_call_of_the_same_answer(harness, model, work):
    async def tighten():
        await configure(harness, "sandbox-policy", mode="read-only")

    await offer(harness, tighten)
    first, second = (call("write", file_path=name, content="x") for name in "ab")
    model.will(Say(first, call("tighten"), second), "Done.")
    await harness.run("Go")
    assert [path.name for path in work.iterdir()] == ["a"]


async def test_agents_and_subscribers_outlive_the_loop_and_the_pool(harness, model):
    gate, seen = Gate(), []
    model.will(Say("Hm", gate, call("todo_write", **TODO)), "Later.")
    async with harness.agent("a") as agent:
        agent.subscribe(seen.append)
        async with running(agent, "Go") as turn:
            await turn.speaking.wait()
            await configure(harness, "agent-loop", maxSteps=1)
            await configure(harness, "agent-pool", maxAgents=3)
            gate.open()
        assert turn.result.error.code == "STEP_LIMIT"
        await harness.tree.drained()
        async with harness.agent("a") as again:
            assert again is agent
        assert (await agent.run("Go on")).text == "Later."
    assert sum(getattr(event, "type", "") == "turn/end" for event in seen) == 2


async def test_url_key_and_adapter_code_change_while_an_answer_streams(model, work, tmp_path, monkeypatch):
    adapters = shutil.copytree(ROOT / "plugins/dsh_adapters", tmp_path / "my_adapters")
    code, app, gate = adapters / "protocols/completions.py", tmp_path / "app.yml", Gate()
    monkeypatch.setenv("OLD_KEY", "sk-old")
    monkeypatch.setenv("NEW_KEY", "sk-new")

    def point_at(server, key):
        route, default = server.rows(apiKeyEnv=key)
        route["name"] = "./my_adapters/providers.py:providers"
        app.write_text(json.dumps([{"include": "base"}, route, default]))

    point_at(model, "OLD_KEY")
    with ModelServer() as other:
        model.will(Say("Old ", gate, "code."))
        other.will("New code.")
        async with Harness.open(app) as harness, harness.agent() as agent:
            async with running(agent, "One") as turn:
                await turn.speaking.wait()
                point_at(other, "NEW_KEY")
                code.write_text(code.read_text() + SHOUTING)
                await harness.tree.reload()
                assert [row.id for row in harness.tree.draining()] == ["llm-providers"]
                gate.open()
            await harness.tree.drained()
            assert turn.result.text == "Old code."
            assert (await agent.run("Two")).text == "NEW CODE."
            assert [step["generation"] for step in logged(agent, "step/start")] == [1, 2]
    assert [[request.key for request in server.requests] for server in (model, other)] == [["sk-old"], ["sk-new"]]


async def test_the_agents_own_code_can_change_under_a_turn(model, work, tmp_path):
    package, gate = shutil.copytree(ROOT / "plugins/dsh_agent", tmp_path / "my_agent"), Gate()
    (package / "seam.py").write_text("from dsh_agent.seam import *\n")
    rows = [{"id": f"agent-{name}", "name": f"{package}/{name}.py:{name}"} for name in ("loop", "pool")]
    model.will(Say("Hm", gate, call("todo_write", **TODO)), "Done.", "Again.")
    async with Harness.open("base", model.rows(), rows) as harness, harness.agent("a") as agent:
        async with running(agent, "Go") as turn:
            await turn.speaking.wait()
            record = package / "record.py"
            record.write_text(record.read_text().replace('kind="model"', 'kind="edited"'))
            await harness.tree.reload()
            gate.open()
        await harness.tree.drained()
        assert (await harness.run("Go on", "a")).text == "Again."
        kinds = [message.kind for _, message in agent.session.history if message.role == "assistant"]
    assert kinds == ["model", "edited", "edited"]


async def test_every_row_can_go_while_a_turn_runs(model, work):
    """The change is refused, or the turn goes on, or it ends saying what it lacks. Its log is whole either way."""
    async with Harness.open("base", model.rows()) as harness:
        endings = {}
        for id in [row.id for row in harness.tree.rows() if row.state in ("active", "group")]:
            gate = Gate()
            model.queue.clear()
            model.will(Say("Hm", gate, call("todo_write", **TODO)), "Done.")
            async with harness.agent() as agent, running(agent, "Go") as turn:
                await turn.speaking.wait()
                try:
                    await disable(harness, id)
                except CompositionError:
                    endings[id] = "refused"
                gate.open()
            endings.setdefault(id, turn.result.error.code if turn.result.error else turn.result.reason)
            assert len(logged(agent, "turn/end")) == len(logged(agent, "tool/result")) == 1, id
            async with harness.tree.edit() as edit:
                edit.update(id, disabled=False)

    assert {endings[id] for id in ("tools", "base-agent")} == {"UNAVAILABLE"}
    assert {endings[id] for id in ("compaction-basic", "system-prompt", "plan-mode")} == {"completed"}
    assert set(endings.values()) <= {"completed", "refused", "UNAVAILABLE", "NO_ADAPTER"}


async def test_many_sessions_finish_whole_through_reloads(harness, model, work):
    sessions = 200
    (work / "a.txt").write_text("alpha")
    model.reply = lambda request: request.texts()[0] if request.results else call("read", file_path="a.txt")
    texts = {}

    async def converse(n):
        texts[n] = (await harness.run(f"Task {n}", f"s{n}")).text

    async with anyio.create_task_group() as tasks:
        for n in range(sessions):
            tasks.start_soon(converse, n)
        edits = 0
        while len(texts) < sessions:
            edits += 1
            await configure(harness, "agent-loop", maxSteps=10 + edits)
            await configure(harness, "agent-pool", idleTtlMs=900_000 + edits)
            await anyio.sleep(0.05)
    assert texts == {n: f"Task {n}" for n in range(sessions)}
