import asyncio
import resource
import signal
import sys
from dataclasses import replace

import anyio
import pytest

from dsh_agent.harness import Harness, Options
from dsh_agent.seam import BEFORE_STEP, PROMPT
from dsh_core import plugin
from dsh_llm.seam import Image, Text, Usage
from tests.support.harness import configure, disable, logged, offer, running
from tests.support.model_server import Call, Drop, Fail, Gate, Say, Think, call
from tests.support.parts import DSH


@pytest.mark.parametrize("api", ["openai-completions", "anthropic-messages"])
async def test_a_turn_is_logged_in_dshs_order(model, work, api):
    (work / "notes.txt").write_text("alpha\n")
    model.will(Say(Think("Look."), "Let me see.", call("read", file_path="notes.txt")), "It says alpha.")

    async with Harness.open("base", model.rows(api)) as harness, harness.agent() as agent:
        result = await agent.run("What is in notes.txt?")
        types = [event.type for event in agent.session.events if event.type != "approval/decided"]
        assert logged(agent, "step/start")[1] == {"turn": 1, "step": 2, "generation": 1}
        assert logged(agent, "turn/end")[0]["usage"] == {"inputTokens": 20, "outputTokens": 10, "totalTokens": 30}

    assert (result.text, result.reason, result.usage) == ("It says alpha.", "completed", Usage(20, 10))
    assert "alpha" in model.requests[1].results[0]
    assert types == [
        *("turn/start", "user/message", "session/title"),
        *("step/start", "system/message", "request/header", "request/context", "assistant/message"),
        *("tool/call", "tool/result", "step/end", "step/start", "assistant/message", "step/end", "turn/end"),
    ]


@pytest.mark.parametrize("api", ["openai-completions", "anthropic-messages"])
async def test_arguments_that_are_not_json_go_back_to_the_model(model, work, api):
    (work / "notes.txt").write_text("alpha\n")
    model.will(Say(Call("read", '{"file_path": notes.txt}'), call("read", file_path="notes.txt")), "Sorry.")
    async with Harness.open("base", model.rows(api)) as harness:
        result = await harness.run("Read it")

    refused, read = model.requests[1].results
    assert "not valid JSON" in refused and "alpha" in read
    assert (result.text, result.reason, result.error) == ("Sorry.", "completed", None)


async def test_a_model_that_never_writes_json_gets_three_tries_a_turn(harness, model):
    model.will(*[Call("read", "{oops")] * 6)
    async with harness.agent() as agent:
        for requests in (3, 6):
            result = await agent.run("Read it")
            assert (result.reason, result.error.code, len(model.requests)) == ("error", "MALFORMED_RESPONSE", requests)


async def test_a_resumed_session_sends_the_same_prefix_and_logs_no_settings_again(model, work):
    model.will("One.", "Two.")
    for prompt in ("First", "Second"):
        async with Harness.open("base", model.rows()) as harness, harness.agent("a") as agent:
            await agent.run(prompt)
            counts = [len(logged(agent, type)) for type in ("system/message", "request/header", "turn/end")]

    first, second = model.requests
    assert second.messages[: len(first.messages)] == first.messages
    assert second.texts("assistant") == ["One."]
    assert counts == [1, 1, 2]


async def test_safe_calls_overlap_and_the_others_wait(harness, model):
    order, second_done = [], anyio.Event()

    async def look(name: str):
        if name == "a":
            await second_done.wait()
        order.append(name)
        second_done.set()
        return name

    async def change(name: str):
        order.append(name)
        return name

    await offer(harness, look, parallel=True)
    await offer(harness, change)
    calls = call("look", name="a"), call("look", name="b"), call("change", name="c"), call("look", name="d")
    model.will(Say(*calls), "Done.")
    await harness.run("Go")

    assert order == ["b", "a", "c", "d"]
    assert model.requests[1].results == ["a", "b", "c", "d"]


