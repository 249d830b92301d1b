"""What works on one machine works from another process."""

import json
import subprocess
from dataclasses import replace

import anyio
import psycopg
import pytest
from pydantic import BaseModel
from temporalio.client import Client

from dsh_agent.harness import LATER, Approver, Harness, Limits, Options, make_tool
from dsh_agent.seam import Progress
from dsh_llm.seam import TextDelta
from dsh_sessions.seam import LogEvent, SessionError, flush
from dsh_tools.seam import Deps
from tests.support import waiting
from tests.support.harness import logged, runners, running, until
from tests.support.model_server import Fail, Gate, Say, call
from tests.support.parts import DSH


def dsh(*words):
    return subprocess.run([DSH, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)


async def workflow_of(fleet, id):
    return (await Client.connect(fleet.env["TEMPORAL_ADDRESS"])).get_workflow_handle(f"dsh/{id}")


def test_a_headless_task_runs_on_the_worker_and_resumes(fleet, model, work, id):
    model.will(call("write", file_path="a.txt", content="plum"), "Written.", "Again.")
    first = dsh("--patch", "fleet", "--session-id", id, "Write it")
    assert (first.returncode, first.stdout) == (0, "Written.\n"), first.stderr
    assert (work / "a.txt").read_text() == "plum" and model.requests[0].key == fleet.key

    assert dsh("--patch", "fleet", "--session-id", id, "More").stdout == "Again.\n"
    assert model.requests[-1].texts("assistant") == ["Written."]


def test_a_turn_outlives_a_killed_command_and_resume_waits_for_it(fleet, model, work, id):
    model.will(Say("Before", gate := Gate(), " and after."))
    with subprocess.Popen([DSH, "--patch", "fleet", "--session-id", id, "Go"], stdin=subprocess.DEVNULL) as first:
        gate.wait()
        first.kill()
    rejoining = [DSH, "--patch", "fleet", "--resume", id, "--json"]
    with subprocess.Popen(rejoining, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as second:
        assert id in second.stdout.readline()
        gate.open()
        assert "Before and after." in second.stdout.read()
    assert second.returncode == 0 and len(model.requests) == 1


async def test_deltas_come_live_and_steering_joins_the_turn(client, fleet, model, id):
    model.will(Say("Half", gate := Gate(), " and half."), "Steered.")
    async with client.agent(id) as agent:
        deltas = []
        agent.subscribe(lambda event: isinstance(event, TextDelta) and deltas.append(event.text))
        async with running(agent, "Go") as turn:
            await turn.speaking.wait()
            assert deltas == ["Half"] and agent.busy
            agent.steer("Turn left")
            await flush(agent.session)
            gate.open()
        assert (turn.result.reason, turn.result.text, turn.result.usage.output) == ("completed", "Steered.", 10)
        assert "".join(deltas) == "Half and half.Steered." and model.requests[-1].texts()[-1] == "Turn left"
        assert len(logged(agent, "turn/end")) == 1
        assert all(fleet.workers[0].ran(step) and step["composition"] for step in logged(agent, "step/start"))


async def test_a_turn_is_cancelled_by_a_call_or_with_its_task(client, model, id):
    model.will(Say("One", Gate()), Say("Two", Gate()), Fail(401, "no entry"))
    async with client.agent(id) as agent:
        async with running(agent, "First") as turn:
            await turn.speaking.wait()
            agent.cancel()
        assert (turn.result.reason, turn.result.text) == ("aborted", "One")

        with anyio.CancelScope() as scope:
            await agent.run("Second", lambda event: isinstance(event, TextDelta) and scope.cancel())
        await until(agent, "turn/end", 2)

        failed = await agent.run("Third")
        assert (failed.error.code, failed.error.status) == ("AUTH", 401)
        assert [end["reason"]["kind"] for end in logged(agent, "turn/end")] == ["aborted", "aborted", "error"]


async def test_an_approval_is_put_to_the_client_and_denied_if_it_has_nobody(client, model, work, id):
    model.will(call("bash", command="touch unasked"), "Denied.", call("bash", command="touch asked"), "Done.")
    asked = []
    await client.run("Try", id)
    await client.run("Again", id, Options(answerer=Approver(lambda request: asked.append(request) or True)))
    assert [path.name for path in work.iterdir()] == ["asked"] and len(asked) == 1


async def test_a_turn_that_waits_holds_no_worker_and_another_client_answers(client, fleet, model, work, id):
    model.will(call("bash", command="touch later"), "Done.")
    result = await client.run("Go", id, Options(answerer=LATER))
    assert result.reason == "waiting"

    workflow = await workflow_of(fleet, id)
    with anyio.fail_after(60):
        while (described := await workflow.describe()).raw_description.pending_activities:
            await anyio.sleep(0.05)
    assert described.status.name == "RUNNING"

    async with Harness.open("bare", "fleet") as other:
        assert (await other.resume(id, {result.questions[0].id: True})).text == "Done."
    assert (work / "later").exists()


async def test_a_new_prompt_passes_over_a_question(client, model, work, id):
    model.will(call("bash", command="touch never"), "Moved on.")
    await client.run("Go", id, Options(answerer=LATER))
    assert (await client.run("Forget it", id)).text == "Moved on." and not (work / "never").exists()


async def test_a_client_leaves_and_another_rejoins(fleet, model, work, id):
    model.will(Say("Before", gate := Gate(), " and after."))
    detach = {"id": "fleet-agents", "config": {"detach": True}}
    async with Harness.open("bare", "fleet", [detach]) as first, first.stream("Go", id) as turn:
        async for event in turn:
            if isinstance(event, TextDelta):
                break
    async with Harness.open("bare", "fleet") as second, runners(second).attach(id) as runner:
        assert runner.busy
        gate.open()
        result = await runner.drive()
    assert (result.reason, result.text, len(model.requests)) == ("completed", "Before and after.", 1)


async def test_a_subagent_is_heard_and_its_question_is_relayed(client, model, work, id):
    task = call("subagent", description="Help", prompt="Make it")
    model.will(task, call("bash", command="touch made"), "Child's report.", "All done.")
    heard = []
    async with client.agent(id, Options(answerer=Approver(lambda request: True))) as agent:
        agent.subscribe_subagents(lambda child, event: isinstance(event, LogEvent) and heard.append(event.type))
        agent.subscribe(lambda event: getattr(event, "type", "") == "subagent/end" and heard.append("back"))
        assert (await agent.run("Delegate")).text == "All done."
    assert (work / "made").exists() and heard[-2:] == ["turn/end", "back"] and "tool/call" in heard


async def test_a_background_subagent_keeps_its_worker_and_wakes_the_session(client, model, id):
    gate = Gate()

    def reply(request):
        if request.texts()[0] == "Look around":
            return Say(gate, "Found it.")
        return "Heard." if "Found it." in request.texts()[-1] else "Started."

    model.will(call("subagent", description="Look", prompt="Look around", run_in_background=True), *[reply] * 3)
    async with client.agent(id) as agent:
        assert (await agent.run("Go")).text == "Started."
        gate.open()
        await until(agent, "turn/end", 2)
        assert agent.session.history[-1][1].text == "Heard."


async def test_a_commands_output_shows_while_it_runs(client, model, work, id):
    model.will(call("bash", command="echo early; until [ -e go ]; do sleep 0.05; done"), "Done.")
    async with client.stream("Go", id) as turn:
        async for event in turn:
            if isinstance(event, Progress) and "early" in event.text:
                (work / "go").touch()
    assert turn.result.text == "Done."


class Invoice(BaseModel):
    total: int


async def test_typed_output_and_the_programs_own_tools_and_check(client, model, id):
    def look_up(item: str, prices: Deps[dict]) -> int:
        """The price."""
        return prices[item]

    def check(invoice):
        if invoice.total != 7:
            raise ValueError("Add it up again.")

    model.will(call("look_up", item="fig"), call("look_up", item="plum"), '{"total": 8}', '{"total": 7}')
    result = await client.run("Total?", id, output=Invoice, tools=[look_up], deps={"plum": 7}, check=check)
    assert result.output == Invoice(total=7)
    last = model.requests[-1]
    assert "KeyError" in last.results[0] and last.results[1] == "7" and "Add it up again." in last.texts()[-1]

    with pytest.raises(TypeError, match="Mount it as a row"):
        await client.run("Total?", id, tools=[make_tool(look_up, subject="item")])


async def test_limits_rewind_options_and_compaction(client, model, id):
    model.will("One.", call("glob", pattern="*"), "Three.", "A summary.")
    async with client.agent(id) as agent:
        await agent.run("First " * 500)
        assert (await client.run("Second", id, limits=Limits(steps=1))).reason == "blocked"
        agent.session.rewind(1)
        agent.options = replace(agent.options, max_tokens=77)
        await agent.run("Third")
        assert "Second" not in model.requests[-1].texts() and 77 in model.requests[-1].body.values()
        assert (await agent.context())["window"] == 128_000
        assert await agent.compact() and logged(agent, "compaction/summary")
        with pytest.raises(SessionError, match="no finished turn 9"):
            agent.session.rewind(9)


async def test_the_workers_ceiling_binds_whatever_a_client_asks(client, model, work, home, id):
    model.will(call("write", file_path=str(work.parent / "outside"), content="x"), "Tried.")
    options = Options(sandbox="danger-full-access", answerer=Approver(lambda request: True))
    await client.run("Go", id, options)
    assert not (work.parent / "outside").exists() and "Error" in model.requests[-1].results[0]


async def test_a_folder_that_the_worker_lacks_is_refused(client, work, id):
    with pytest.raises(SessionError, match="The worker has no folder"):
        await client.run("Go", id, Options(work / "absent"))


async def test_temporal_gets_only_ids_and_neither_engine_a_key(client, fleet, model, id):
    model.will(*[call("glob", pattern=f"quince{n}") for n in range(12)], call("bash", command="env"), "A quince.")
    assert (await client.run("Find the quince", id)).text == "A quince."
    workflow = await workflow_of(fleet, id)
    await workflow.result()
    events = (await workflow.fetch_history()).events
    history = b"".join(event.SerializeToString() for event in events)
    assert len(events) <= 12 and id.encode() in history
    assert b"quince" not in history and fleet.key.encode() not in history

    dump = subprocess.run(["pg_dump", fleet.env["DSH_POSTGRES_URL"]], capture_output=True, check=True).stdout
    exported = dsh("sessions", "--patch", "postgres", "export", id).stdout
    assert "PATH=" in exported and fleet.key not in exported and fleet.key.encode() not in dump
    with psycopg.connect(fleet.env["DSH_POSTGRES_URL"]) as connection:
        assert not connection.execute("SELECT * FROM dsh.fleet_requests WHERE session = %s", [id]).fetchall()


async def test_status_lists_the_worker_and_its_turn(client, fleet, model, id):
    model.will(Say("Busy", gate := Gate()))
    async with client.agent(id) as agent, running(agent, "Go") as turn:
        await turn.speaking.wait()
        await waiting.until(lambda: f"{id} (turn 1)" in dsh("fleet", "status").stdout, 60)
        [worker] = json.loads(dsh("fleet", "status", "--json").stdout)["workers"]
        [step] = logged(agent, "step/start")
        assert (worker["name"], worker["composition"]) == (step["worker"], step["composition"])
        gate.open()
