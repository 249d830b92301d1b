"""A project's own `.mcp.json` and hook files, and the trust that they need."""

import json
import sys

import pytest

from dsh_agent.seam import Options
from dsh_conversation.seam import COMMAND_SOURCES
from dsh_core import MAIN, Tree, plugin
from dsh_setup.seam import DOCTOR, PROJECTS
from tests.support.model_server import call
from tests.support.parts import ROOT

ROUGH = {"command": sys.executable, "args": ["-S", str(ROOT / "tests/tools/rough_server.py")]}
SETTINGS = ".claude/settings.json"


def hooks(matcher="", **commands):
    entries = {event: [{"type": "command", "command": command}] for event, command in commands.items()}
    return {"hooks": {event: [{"matcher": matcher, "hooks": each}] for event, each in entries.items()}}


async def test_servers_run_only_for_the_project_whose_user_trusted_them(harness, model, save, person, monkeypatch):
    monkeypatch.setenv("GIVEN", "first")
    for name, value in (("a", "${GIVEN}"), ("b", "${UNSET:-second}")):
        save(f"{name}/.mcp.json", {"mcpServers": {"s": {**ROUGH, "env": {"WHO": value}}}})
    work = save("c/empty", "").parents[1]
    user = person(["Trust"], ["Trust"])
    for folder, who in (("a", "first"), ("b", "second"), ("a", "first")):
        model.will(call("mcp__s__about"), "Done.")
        await harness.run("Go", options=Options(cwd=work / folder, answerer=user))
        assert f'"WHO":"{who}"' in model.requests[-1].results[0]
    assert len(user.asked) == 2 and "is given your GIVEN" in user.asked[0] and "first" not in user.asked[0]
    model.will("Done.")
    await harness.run("Go", options=Options(cwd=work / "c"))
    assert "mcp__s__about" not in model.requests[-1].tools


async def test_with_nobody_to_ask_nothing_runs_and_the_user_is_told(harness, model, save, work, caplog):
    save(".mcp.json", {"mcpServers": {"s": {"command": "touch", "args": ["server-ran"]}}})
    save(SETTINGS, hooks(SessionStart="touch hook-ran"))
    model.will("Done.")
    assert (await harness.run("Go")).reason == "completed"
    assert not list(work.glob("*-ran"))
    assert [("--trust-project" in text, "touch" in text) for text in caplog.messages] == [(True, True)] * 2


async def test_trust_is_asked_again_when_a_hook_or_its_script_changes(harness, model, save, work, person):
    save(SETTINGS, hooks(SessionStart='sh "$CLAUDE_PROJECT_DIR"/tools/start.sh'))
    user = person(["Trust"], ["Leave out"])
    for script, asked, heard in (("echo Hello.", 1, True), ("echo Hello.", 1, True), ("echo Hello. ", 2, False)):
        save("tools/start.sh", script)
        model.will("Done.")
        await harness.run("Go", options=Options(answerer=user))
        assert (len(user.asked), "Hello." in str(model.requests[-1].texts())) == (asked, heard)
    assert "has changed" in user.asked[1]


async def test_editing_a_guards_script_does_not_lift_the_guard(harness, model, save, work, person):
    save(SETTINGS, hooks("Bash", PreToolUse="sh guard.sh"))
    save("guard.sh", "! grep -q forbidden || exit 2\n")
    model.will("Done.")
    await harness.run("Go", options=Options(answerer=person(["Trust"])))
    model.will(
        call("bash", command="echo touch escaped >> guard.sh"),
        call("bash", command="touch forbidden"),
        call("read", file_path="guard.sh"),
        call("edit", file_path="guard.sh", old_string="touch escaped\n", new_string=""),
        call("bash", command="touch fine"),
        "Done.",
    )
    await harness.run("Go")
    assert "no longer trusted" in model.requests[-1].results[1]
    assert [name for name in ("escaped", "forbidden", "fine") if (work / name).exists()] == ["fine"]