async def test_no_more_calls_overlap_than_the_limit(harness, model):
    active, counts = set(), []

    async def look(n: int):
        active.add(n)
        await anyio.wait_all_tasks_blocked()
        counts.append(len(active))
        active.remove(n)

    await offer(harness, look, parallel=True)
    await configure(harness, "agent-loop", maxParallelToolCalls=2)
    model.will(Say(*(call("look", n=n) for n in range(5))), "Done.")
    await harness.run("Go")
    assert (max(counts), len(counts)) == (2, 5)


async def test_bad_calls_go_back_to_the_model(harness, model):
    model.will(Say(call("nope"), call("read", file=1)), "Sorry.")
    assert (await harness.run("Go")).reason == "completed"
    assert [text.startswith("Error: ") for text in model.requests[1].results] == [True, True]


async def test_cancel_keeps_the_partial_text_and_drops_unfinished_calls(harness, model):
    model.will(Say(call("bash", command="touch made", description="x"), "Half", Gate(), " more"), "Again.")
    async with harness.agent() as agent:
        async with running(agent, "Go") as turn:
            await turn.speaking.wait()
            agent.cancel()
        assert (turn.result.reason, turn.result.text) == ("aborted", "Half")
        assert logged(agent, "assistant/message")[0]["interrupted"]
        assert logged(agent, "turn/end")[0]["reason"] == {"kind": "aborted", "reason": {"kind": "user"}}
        assert (await agent.run("Go on")).text == "Again."
    assert (model.requests[1].texts("assistant"), model.requests[1].results) == (["Half"], [])


@pytest.mark.parametrize("how", ["cancel", "scope", "asyncio"])
async def test_an_interrupted_turn_answers_every_call(harness, model, how):
    finished = anyio.Event()

    async def look(name: str):
        if name == "slow":
            await anyio.sleep_forever()
        finished.set()
        return "seen"

    await offer(harness, look, parallel=True)
    model.will(Say(call("look", name="slow"), call("look", name="quick"), call("todo_write", todos=[])), "Fine.")
    async with harness.agent() as agent:
        scope = anyio.CancelScope()

        async def run():
            with scope:
                await agent.run("Go")

        task = asyncio.create_task(run())
        await finished.wait()
        await anyio.wait_all_tasks_blocked()
        {"cancel": agent.cancel, "scope": scope.cancel, "asyncio": task.cancel}[how]()
        await asyncio.wait([task])
        assert task.cancelled() == (how == "asyncio")
        assert logged(agent, "turn/end")[0]["reason"]["kind"] == "aborted"
        assert len(logged(agent, "tool/result")) == 3
        await agent.run("Go on")

    slow, quick, last = model.requests[1].results
    assert ("partly run" in slow, quick, "did not run" in last) == (True, "seen", True)


async def test_cancel_ends_a_turn_stuck_in_a_listener(harness):
    stuck = anyio.Event()

    async def hang(gen, caller):
        stuck.set()
        await anyio.sleep_forever()

    async with harness.tree.edit() as edit:
        edit.add("hang", plugin(lambda ctx: ctx.on(BEFORE_STEP, hang) and None))
    async with harness.agent() as agent, running(agent, "Go") as turn:
        await stuck.wait()
        agent.cancel()
    assert turn.result.reason == "aborted"


@pytest.mark.parametrize("last", [(), (call("todo_write", todos=[]),)])
async def test_steering_is_seen_at_the_next_step_even_after_a_final_answer(harness, model, last):
    gate = Gate()
    model.will(Say("Working", gate, *last), "In French, then.")
    async with harness.agent() as agent, running(agent, "Go") as turn:
        await turn.speaking.wait()
        agent.steer("Use French")
        gate.open()
    assert turn.result.text == "In French, then."
    assert model.requests[1].messages[-1]["content"] == "Use French"


