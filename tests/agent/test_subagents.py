import pytest

from dsh_agent.harness import Approver, Options
from dsh_sessions.seam import SESSIONS
from tests.support.harness import configure, logged, running
from tests.support.model_server import Fail, Gate, Say, call


def delegate(prompt="Look around", **more):
    return call("subagent", description="look", prompt=prompt, **more)


def write(path="made", **more):
    return call("write", file_path=path, content="x", **more)


async def test_a_subagent_has_its_own_history_model_tools_and_log(harness, model):
    await configure(harness, "tool-subagent", model="mock/small", tools=["read", "edit", "subagent"])
    model.will(delegate(), "Nothing here.", "All quiet.")
    async with harness.agent("boss", Options(tools=["read", "write", "subagent"])) as agent:
        result = await agent.run("A secret")
        (start,) = logged(agent, "subagent/start")
    with harness.tree.lease() as gen:
        assert (await gen[SESSIONS].find(start["childSessionId"])).parent == "boss"

    _, child, after = model.requests
    assert (child.body["model"], child.tools, child.texts()) == ("small", ["read"], ["Look around"])
    assert after.results == ["Nothing here."]
    assert result.usage.input == 30


@pytest.mark.parametrize("options", [{"sandbox": "read-only"}, {"ceiling": "read-only"}, {"plan": True}])
async def test_a_subagent_never_has_more_permission(harness, model, work, options):
    await configure(harness, "tool-subagent", sandbox="danger-full-access")
    model.will(delegate(), Say(write(), call("bash", command="touch made", description="x")), "Cannot.", "No luck.")
    assert (await harness.run("Go", options=Options(**options))).text == "No luck."
    assert not (work / "made").exists()


async def test_a_subagent_gains_nothing_by_its_folder_or_by_asking_past_its_ceiling(harness, model, tmp_path):
    await configure(harness, "tool-subagent", sandbox="workspace-write")
    outside = str(tmp_path / "made")
    wider = write(outside, sandbox_permissions="danger-full-access", justification="Please")
    model.will(delegate(cwd=str(tmp_path)), Say(write(outside), wider), "Cannot.", "No luck.")
    await harness.run("Go", options=Options(answerer=Approver(lambda request: True)))
    assert [text.startswith("Error") for text in model.requests[2].results] == [True, True]
    assert not (tmp_path / "made").exists()


async def test_a_subagents_steps_count_towards_its_parents_limit(harness, model):
    await configure(harness, "agent-loop", maxSteps=3)
    model.will(delegate())
    model.reply = lambda request: delegate("Deeper")
    async with harness.agent() as agent:
        assert (await agent.run("Go")).error.code == "STEP_LIMIT"
        assert [end["reason"] for end in logged(agent, "subagent/end")] == ["blocked"]
    assert len(model.requests) == 3
    assert "There is no tool 'subagent'" in model.requests[2].results[0]


async def test_a_failed_subagent_is_an_error_result(harness, model):
    model.will(delegate(), Fail(400, "no such luck"), "It failed.")
    assert (await harness.run("Go")).reason == "completed"
    assert "no such luck" in model.requests[2].results[0]


async def test_cancelling_the_parent_ends_its_subagents(harness, model):
    gates = Gate(), Gate()
    model.will(Say(delegate(), delegate()), *(Say("Hm", gate) for gate in gates))
    async with harness.agent() as agent:
        async with running(agent, "Go") as turn:
            for gate in gates:
                await gate.arrival()
            agent.cancel()
        children = [end["childSessionId"] for end in logged(agent, "subagent/end")]
    assert turn.result.reason == "aborted" and len(children) == 2
    for id in children:
        async with harness.agent(id) as child:
            assert logged(child, "turn/end")[0]["reason"]["kind"] == "aborted"
