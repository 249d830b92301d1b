"""Where plugins add to a turn, and what becomes of the turn when they, or the model, misbehave."""

import asyncio
import sys

import anyio
import pytest

from dsh_agent.harness import Harness, Options
from dsh_agent.seam import BEFORE_END, BEFORE_STEP, CEILINGS, LOOP, PROMPT, SESSION_START, STEP_FACTS, TURN_ENDING, Turn
from dsh_core import CompositionError, plugin
from tests.support.harness import listen, logged, offer, runners, running
from tests.support.model_server import Call, Drop, Fail, Gate, Say, Think, call


async def test_a_session_starts_once_each_time_that_its_log_is_opened(harness, model):
    heard = []
    await listen(harness, SESSION_START, lambda gen, caller, how: heard.append(how))
    model.reply = lambda request: "Done."
    for _ in range(2):
        await harness.run("Go", "a")
        await harness.run("Go", "a")
        await runners(harness).release("a")
    assert heard == ["startup", "resume"]


@pytest.mark.parametrize(("wanted", "requests"), [(1, 2), (100, 9)])
async def test_a_turn_about_to_end_can_be_asked_for_more_but_not_for_ever(harness, model, wanted, requests):
    await listen(harness, BEFORE_END, lambda gen, caller: Turn.of(caller).continuations < wanted and "Run the tests")
    model.reply = lambda request: "Done."
    assert (await harness.run("Go")).reason == "completed"
    assert (len(model.requests), model.requests[1].texts()) == (requests, ["Go", "Run the tests"])


async def test_every_ending_is_announced_once_before_it_is_logged(harness, model, caplog):
    async def note(gen, caller, ending):
        await anyio.sleep(0)
        caller.session.append("test/ending", {"ending": ending})
        raise OSError("a broken listener")

    await listen(harness, TURN_ENDING, note)
    model.will("Done.", Fail(400), Say("Hm", Gate()))
    async with harness.agent() as agent:
        assert [(await agent.run("Go")).reason for _ in range(2)] == ["completed", "error"]
        async with running(agent, "Go") as turn:
            await turn.speaking.wait()
            agent.cancel()
        assert [data["ending"] for data in logged(agent, "test/ending")] == ["completed", "error", "aborted"]
        assert agent.session.events[-2].type == "test/ending"
    assert "a broken listener" in caplog.text


async def test_a_plugin_sets_a_ceiling_and_adds_facts_to_each_step(harness, model, work):
    @plugin
    def worker(ctx):
        ctx.contribute(CEILINGS, ctx.id, "read-only")
        ctx.contribute(STEP_FACTS, ctx.id, lambda gen: {"worker": "w1"})

    async with harness.tree.edit() as edit:
        edit.add("worker", worker)
    model.will(call("write", file_path="a", content="x"), "No.")
    async with harness.agent(options=Options(sandbox="danger-full-access")) as agent:
        await agent.run("Go")
        assert [step["worker"] for step in logged(agent, "step/start")] == ["w1", "w1"]
    assert not (work / "a").exists()


async def await_a_cancelled_task():
    task = asyncio.create_task(asyncio.sleep(60))
    task.cancel()
    await task


async def leave():
    sys.exit(3)


@pytest.mark.parametrize("fault", [await_a_cancelled_task, leave])
async def test_a_plugins_exit_or_stray_cancellation_costs_only_its_call_or_turn(harness, model, fault):
    await offer(harness, fault)
    model.will(call(fault.__name__), "It failed.")
    assert (await harness.run("Go")).text == "It failed."
    await listen(harness, BEFORE_STEP, lambda gen, caller: fault())
    assert (await harness.run("Go")).error.code == "INTERNAL"


@pytest.mark.parametrize("section", ["text", lambda: "text", leave])
async def test_a_section_that_could_never_work_refuses_its_change(harness, section):
    with pytest.raises(CompositionError, match=r"(?s)style.*gen, caller"):
        async with harness.tree.edit() as edit:
            edit.add("style", plugin(lambda ctx: ctx.contribute(PROMPT, "style", section) and None))


async def test_a_loop_that_is_replaced_finishes_its_step_first(model, work):
    happened, stepping, go_on = [], anyio.Event(), anyio.Event()

    class Loop:
        async def step(self, turn):
            stepping.set()
            await go_on.wait()
            happened.append("stepped")
            return "completed"

    @plugin(provides=[LOOP])
    def own(ctx):
        ctx.provide(LOOP, Loop())
        ctx.effect(lambda: happened.append("disposed"))

    async with Harness.open("bare", model.rows(), [{"id": "agent-loop", "name": own}]) as harness:
        async with harness.agent() as agent, running(agent, "Go"):
            await stepping.wait()
            async with harness.tree.edit() as edit:
                edit.update("agent-loop", plugin="agent-loop")
            await anyio.wait_all_tasks_blocked()
            go_on.set()
        await harness.tree.drained()
    assert happened == ["stepped", "disposed"]


@pytest.mark.parametrize("blank", [Say(Think("I should read the file")), Say("\n\n")])
async def test_a_blank_answer_is_asked_for_again_and_then_fails(harness, model, blank):
    model.will(blank, "Here.", blank, blank, blank)
    assert (await harness.run("Go")).text == "Here."
    result = await harness.run("Go")
    assert (result.reason, result.error.code, len(model.requests)) == ("error", "EMPTY_RESPONSE", 5)


@pytest.mark.parametrize("begun", [Think("Hm"), "Half", Call("write", '{"file_path": "a", "con')])
async def test_an_answer_that_breaks_off_is_abandoned_and_asked_for_again(model, work, begun):
    model.will(Say(begun, Drop()), "Whole.", *[Say(begun, Drop())] * 3)
    rows = model.rows(retryPolicy={"maxRetries": 2, "backoff": {"initialDelayMs": 0}})
    async with Harness.open("base", rows) as harness, harness.agent() as agent:
        assert (await agent.run("Go")).text == "Whole."
        assert [message.text for _, message in agent.session.history] == ["Go", "Whole."]
        assert logged(agent, "llm/retry")[0]["abandoned"] == ("Half" if begun == "Half" else "")
        assert ((await agent.run("Go")).error.code, len(model.requests)) == ("TRANSPORT", 5)