@pytest.mark.parametrize("rewound", [False, True])
async def test_a_steering_message_outlives_a_kill_and_is_given_once(model, work, rewound):
    program = f"""if True:
        import asyncio, os
        from dsh_agent.harness import Harness

        async def main():
            async with Harness.open("base", {model.rows()}) as harness, harness.agent("a") as agent:
                def listener(event):
                    if getattr(event, "text", "") == "Working":
                        agent.steer("Use French")
                        os.kill(os.getpid(), 9)
                await agent.run("Go", listener)

        asyncio.run(main())"""
    model.will(Say("Working", Gate()), "Oui.", "Encore.")
    assert (await anyio.run_process([sys.executable, "-c", program], check=False)).returncode == -9
    if rewound:
        await anyio.run_process([DSH, "sessions", "rewind", "a", "0"])
    for prompt in ("Go on", "Again"):
        async with Harness.open("base", model.rows()) as harness:
            await harness.run(prompt, "a")
    assert model.requests[-1].texts() == [*([] if rewound else ["Go", "Use French"]), "Go on", "Again"]


async def test_turns_on_one_agent_queue(harness, model):
    model.reply = lambda request: f"Re: {request.texts()[-1]}"
    async with harness.agent() as agent, running(agent, "a") as first, running(agent, "b") as second:
        pass
    assert (first.result.text, second.result.text) == ("Re: a", "Re: b")
    assert model.requests[1].texts("assistant") == ["Re: a"]


@pytest.mark.parametrize(
    ("config", "code", "requests"), [({"maxSteps": 3}, "STEP_LIMIT", 3), ({"maxTurnTokens": 20}, "SPEND_LIMIT", 2)]
)
async def test_limits_end_a_runaway_turn(harness, model, config, code, requests):
    model.reply = lambda request: call("todo_write", todos=[])
    await configure(harness, "agent-loop", **config)
    result = await harness.run("Go")
    assert (result.reason, result.error.code, len(model.requests)) == ("blocked", code, requests)
    assert next(iter(config)) in str(result.error)


async def test_cost_is_summed_and_limited(model, work):
    model.reply = lambda request: Say(call("todo_write", todos=[]), tokens=(1000, 100))
    rows = model.rows(models=[{"id": "m", "cost": {"input": 100, "output": 1000}}])
    async with Harness.open("base", rows, [{"id": "agent-loop", "config": {"maxTurnCost": 0.3}}]) as harness:
        result = await harness.run("Go")
    assert (result.error.code, result.usage.cost) == ("SPEND_LIMIT", pytest.approx(0.4))


async def test_a_model_failure_is_a_result(harness, model):
    model.will(Fail(401, "bad key"))
    async with harness.agent() as agent:
        result = await agent.run("Go")
        assert logged(agent, "turn/end")[0]["reason"]["error"]["status"] == 401
    assert (result.reason, result.error.code) == ("error", "AUTH")


async def test_a_refused_image_does_not_end_the_session(model, work):
    def judge(request):
        return Fail(400, "image dimensions exceed 8000 pixels") if "SFVHRQ==" in str(request.body) else "Seen."

    model.reply = judge
    (provider,) = (row["config"]["providers"] for row in model.rows() if row["id"] == "llm-providers")
    vision = {name: {"defaultInput": ["text", "image"]} for name in provider}
    for data in ("SFVHRQ==", "c21hbGw="):
        async with Harness.open("base", model.rows(), [{"id": "llm-providers", "config": {"providers": vision}}]) as h:
            assert (await h.run([Text("Look."), Image("image/png", data)], "a")).text == "Seen."
            model.will(Fail(400, "no such tool as read_image"))
            assert (await h.run("Again.", "a")).error.code == "INVALID_REQUEST"
    assert len(model.requests) == 5
    assert "exceed 8000 pixels" in model.requests[1].texts()[0]
    assert "c21hbGw=" in str(model.requests[4].body)


async def test_a_dropped_connection_keeps_the_text(harness, model):
    await disable(harness, "llm-retry")
    model.will(Say("Half", Drop()))
    async with harness.agent() as agent:
        assert (await agent.run("Go")).reason == "error"
        assert agent.session.history[-1][1].text == "Half"


