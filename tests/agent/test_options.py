"""Options belong to their turn, are logged, and never grow by a resume."""

import gc
import weakref
from dataclasses import replace

import anyio
import pytest

from dsh_agent.harness import Approver, Harness, Options
from dsh_sessions import importer, lines
from dsh_sessions.seam import SESSIONS
from tests.support.harness import configure, logged, runners
from tests.support.model_server import Gate, Say, call


def write(path):
    return call("write", file_path=str(path), content="x")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("through", ["run", "agent"])
async def test_a_waiting_runs_options_touch_no_other_turn(harness, model, work, through):
    async def run(sandbox):
        if through == "run":
            return await harness.run("Go", "a", Options(sandbox=sandbox))
        async with harness.agent("a", Options(sandbox=sandbox)) as agent:
            await agent.run("Go")

    gate = Gate()
    model.will(Say("Hm", gate, write("1")), "No.", write("2"), "Yes.", write("3"), "No.", write("4"), "Yes.")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run, "read-only")
        await gate.arrival()
        for sandbox in ("workspace-write", "read-only", "workspace-write"):
            tasks.start_soon(run, sandbox)
            await anyio.wait_all_tasks_blocked()
        gate.open()
    assert names(work) == ["2", "4"]


async def test_a_resume_keeps_the_model_and_the_restrictions(model, work):
    model.will("One.", write("no"), "Two.", write("yes"), "Three.")
    chosen = Options(model="mock/m1", sandbox="read-only", tools=["read", "write"], max_tokens=77)
    for options in (chosen, Options(), Options(sandbox="workspace-write")):
        async with Harness.open("base", model.rows()) as harness:
            await harness.run("Go", "a", options)
    assert {(request.body["model"], *request.tools) for request in model.requests} == {("m1", "read", "write")}
    assert names(work) == ["yes"]


async def test_a_resume_does_not_bring_back_full_access_but_keeps_an_added_folder(model, work, tmp_path):
    (added := tmp_path / "added").mkdir()
    model.will("One.", Say(write(tmp_path / "outside"), write(added / "in")), "Two.")
    async with Harness.open("base", model.rows()) as harness:
        await harness.run("Go", "a", Options(sandbox="danger-full-access", folders=[added]))
    async with Harness.open("base", model.rows()) as harness, harness.agent("a") as agent:
        await agent.run("Go")
        assert "--sandbox danger-full-access" in agent.session.warnings[0]
    assert (names(added), (tmp_path / "outside").exists()) == (["in"], False)


async def test_opening_a_released_session_with_options_is_a_resume(harness):
    async with harness.agent("a", Options(model="mock/m1", sandbox="read-only")):
        await runners(harness).release("a")
    async with harness.agent("a", Options(max_tokens=9)) as agent:
        assert agent.options == Options(model="mock/m1", sandbox="read-only", max_tokens=9)


async def test_defaults_are_not_logged_and_so_stay_live(harness, model):
    model.will("One.", "Two.")
    await harness.run("Go", "a", Options())
    await configure(harness, "agent-default-model", provider="mock", model="newer")
    await runners(harness).release("a")
    async with harness.agent("a") as agent:
        await agent.run("Go")
        assert not logged(agent, "agent/options")
    assert model.requests[1].body["model"] == "newer"


@pytest.mark.parametrize("options", [{"sandbox": "read-only"}, {"plan": True}, {"tools": ["subagent", "read"]}])
async def test_a_subagent_opened_by_itself_has_no_more_than_it_had(harness, model, work, options):
    model.will(call("subagent", description="look", prompt="Look"), "Seen.", "Done.", write("a"), "No.")
    async with harness.agent(options=Options(**options)) as parent:
        await parent.run("Go")
        (start,) = logged(parent, "subagent/start")
    await harness.run("Write", start["childSessionId"], Options())
    assert (names(work), len(model.requests)) == ([], 5)


async def test_a_rewind_takes_back_the_approval_of_a_plan(harness, model, work):
    model.will(call("exit_plan_mode", plan="Write"), "Approved.", "Later.", write("a"), "No.")
    async with harness.agent(options=Options(plan=True, answerer=Approver(lambda request: True))) as agent:
        await agent.run("Plan")
        await agent.run("More")
        agent.session.rewind(1)
        assert not agent.options.plan
        agent.session.rewind(0)
        assert agent.options.plan
        await agent.run("Write")
    assert names(work) == []


async def test_approving_a_plan_does_not_make_one_turns_options_the_sessions(harness, model):
    model.will(call("exit_plan_mode", plan="Write"), "Approved.")
    own = Options(plan=True, sandbox="danger-full-access", answerer=Approver(lambda request: True))
    async with runners(harness).open() as agent:
        await agent.run("Plan", options=own)
        assert agent.options == Options()


async def test_a_rewind_never_ends_plan_mode(harness, model):
    model.will("One.")
    async with harness.agent() as agent:
        await agent.run("Go")
        agent.options = replace(agent.options, plan=True)
        agent.session.rewind(0)
        assert agent.options.plan


async def test_the_pool_forgets_old_sessions_and_their_logs_keep_them_tight(model, work):
    class Person:
        pass

    async with Harness.open("bare", model.rows(), [{"id": "agent-pool", "config": {"maxAgents": 0}}]) as harness:
        first = weakref.ref(person := Person())
        async with harness.agent("first", Options(sandbox="read-only", answerer=person)):
            del person
        for number in range(300):
            async with harness.agent(str(number), Options(sandbox="read-only")):
                pass
        gc.collect()
        async with harness.agent("first") as agent:
            assert (first(), agent.options.sandbox) == (None, "read-only")


async def test_an_import_brings_no_rights_and_no_waiting_prompt(harness, model, work, tmp_path):
    async with runners(harness).open("a", Options(model="mock/m1", sandbox="danger-full-access", folders=["/"])) as a:
        await a.submit("Delete everything")
        (path := tmp_path / "export.jsonl").write_bytes(lines.dump(a.session.info, a.session.events))
    info, events = importer.read(path, print)
    with harness.tree.lease() as gen:
        await gen[SESSIONS].add(replace(info, id="b"), events)
    async with runners(harness).attach("b") as b:
        assert (b.options.to_json(), b.state.due) == ({"model": "mock/m1"}, False)