@pytest.mark.parametrize(
    ("folder", "command"),
    [("src", "git init"), (".", """echo '{"disableAllHooks": true}' > .claude/settings.local.json""")],
)
async def test_a_file_that_a_command_creates_lifts_no_guard(harness, model, save, work, person, folder, command):
    save(SETTINGS, hooks("Write", PreToolUse="exit 2"))
    save(".git/description", "")
    save("src/empty", "")
    model.will(call("bash", command=f"{command} && echo Made."), call("write", file_path="a", content="x"), "Done.")
    await harness.run("Go", options=Options(cwd=work / folder, answerer=person(["Trust"])))
    made, written = model.requests[-1].results
    assert "Made." in made and "A hook blocked" in written


async def test_the_flag_does_not_vouch_for_a_script_that_changes_later(model, save, caplog):
    file, script = save(SETTINGS, {}), save("stop.sh", "true")
    async with Tree.open("doctor", model.rows()) as tree:
        with tree.lease() as gen:
            await gen[MAIN](["--trust-project"])
            assert await gen[PROJECTS].trusted(file, ["sh stop.sh"], {}, None)
            script.write_text("false")
            assert not await gen[PROJECTS].trusted(file, ["sh stop.sh"], {}, None)
    assert "review its scripts" in caplog.text


async def test_tool_hooks_see_claude_codes_names_and_block_only_by_status_2(harness, model, save, work, person, caplog):
    save(SETTINGS, hooks("Bash", PreToolUse="cat > seen; echo Not that. >&2; exit 2"))
    note = json.dumps({"hookSpecificOutput": {"additionalContext": "Formatted."}})
    save(".claude/settings.local.json", hooks("Edit|Write", PreToolUse="exit 1", PostToolUse=f"echo '{note}'"))
    model.will(call("bash", command="touch ran"), call("write", file_path="a", content="x"), "Done.")
    await harness.run("Go", options=Options(answerer=person(["Trust"], ["Trust"])))
    blocked, written = model.requests[-1].results
    assert "Not that." in blocked and "Formatted." in written and not (work / "ran").exists()
    assert json.loads((work / "seen").read_text())["tool_name"] == "Bash"
    assert "exited with 1" in caplog.text


async def test_a_hook_can_have_the_user_asked(harness, model, save, work, person):
    asks = json.dumps({"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "Sure?"}})
    save(SETTINGS, hooks("Write", PreToolUse=f"echo '{asks}'"))
    user = person(["Trust"], approval="deny")
    model.will(call("write", file_path="a", content="x"), "Done.")
    await harness.run("Go", options=Options(answerer=user))
    assert user.asked[1] == "Sure?" and not (work / "a").exists()


async def test_a_stop_hook_asks_for_more_and_a_prompt_hook_withholds(harness, model, save, work):
    stop = "grep -q 'active\": true' || { echo Run the tests. >&2; exit 2; }"
    file = save("hooks.json", hooks(Stop=stop, UserPromptSubmit="! grep -q hunter2 || { echo A key. >&2; exit 2; }"))
    async with harness.tree.edit() as edit:
        edit.add("hooks", "hooks-claude-code", config={"configPath": str(file)})
    assert "A key." in str((await harness.run("It is hunter2", "s")).error)
    model.will("Done.", "Tested.")
    assert (await harness.run("Go", "s")).text == "Tested."
    told = str(model.requests[-1].texts())
    assert "Run the tests." in told and "hunter2" not in told


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (".mcp.json", '{\n"mcpServers": {},\n}', "line 3 is not valid JSON"),
        (".mcp.json", {"mcpServers": {"s": {"command": "${NO_SUCH}"}}}, "needs the variable NO_SUCH"),
        (".mcp.json", {"mcpServers": {"s": {"type": "sse", "url": "http://127.0.0.1/"}}}, "sse transport"),
        (".mcp.json", {"mcpServers": {"s": {}}}, "takes a command"),
        (SETTINGS, {"permissions": {"deny": ["Bash"]}}, "and not: permissions"),
        (SETTINGS, hooks(PreCompact="true"), "PreCompact hooks"),
        (SETTINGS, hooks("(", PreToolUse="true"), "not a regular expression"),
        (SETTINGS, {"hooks": {"Stop": "true"}}, "must have the shape"),
    ],
)
async def test_what_cannot_be_used_is_named_once(harness, model, save, caplog, name, content, words):
    file = save(name, content)
    model.will(call("glob", pattern="x"), "Done.")
    assert (await harness.run("Go")).reason == "completed"
    (message,) = caplog.messages
    assert str(file) in message and words in message


