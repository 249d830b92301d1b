"""A goal keeps an agent working, within its cap, and never runs on unasked."""

import json
import re
import subprocess
from contextlib import asynccontextmanager

import pytest

from dsh_agent.harness import Harness
from dsh_agent.seam import RUNNERS
from tests.support.harness import logged
from tests.support.model_server import Fail, call
from tests.support.parts import DSH


@asynccontextmanager
async def opened(model, *rows):
    async with Harness.open("base", "goals", [*model.rows(), *rows]) as harness:
        with harness.tree.lease() as gen:
            runners = gen[RUNNERS]
        async with runners.open("a") as agent:
            yield agent


def goal(agent):
    return logged(agent, "goal/change")[-1]["goal"]


def update(agent, action, **more):
    return call("update_goal", goal_id=goal(agent)["id"], revision=goal(agent)["revision"], action=action, **more)


@pytest.fixture
async def agent(model, work):
    """An agent whose first turn has set a goal of three rounds."""
    async with opened(model, {"id": "goal", "config": {"defaultMaxGoalRounds": 3}}) as agent:
        model.will(call("create_goal", objective="Tidy the attic", max_goal_rounds=1000), "Set.")
        await agent.run("Keep at it.")
        yield agent


async def test_rounds_follow_each_other_until_the_model_completes_the_goal(agent, model):
    created = json.loads(model.requests[-1].results[-1])
    assert (created["activation"], created["goal"]["maxGoalRounds"]) == ("armed", 3)

    model.will("Half done.", update(agent, "complete"), "Done.")
    assert (await agent.drive()).text == "Done."
    assert "Round 2 of at most 3. Goal: Tidy the attic" in model.requests[-1].texts()[-1]
    assert (goal(agent)["phase"], goal(agent)["roundsStarted"], agent.state.due) == ("complete", 2, False)


async def test_the_cap_ends_it_and_the_model_cannot_give_itself_more(agent, model):
    model.will(update(agent, "edit", max_goal_rounds=2), update(agent, "resume"), "One.", "Two.", "Three.")
    assert (await agent.drive()).text == "Three."
    assert all("Only the user can" in result for result in model.requests[-1].results[1:])
    assert (goal(agent)["phase"], goal(agent)["roundsStarted"], agent.state.due) == ("blocked", 3, False)


async def test_a_finished_goal_cannot_be_swapped_for_a_fresh_one(agent, model):
    model.will(update(agent, "complete"), call("create_goal", objective="More"), "Done.")
    await agent.drive()
    assert "Only the user can" in model.requests[-1].results[-1]


async def test_the_model_may_give_up_only_after_trying(agent, model):
    give_up = {"blocked_reason": "No ladder."}
    model.will(update(agent, "blocked", **give_up), "One.", "Two.", update(agent, "blocked", **give_up), "Stuck.")
    await agent.drive()
    assert "from round 3" in model.requests[-1].results[1]
    assert goal(agent)["blockedReason"] == "No ladder."


async def test_a_stale_revision_is_told_the_present_one(agent, model):
    stale = call("update_goal", goal_id=goal(agent)["id"], revision=7, action="complete")
    model.will(stale, update(agent, "complete"), "Done.")
    await agent.drive()
    assert "revision 1: Tidy the attic" in model.requests[-1].results[1]


async def test_a_failed_round_starts_no_other(agent, model):
    model.will(Fail(400))
    assert (await agent.drive()).reason == "error"
    assert not agent.state.due and goal(agent)["phase"] == "active"


async def test_a_rewind_takes_the_goal_back(agent, model):
    agent.session.rewind(0)
    model.will(call("get_goal"), "None.")
    await agent.run("Any goal?")
    assert json.loads(model.requests[-1].results[-1]) == {"goal": None, "activation": "disarmed"}
    assert not agent.state.due


async def test_a_resumed_session_does_not_run_on(model, work):
    async with opened(model) as agent:
        model.will(call("create_goal", objective="Tidy"), "Set.")
        await agent.run("Keep at it.")
    async with opened(model) as agent:
        model.will("Hello.")
        await agent.run("Hello.")
        assert not agent.state.due and logged(agent, "goal/change")[-1]["armed"] is False


def test_the_command_sets_a_goal_and_headless_works_until_it_is_met(model, work, tmp_path):
    def dsh(task):
        command = [DSH, "--profile", "headless", "--patch", "goals", "--patch", model.patch(tmp_path)]
        done = subprocess.run([*command, "--session-id", "a", task], input="", capture_output=True, text=True)
        return done.stdout + done.stderr

    def reply(request):
        if request.results or "Round 2" not in request.texts()[-1]:
            return "Working." if not request.results else "Met."
        return call(
            "update_goal", goal_id=re.search(r"goal-\w+", request.texts()[-1])[0], revision=1, action="complete"
        )

    model.reply = reply
    assert "Met." in dsh("/goal Tidy the attic")
    assert "Goal (complete; 2 of 256 rounds used): Tidy the attic" in dsh("/goal")
    assert "Set a new one" in dsh("/goal resume")