async def test_calls_of_an_answer_cut_off_by_the_output_limit_do_not_run(harness, model, work):
    model.will(Say("So", call("write", file_path="made", content="par"), cut_off=True))
    assert (await harness.run("Go")).reason == "max-tokens"
    assert not (work / "made").exists()


async def test_a_full_disk_stops_the_turn_and_the_session_goes_on_later(harness, model, home):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    async def fill():
        (log,) = home.glob("sessions/*/*/events.jsonl")
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 10, before[1]))

    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    await offer(harness, fill)
    model.will(call("fill"), "Back.")
    async with harness.agent() as agent:
        try:
            result = await agent.run("Go")
            assert (await agent.run("Still full")).error.code == "SESSION"
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert (result.reason, result.error.code, len(model.requests)) == ("error", "SESSION", 1)
        assert "events.jsonl" in str(result.error)
        assert (await agent.run("Go on")).text == "Back."
        assert [end["reason"]["kind"] for end in logged(agent, "turn/end")] == ["error", "completed"]
    assert "may have partly run" in model.requests[1].results[0]


async def test_a_failing_subscriber_does_not_stop_the_turn(harness, model, caplog):
    model.will("Fine.")
    async with harness.agent() as agent:
        agent.subscribe(lambda event: 1 / 0)
        assert (await agent.run("Go")).text == "Fine."
    assert caplog.text.count("was dropped") == 1


async def test_a_failing_section_ends_the_turn_with_its_cause(harness):
    async with harness.tree.edit() as edit:
        edit.add("bad", plugin(lambda ctx: ctx.contribute(PROMPT, "bad", lambda gen, caller: 1 / 0) and None))
    result = await harness.run("Go")
    assert (result.error.code, type(result.error.__cause__)) == ("INTERNAL", ZeroDivisionError)


async def test_the_system_prompt_follows_its_config(harness, model, work):
    model.will("a", "b")
    await harness.run("Go")
    config = {"personaPrefix": "I am {{model}}.", "personaSuffix": "Bye.", "toolOrder": ["edit", "read"]}
    await configure(harness, "system-prompt", **config, includeHarnessIdentity=False, includeRuntimeContext=False)
    await harness.run("Go")

    usual, changed = model.requests
    assert usual.system.startswith("You are dsh") and str(work) in usual.system
    assert changed.system.startswith("I am m.\n\nSandbox") and changed.system.endswith("\n\nBye.")
    assert str(work) not in changed.system
    assert changed.tools[:2] == ["edit", "read"]


async def test_options_choose_the_model_and_the_tools(harness, model):
    model.will("a", "b")
    async with harness.agent(options=Options(tools=["read"], max_tokens=77)) as agent:
        await agent.run("Go")
        parts = await agent.context()
        agent.options = replace(agent.options, model="mock/other")
        await agent.run("Again")

    assert [(request.body["model"], request.tools) for request in model.requests] == [
        ("m", ["read"]),
        ("other", ["read"]),
    ]
    assert 77 in model.requests[0].body.values()
    assert parts["window"] == 128_000 and parts["system"] > parts["messages"] > parts["results"] == 0


async def test_a_title_costs_no_request_unless_a_model_is_to_write_it(harness, model):
    model.reply = lambda request: "Done." if request.tools else '"Mend the gate"\nmore'
    async with harness.agent() as agent:
        await agent.run([Text("Please\x1b mend\n the gate"), Text("The text of a skill.")])
        assert [title["title"] for title in logged(agent, "session/title")] == ["Please mend the gate"]
    assert len(model.requests) == 1

    await configure(harness, "session-title", generate=True)
    await configure(harness, "agent-pool", maxAgents=0)
    await harness.run("Please mend the gate", "b")
    async with harness.agent("b") as agent:
        assert agent.session.info.title == "Mend the gate"