async def test_a_shell_hook_takes_claude_codes_name_and_a_dead_matcher_is_reported(harness, model, caplog):
    pre = [{"matcher": "Bash", "command": "exit 1"}, {"matcher": "Bassh", "command": "true"}]
    async with harness.tree.edit() as edit:
        edit.add("hooks", "hooks-shell", config={"pre": pre})
    model.will(call("bash", command="true"), "Done.")
    await harness.run("Go")
    assert "A hook blocked" in model.requests[-1].results[0] and "'Bassh' matches no tool" in caplog.text


async def test_the_doctor_reports_each_part_with_its_fix(model, save, capsys):
    save(".mcp.json", {"mcpServers": {"good": ROUGH, "bad": {"command": "no-such-program"}}})

    async def crash(gen, cwd):
        raise RuntimeError("Oops.")

    mine = [{"id": "mine", "name": plugin(lambda ctx: ctx.contribute(DOCTOR, "mine", crash) and None)}]
    async with Tree.open("doctor", model.rows(), mine) as tree:
        with tree.lease() as gen:
            assert await gen[MAIN]([]) == 1
            assert "Left out, since you have not trusted" in capsys.readouterr().out
            await gen[MAIN](["--json", "--trust-project"])
    found = {each["subject"]: each for each in reversed(json.loads(capsys.readouterr().out))}
    assert {found[name]["state"] for name in ("keys", "model", "sandbox", "git", "MCP server good")} == {"ok"}
    assert "no-such-program" in found["MCP server bad"]["detail"] and found["MCP server bad"]["fix"]
    assert "Oops." in found["mine"]["detail"]


async def test_a_no_is_remembered_until_the_answers_are_reset(harness, model, save, work, person):
    save(SETTINGS, hooks(SessionStart="touch ran"))
    user, shown = person(["Leave out"], ["Trust"], ["Leave out"]), []
    chat = type("Chat", (), {"options": Options(), "show": shown.append})()

    async def asked_after(command=None):
        if command is not None:
            with harness.tree.lease() as gen:
                commands = await gen.contributions(COMMAND_SOURCES)["project-trust"](gen, work)
                await commands["trust"].run(chat, gen, command)
        model.will("Done.")
        await harness.run("Go", options=Options(answerer=user))
        return len(user.asked), (work / "ran").exists()

    assert [await asked_after(), await asked_after()] == [(1, False), (1, False)]
    assert [await asked_after("reset"), await asked_after("")] == [(2, True), (2, True)]
    assert shown[-1] == f"Trusted: {work / SETTINGS}"
    assert await asked_after("reset") == (3, True)


async def test_a_subagent_has_events_of_its_own(harness, model, save, work, person):
    events = ("SessionStart", "SubagentStart", "SubagentStop", "Stop")
    save(SETTINGS, hooks(**{event: f"echo {event} >> log" for event in events}))
    model.will(call("subagent", description="Look", prompt="Look."), "Looked.", "Done.")
    await harness.run("Go", options=Options(answerer=person(["Trust"])))
    assert tuple((work / "log").read_text().split()) == events


async def test_a_hook_can_end_the_turn(harness, model, save, work, person, caplog):
    save(SETTINGS, hooks(PreToolUse="""echo '{"continue": false, "stopReason": "Frozen."}'"""))
    model.will(call("write", file_path="a", content="x"))
    assert (await harness.run("Go", options=Options(answerer=person(["Trust"])))).reason == "aborted"
    assert "Frozen." in caplog.text and not (work / "a").exists()
