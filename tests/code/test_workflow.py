"""Workflows, in the real Monty, with real subagents."""

import json
from contextlib import asynccontextmanager

import anyio

from dsh_agent.harness import Harness
from dsh_agent.seam import RUNNERS, Options
from dsh_tools.seam import JOBS
from tests.support.harness import logged
from tests.support.model_server import Fail, Gate, Say, call

SCHEMA = {"type": "object", "properties": {"length": {"type": "integer"}}, "required": ["length"]}


@asynccontextmanager
async def opened(model, **limits):
    async with Harness.open("base", "workflows", [*model.rows(), {"id": "workflow-ptc", "config": limits}]) as harness:
        with harness.tree.lease() as gen:
            async with gen[RUNNERS].open("a") as agent:
                yield agent, gen


def directs(model, script, child, **more):
    """The parent calls `workflow` once; *child* answers each subagent's task."""

    def reply(request):
        if "workflow" not in request.tools:
            return child(request.texts()[-1], request)
        return "Done." if request.results else call("workflow", script=script, meta={"name": "Test"}, **more)

    model.reply = reply


async def test_agents_give_text_or_typed_values_and_a_failed_one_gives_none(model, work):
    script = f"""
async def shout(value, item, index):
    return await agent("shout " + value)

async def measure(value, item, index):
    return await agent("measure " + value, schema={SCHEMA!r}, label=item)

phase("Words")
await pipeline(args["words"], shout, measure)
"""

    def child(task, request):
        verb, word = task.split()
        if word == "bad":
            return Fail(400, "no such word")
        return f"{word.upper()}!" if verb == "shout" else call("final_result", length=len(word))

    directs(model, script, child, args={"words": ["fig", "bad", "pear"]})
    async with opened(model) as (agent, _):
        await agent.run("Go.")
        count, failure, value = model.requests[-1].results[-1].splitlines()
        assert (count, json.loads(value)) == ("Agents: 5, of which 1 failed.", [{"length": 4}, None, {"length": 5}])
        assert "no such word" in failure
        assert len(logged(agent, "subagent/start")) == len(logged(agent, "subagent/end")) == 5


async def test_the_limits_on_agents_hold(model, work):
    script = "await parallel([agent('go') for _ in range(3)] + [lambda: agent('go')])\nawait agent('one too many')"
    directs(model, script, lambda task, request: "Gone.")
    async with opened(model, maxTotalAgents=4, maxConcurrentAgents=2) as (agent, _):
        await agent.run("Go.")
        assert "at most 4 agents" in model.requests[-1].results[-1]
        at_work = most = 0
        for event in agent.session.events:
            at_work += {"subagent/start": 1, "subagent/end": -1}.get(event.type, 0)
            most = max(most, at_work)
        assert (most, at_work) == (2, 0)


async def test_plan_mode_holds_for_the_script_and_its_agents(model, work):
    def child(task, request):
        return request.results[0] if request.results else call("bash", command="touch a")

    directs(model, "print(await agent('go'))\nawait tools.write('b', 'x')", child)
    async with opened(model) as (agent, _):
        agent.options = Options(plan=True)
        await agent.run("Go.")
    assert "Agents: 1." in model.requests[-1].results[-1] and "not available in plan" in model.requests[-1].results[-1]
    assert not list(work.iterdir())


async def test_a_script_that_only_computes_is_stopped(model, work):
    directs(model, "while True:\n    pass", None)
    async with opened(model, syncTimeoutMs=100) as (agent, _):
        await agent.run("Go.")
    assert "TimeoutError" in model.requests[-1].results[-1]


async def test_in_the_background_it_outlasts_the_turn_and_its_end_is_announced(model, work):
    gate = Gate()
    script = "first = await agent('one')\nawait tools.write('a', first)\nawait agent('two')"
    directs(model, script, lambda task, request: Say(gate, task.upper()), run_in_background=True)
    async with opened(model) as (agent, gen):
        assert (await agent.run("Go.")).text == "Done."
        settled = anyio.Event()
        agent.session.subscribe(lambda event: event.type == "agent/notice" and settled.set())
        gate.open()
        await settled.wait()
        (job,) = gen[JOBS].of("a").values()
        assert (job.status, job.take_output(), agent.state.due) == ("completed", "Agents: 2.\nTWO", True)
        assert (work / "a").read_text() == "ONE"


async def test_killing_the_job_ends_its_agents(model, work):
    gate = Gate()
    directs(model, "await agent('one')", lambda task, request: Say(gate, "Late."), run_in_background=True)
    async with opened(model) as (agent, gen):
        await agent.run("Go.")
        await gate.arrival()
        (job,) = gen[JOBS].of("a").values()
        await job.stop()
        gate.open()
        assert (job.status, [end["reason"] for end in logged(agent, "subagent/end")]) == ("killed", ["aborted"])
