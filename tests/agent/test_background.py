"""Subagents that work while their parent goes on."""

import pytest

from dsh_agent.harness import Approver, Options
from dsh_llm.seam import Usage
from tests.support.harness import configure, logged, runners, until
from tests.support.model_server import Gate, Say, call

CONTROLS = {"send_message", "list_agents", "interrupt_agent"}


@pytest.fixture
def child(model):
    """The replies for the child. They are kept apart from the parent's, since the two ask in no fixed order."""
    replies = {"parent": [], "child": []}
    model.reply = lambda request: replies["child" if "Task" in request.texts() else "parent"].pop(0)
    model.will = lambda *more: replies["parent"].extend(more)
    return replies["child"]


def start(tool="subagent"):
    return call(tool, description="look", prompt="Task", **({"run_in_background": True} if tool == "subagent" else {}))


def of_child(model):
    return [request for request in model.requests if "Task" in request.texts()]


async def test_a_child_outlasts_the_turn_and_a_reload_and_its_report_wakes_the_parent(harness, model, child):
    child.append(Say("All", gate := Gate(), " quiet."))
    model.will(start(), call("list_agents"), "Started.", "Good.")
    async with runners(harness).open() as agent:
        heard = set()
        agent.subscribe_subagents(lambda below, event: heard.add(getattr(event, "type", "")))
        await agent.run("Go")
        await configure(harness, "tool-subagent", maxActiveSubagents=2)
        (id,) = agent.state.subagents
        gate.open()
        await until(agent, "agent/notice")
        assert ((await agent.drive()).text, agent.state.subagents) == ("Good.", {})
        assert agent.state.usage == Usage(50, 25)

    first, last = model.requests[0], model.requests[-1]
    assert (CONTROLS & set(first.tools), CONTROLS & set(last.tools)) == (set(), CONTROLS)
    assert (last.results[1], "All quiet." in last.texts()[-1]) == (f"{id} running look", True)
    assert {"turn/start", "turn/end"} <= heard


async def test_a_fork_knows_the_earlier_turns_and_not_this_one(harness, model, child):
    child.append(Say(gate := Gate(), "Seen."))
    model.will(call("todo_write", todos=[]), "One.", start("subagent_fork"), "Started.")
    async with runners(harness).open() as agent:
        await agent.run("First")
        await agent.run("Second")
        gate.open()
        await until(agent, "agent/notice")
    (forked,) = of_child(model)
    assert (forked.texts(), forked.texts("assistant"), len(forked.results)) == (["First", "Task"], ["One."], 1)


async def test_a_child_is_steered_interrupted_and_set_to_work_again_with_its_limits(harness, model, child):
    await configure(harness, "tool-subagent", tools=["read", "send_message"])
    first, second = Gate(), Gate()
    child += [Say("Hm", first), Say("Aha", second), call("send_message", agent_id="parent", message="Halfway"), "End."]
    model.will(start(), "Started.")
    async with runners(harness).open() as agent:
        await agent.run("Go")
        (id,) = agent.state.subagents
        await first.arrival()
        model.will(call("send_message", agent_id=id, message="Faster"), "Sent.")
        await agent.run("Hurry it")
        first.open()
        await second.arrival()
        model.will(call("interrupt_agent", agent_id=id), "Stopped.")
        await agent.run("Stop it")
        await until(agent, "subagent/end")
        model.will(call("send_message", agent_id=id, message="Again"), *["Fine."] * 3)
        await agent.run("Restart it")
        await until(agent, "subagent/end", 2)
        assert [end["reason"] for end in logged(agent, "subagent/end")] == ["aborted", "completed"]
        assert "Halfway" in str(logged(agent, "agent/notice"))
    last = of_child(model)[-1]
    assert (last.texts(), sorted(last.tools)) == (["Task", "Faster", "Again"], ["read", "send_message"])


async def test_a_child_keeps_the_rights_of_the_turn_that_started_it(harness, model, child, work):
    child += [Say(gate := Gate(), call("write", file_path="a", content="x")), "No."]
    model.will(start(), "Started.")
    async with runners(harness).open() as agent:
        await agent.run("Go", options=Options(sandbox="read-only"))
        gate.open()
        await until(agent, "agent/notice")
    assert "read-only" in of_child(model)[1].results[0] and not (work / "a").exists()


async def test_a_childs_approval_reaches_the_user_after_the_turn(harness, model, child, tmp_path):
    wider = {"sandbox_permissions": "danger-full-access", "justification": "It is outside"}
    child += [Say(gate := Gate(), call("write", file_path=str(tmp_path / "a"), content="x", **wider)), "Yes."]
    model.will(start(), "Started.")
    async with runners(harness).open(options=Options(answerer=Approver(lambda request: True))) as agent:
        await agent.run("Go")
        gate.open()
        await until(agent, "agent/notice")
        assert (len(logged(agent, "question/answered")), (tmp_path / "a").exists()) == (1, True)


async def test_children_are_limited_and_end_with_their_parent_who_is_told_later(harness, model, child):
    await configure(harness, "tool-subagent", maxActiveSubagents=1)
    child.append(Say("Hm", gate := Gate()))
    model.will(Say(start(), start(), call("send_message", agent_id="other", message="Hi")), "Started.")
    await harness.run("Go", "a")
    await gate.arrival()
    await runners(harness).release("a")
    async with runners(harness).open("a") as agent:
        assert (agent.state.subagents, agent.state.due, len(agent.state.inbox)) == ({}, False, 1)
        _, second, third = (message.text for _, message in agent.session.history if message.role == "tool")
    assert "at work already" in second and "no subagent 'other'" in third
