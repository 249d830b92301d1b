"""Workers as processes: they start late, reload, drain, and report to a collector."""

import signal

import anyio
import pytest

from dsh_agent.harness import Harness, Options
from dsh_sessions.seam import SessionError
from tests.agent.test_otel import collector
from tests.support import waiting
from tests.support.harness import logged, running, until
from tests.support.model_server import Gate, Say, call

__all__ = ["collector"]

WORD = """\
from dsh_core import plugin
from dsh_tools.seam import add_tool

@plugin
def word(ctx):
    add_tool(ctx, lambda: {word!r}, name="word")
"""


async def test_a_turn_waits_for_a_worker_takes_a_reload_and_moves_at_sigterm(new_fleet, model, work, id, caplog):
    (plugin := work.parent / "word.py").write_text(WORD.format(word="plum"))
    fleet = new_fleet({"id": "word", "name": f"{plugin}:word"})
    reloading, draining = Gate(), Gate()
    model.will(call("word"), Say(reloading, call("word")), Say(draining, call("word")), "Done.")
    async with Harness.open("bare", "fleet") as client, client.agent(id) as agent, running(agent, "Go") as turn:
        await waiting.until(lambda: "No worker serves the queue" in caplog.text)
        first = fleet.start("--watch")

        await reloading.arrival()
        plugin.write_text(WORD.format(word="quince"))
        await waiting.until(lambda: "generation 2" in first.said)
        reloading.open()

        await draining.arrival()
        first.process.send_signal(signal.SIGTERM)
        second = fleet.start()
        await waiting.until(lambda: "is draining" in first.said)
        draining.open()
        await until(agent, "turn/end")
    assert await anyio.to_thread.run_sync(first.process.wait) == 0
    assert turn.result.text == "Done." and model.requests[-1].results == ["plum", "quince", "quince"]
    steps = logged(agent, "step/start")
    assert [first.ran(step) for step in steps] == [True, True, True, False] and second.ran(steps[3])
    assert steps[0]["composition"] != steps[2]["composition"] == steps[3]["composition"]


async def test_a_change_that_needs_a_new_process_fails_no_turn(new_fleet, model, work, id):
    (package := work.parent / "kit").mkdir()
    (package / "__init__.py").touch()
    (seam := package / "seam.py").write_text("WORD = 'plum'")
    (package / "word.py").write_text("from .seam import WORD\n" + WORD.replace("{word!r}", "WORD"))
    fleet = new_fleet({"id": "word", "name": "kit.word:word"})
    worker, changing = fleet.start("--watch", PYTHONPATH=str(work.parent)), Gate()
    model.will(Say(changing, call("word")), call("word"), "Done.")
    async with Harness.open("bare", "fleet") as client, client.agent(id) as agent, running(agent, "Go") as turn:
        await changing.arrival()
        seam.write_text("WORD = 'quince'")
        await waiting.until(lambda: "is draining" in worker.said)
        changing.open()
        await until(agent, "turn/end")
    assert turn.result.text == "Done." and model.requests[-1].results == ["plum", "quince"]
    before, after, _ = logged(agent, "step/start")
    assert before["worker"] != after["worker"] and before["composition"] != after["composition"]
    worker.process.terminate()
    assert await anyio.to_thread.run_sync(worker.process.wait) == 0 and "Traceback" not in worker.said


async def test_roots_bind_a_turn_that_was_queued_outside_the_fleet(new_fleet, model, work, id):
    fleet = new_fleet({"id": "fleet-worker", "config": {"roots": [str(work / "inner")]}})
    worker = fleet.start()
    model.will(call("write", file_path="outside", content="x"), "Refused.")
    async with Harness.open("bare", "postgres", model.rows()) as local, local.agent(id) as agent:
        await agent.submit("Go")
    async with Harness.open("bare", "fleet") as client:
        await client.resume(id)
    assert f"only in {work}/inner" in model.requests[-1].results[0] and not (work / "outside").exists()
    assert f"up to workspace-write access in {work}/inner" in worker.said


async def test_one_trace_the_roots_and_a_step_that_outlasts_the_drain(new_fleet, model, work, id, collector):
    limits = {"id": "fleet-worker", "config": {"roots": [str(work)], "drainTimeoutMs": 0}}
    fleet = new_fleet(collector.row(serviceName="worker"), limits)
    worker = fleet.start()
    model.will("Traced.", Say("Stuck", Gate()))
    detach = {"id": "fleet-agents", "config": {"detach": True}}
    async with Harness.open("bare", "fleet", [collector.row(serviceName="client"), detach]) as client:
        with pytest.raises(SessionError, match=f"only in {work}"):
            await client.run("Go", f"{id}-outside", Options(work, folders=["/"]))
        await client.run("Go", id)
        async with client.agent(id) as agent:
            await agent.submit("More")
            await until(agent, "step/start", 2)
            worker.process.terminate()
            assert await anyio.to_thread.run_sync(worker.process.wait) == 0
        async with client.agent(id) as agent:
            assert agent.state.turn.number == 2  # it is left for the next worker, and not ended

    asking = collector.spans("chat")[0]
    line = [asking, asking.parent, asking.parent.parent]
    assert [span.resource["service.name"] for span in line] == ["worker", "worker", "client"]
