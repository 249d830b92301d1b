"""What tools keep in the log, and what they tell the model between steps."""

import json

from dsh_agent.harness import Harness
from dsh_tools.seam import JOBS
from tests.support.harness import harness, logged, model, work  # noqa: F401
from tests.support.model_server import call
from tests.tools.waiting import until

# ruff: noqa: F811


async def test_what_was_read_outlasts_the_process_and_follows_a_rewind(model, work):
    for name in "ab":
        (work / name).write_text("x x")
    model.will(call("read", file_path="a"), call("read", file_path="b"), "Read.")
    async with Harness.open("base", model.rows()) as first:
        await first.run("Read them.", session="s")
    (work / "a").write_text("x x x")

    replace_all = call("edit", file_path="a", old_string="x", new_string="y", replace_all=True)
    model.will(replace_all, call("write", file_path="b", content="new"), "Done.")
    async with Harness.open("base", model.rows()) as second, second.agent("s") as agent:
        await agent.run("Change them.")
        assert "has changed" in model.requests[-1].results[-2] and model.requests[-1].results[-1] == "Replaced b."
        agent.session.rewind(0)
        model.will(call("write", file_path="b", content="again"), "Done.")
        await agent.run("Again.")
    assert "have not read it" in model.requests[-1].results[-1]


async def test_a_jobs_end_reaches_the_log_and_the_model(harness, model, work):
    wait = "until [ -e go ]; do sleep 0.01; done; exit 3"
    model.will(*[call("bash", command=command, run_in_background=True) for command in (wait, "sleep 300")], "Begun.")
    async with harness.agent() as agent:
        await agent.run("Start them.")
        (work / "go").touch()
        await until(lambda: logged(agent, "job/settled"))
        with harness.tree.lease() as gen:
            await gen[JOBS].of(agent.id)["bash-2"].stop("killed by the user")
        await until(lambda: len(logged(agent, "job/settled")) == 2)
        model.will("Noted.", "Noted.")
        await agent.run("And?")
    sent = json.dumps(model.requests[-1].body)
    assert "bash-1 has ended [exit code: 3]" in sent and "bash-2 has ended [killed by the user]" in sent


async def test_a_commands_output_is_shown_while_it_runs(harness, model, work):
    def listener(event):
        if type(event).__name__ == "Progress" and event.text == "early\n":
            (work / "go").touch()

    model.will(call("bash", command="echo early; until [ -e go ]; do sleep 0.01; done"), "Done.")
    async with harness.agent() as agent:
        await agent.run("Go.", listener)
    assert model.requests[-1].results == ["early"]


async def test_repeating_a_call_draws_a_reminder(harness, model):
    model.will(*[call("glob", pattern="a") for _ in range(5)], call("glob", pattern="b"), "Done.")
    await harness.run("Find it.")
    assert [json.dumps(request.body).count("times in a row") for request in model.requests] == [0, 0, 0, 1, 1, 2, 2]


async def test_web_search_is_offered_once_there_is_a_key(harness, model, monkeypatch):
    model.will("One.", "Two.")
    await harness.run("First.")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-test")
    await harness.run("Second.")
    assert ['"web_search"' in json.dumps(request.body["tools"]) for request in model.requests] == [False, True]
