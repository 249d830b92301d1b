"""Submitting, steering, cancelling and answering, and what a front end is shown of it."""

import asyncio
import json
import subprocess
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from dsh_agent.seam import AGENTS, TURN_ENDING, Options
from dsh_approval.seam import Denial
from dsh_conversation.seam import (
    COMMAND_SOURCES,
    COMMANDS,
    GO_ON,
    RENDERERS,
    Call,
    Command,
    CommandError,
    ModelText,
    Notice,
    TurnEnd,
    UserMessage,
)
from dsh_core import CompositionError, plugin
from dsh_llm.seam import Message
from dsh_sessions.seam import SESSIONS, Events
from tests.support.harness import configure, listen
from tests.support.model_server import Gate, Say, call
from tests.support.parts import DSH


async def contribute(harness, point, key, value):
    async with harness.tree.edit() as edit:
        edit.add(f"test-{key}", plugin(lambda ctx: ctx.contribute(point, key, value) and None))


def ended(user):
    return [(call.name, call.status) for call in user.of(Call) if call.status != "running"]


async def test_messages_and_commands_keep_their_order(user, model, harness):
    async def second(chat, gen, argument):
        return "Two"

    await contribute(harness, COMMANDS, "second", Command(second, ""))
    model.will(Say(gate := Gate(), "1"), Say(later := Gate(), "2"), "3", "4")
    conversation = user.conversation
    conversation.submit("One")
    await gate.arrival()
    conversation.submit("/second")
    await conversation.submit("Three").accepted.wait()
    assert list(conversation.state.waiting.values()) == ["/second", "Three"]
    gate.open()
    await later.arrival()
    await conversation.submit("Four").accepted.wait()
    later.open()
    await conversation.idle()

    assert model.requests[-1].texts() == ["One", "Two", "Three", "Four"]
    assert [item.text for item in user.of(UserMessage)] == ["One", "/second", "Three", "Four"]
    assert not conversation.state.waiting


async def test_an_accepted_prompt_outlasts_its_conversation_unless_it_was_cancelled(join, model):
    for id, cancelled in (("kept", False), ("dropped", True)):
        model.will(Say(gate := Gate()))
        first = (await join(session_id=id)).conversation
        first.submit("One")
        await gate.arrival()
        await first.submit("Two").accepted.wait()
        if cancelled:
            first.cancel()
            await first.idle()
        await first.aclose()

        second = (await join(session_id=id)).conversation
        async with second.use():
            assert second.unfinished != cancelled
    kept = (await join(session_id="kept")).conversation
    model.will("2", "3")
    kept.submit(GO_ON)
    await kept.submit("Three").done.wait()
    assert [request.texts()[-1] for request in model.requests[2:]] == ["Two", "Three"]


async def test_a_call_says_whether_it_was_denied_or_never_ran(user, model, harness, work):
    await configure(harness, "approval", ask=["bash"])
    model.will(call("bash", command="touch a"), Say(call("bash", command="touch b"), call("bash", command="touch c")))
    user.conversation.enter("Go")
    await user.answer(Denial("Use the write tool."))
    await user.until(lambda: len(model.requests) == 2 and user.conversation.state.questions)
    user.conversation.cancel()
    await user.conversation.idle()

    assert ended(user) == [("bash", "denied"), ("bash", "not-run"), ("bash", "not-run")]
    assert "Use the write tool." in model.requests[1].results[0]
    assert "partly" not in str(user.items) and not list(work.iterdir())
    assert [item for item in user.conversation.transcript() if isinstance(item, Call)] == user.of(Call)


async def test_a_prefix_is_allowed_for_the_session_but_only_if_it_was_offered(user, model, harness):
    await configure(harness, "approval", ask=["bash"])
    model.will(call("bash", command="git status -s"), call("bash", command="git status -b"), "Done.")
    user.conversation.enter("Go")
    with pytest.raises(CommandError, match="one of: once, session, deny, prefix"):
        await user.answer("folder")
    assert (await user.answer("prefix")).prefix == "git status"
    await user.conversation.idle()
    assert "denied" not in dict(ended(user)).values() and len(ended(user)) == 2


async def test_a_running_command_and_a_subagent_can_be_watched(user, model):
    model.will(call("subagent", description="Look", prompt="Look."), call("bash", command="echo early; sleep 600"))
    user.conversation.enter("Go")
    state = user.conversation.state
    await user.until(lambda: any(state.output.values()))

    assert [(call.name, call.depth) for call in state.calls.values()] == [("subagent", 0), ("bash", 1)]
    assert list(state.output.values()) == ["early\n"]
    user.conversation.cancel()
    await user.conversation.idle()
    assert not state.calls and not state.output


async def test_the_end_of_a_job_reaches_the_user_and_wakes_the_model(user, model, work):
    job = call("bash", command="until [ -e go ]; do sleep 0.05; done; exit 3", run_in_background=True)
    model.will(job, "Started.", "It failed.")
    await user.say("Go")
    (work / "go").touch()
    await user.until(lambda: len(user.of(TurnEnd)) == 2)

    assert "bash-1" in user.of(Notice)[0].text and "bash-1" in model.requests[-1].texts()[-1]


async def test_a_tools_renderer_words_its_result(user, model, harness):
    await contribute(harness, RENDERERS, "todo_write", lambda call: f"{len(call.input['todos'])} to do")
    await contribute(harness, RENDERERS, "glob", lambda call: 1 / 0)
    model.will(call("todo_write", todos=[]), call("glob", pattern="*"), "Done.")
    await user.say("Go")
    for items in user.items, user.conversation.transcript():
        assert [item.summary for item in items if isinstance(item, Call) and item.status == "done"] == ["0 to do", None]


async def test_a_plugins_command_takes_a_built_in_name_and_a_broken_one_costs_only_itself(user, harness):
    async def diff(chat, gen, argument):
        chat.show("Mine.")

    async def stray(chat, gen, argument):
        task = asyncio.ensure_future(asyncio.sleep(9))
        task.cancel()
        await task

    async def broken(gen, cwd):
        raise OSError("no such luck")

    await contribute(harness, COMMANDS, "diff", Command(diff, ""))
    await contribute(harness, COMMANDS, "stray", Command(stray, ""))
    await contribute(harness, COMMAND_SOURCES, "broken", broken)
    with pytest.raises(CompositionError, match=r"Command\(run, summary\)"):
        await contribute(harness, COMMANDS, "bare", diff)

    assert "A plugin failed with CancelledError" in await user.say("/stray")
    assert await user.say("/diff") == "Mine."
    assert "no command /nope" in await user.say("/nope")


async def test_named_files_and_images_are_attached_but_secrets_and_large_files_are_not(user, model, work, home):
    (work / "notes.txt").write_bytes(b"\xef\xbb\xbfplum\r\n")
    (work / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (work / "big.log").write_text("long " * 30_000)
    (home / ".credentials.yaml").write_text("version: 1\n# hush\n")
    model.will("Seen.")
    shown = await user.say(f"See @notes.txt, @shot.png @big.log @{home}/.credentials.yaml and ann@example.com")

    (sent,) = user.of(UserMessage)
    assert sent.text.endswith("ann@example.com") and "image/png" in str(sent.content)
    assert "<attached from='notes.txt'>\nplum\n" in model.requests[0].texts()[-1]
    assert "hush" not in str(model.requests[0].body) and "long long" not in str(model.requests[0].body)
    assert "big.log. It is too large" in shown and "holds credentials" in shown


async def test_a_command_cannot_attach_a_file_that_the_user_did_not_name(user, model, work, harness):
    async def look(chat, gen, argument):
        return f"Compare @theirs.txt with {argument}"

    await contribute(harness, COMMANDS, "look", Command(look, ""))
    (work / "theirs.txt").write_text("quince")
    (work / "mine.txt").write_text("plum")
    model.will("Seen.")
    await user.say("/look @mine.txt")
    (sent,) = model.requests[0].texts()
    assert "plum" in sent and "quince" not in sent and "theirs.txt (6 bytes)" in sent


async def test_the_users_own_command_starts_no_turn_and_the_model_sees_it_next(user, model, work, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "hush-hush")
    model.will("Seen.", "Plain.")
    user.conversation.options = replace(user.conversation.options, sandbox="read-only")
    assert "plum\n[exit code 2]" in await user.say("!touch mine; echo plum$DEEPSEEK_API_KEY; exit 2")
    assert (work / "mine").exists() and not model.requests
    await user.say("Well?")
    assert "plum\n" in model.requests[0].texts()[0]

    await user.conversation.submit("!touch theirs").done.wait()
    assert not (work / "theirs").exists()


async def test_the_users_command_ends_though_its_child_holds_the_output_open(user):
    async with asyncio.timeout(60):
        assert "plum" in await user.say("!sleep 600 & echo plum")


async def test_another_process_is_followed_and_its_death_is_shown(user, model, tmp_path):
    model.will(Say("Begun.", call("bash", command="sleep 600")))
    command = [DSH, "headless", "--patch", model.patch(tmp_path), "--json", "--session-id", "s", "Go"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        next(line for line in process.stdout if b"tool_call" in line)
        await user.conversation.view("s")
        assert [call.name for call in user.conversation.state.calls.values()] == ["bash"]
        process.kill()
    await user.until(lambda: user.of(TurnEnd))
    assert ended(user) == [("bash", "interrupted")] and user.of(TurnEnd)[0].reason == "interrupted"

    model.will("From afar.", "From here.")
    subprocess.run([*command[:-1], "Again"], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    await user.until(lambda: ModelText("From afar.") in user.conversation.transcript())
    await user.say("Mine")
    said = [item.text for item in user.conversation.transcript() if isinstance(item, ModelText)]
    assert said == ["Begun.", "From afar.", "From here."]


async def test_a_resumed_session_keeps_its_model_and_mode_turn_after_turn(join, model, work):
    model.reply = "Fine."
    first = await join(Options(model="mock/other", sandbox="read-only"), session_id="s")
    await first.say("One")
    await first.conversation.aclose()

    second = await join(session_id="s")
    await second.say("Two")
    model.will(call("write", file_path="a.txt", content=""))
    await second.say("Three")
    assert {request.body["model"] for request in model.requests} == {"other"} and not (work / "a.txt").exists()


async def test_an_edit_to_the_settings_is_in_the_next_request(user, model, home):
    model.reply = "Fine."
    await user.say("One")
    (home / "settings.yaml").write_text(json.dumps({"system-prompt": {"personaPrefix": "Speak like a pirate."}}))
    await user.say("Two")
    assert ["pirate" in request.system for request in model.requests] == [False, True]


async def test_a_pool_with_only_the_released_methods_serves(join, model, harness):
    class Plain:
        def __init__(self, agent):
            self._agent = agent

        def __getattr__(self, name):
            if name not in ("id", "session", "busy", "options", "run", "steer", "cancel", "subscribe", "context"):
                raise AttributeError(name)
            return getattr(self._agent, name)

    class Pool:
        def __init__(self, inner):
            self.release, self._open = inner.release, inner.open

        @asynccontextmanager
        async def open(self, *args, **more):
            async with self._open(*args, **more) as agent:
                yield Plain(agent)

    @plugin(provides=[AGENTS], inject=["runners"])
    def pool(ctx):
        ctx.provide(AGENTS, Pool(ctx["runners"]))

    async with harness.tree.edit() as edit:
        edit.add("plain-pool", pool, isolate={"agents": "plain"})
        edit.update("conversation", isolate={"agents": "plain"})
    model.will(Say("One", gate := Gate()), "Two", "Three")
    user = await join(resident=True)
    user.conversation.enter("Go")
    await gate.arrival()
    await user.say("Steer")
    user.conversation.submit("Next")
    gate.open()
    await user.conversation.idle()
    assert [request.texts()[-1] for request in model.requests] == ["Go", "Steer", "Next"]
    assert len(user.of(TurnEnd)) == 2


async def test_a_second_user_with_more_rights_does_not_loosen_the_running_turn(join, model, work):
    early, late = (call("write", file_path=name, content="") for name in ("early", "late"))
    model.will(Say(gate := Gate(), early), "Refused.", late, "Written.")
    strict = await join(Options(sandbox="read-only"), session_id="s")
    loose = await join(Options(sandbox="workspace-write"), session_id="s")
    strict.conversation.submit("One")
    await gate.arrival()
    await (second := loose.conversation.submit("Two")).accepted.wait()
    gate.open()
    await second.done.wait()
    assert [path.name for path in work.iterdir()] == ["late"]


async def test_a_session_that_was_left_is_no_longer_followed(user, join, model):
    model.reply = "Old."
    writer = await join(session_id="s")
    await writer.say("One")
    for rounds in range(4):  # in one of these, the store's wait has ended just as its follower is stopped
        await user.conversation.view("s")
        await asyncio.sleep(0.01)
        async with writer.conversation.use() as agent:
            agent.session.append("note/added", {})
        time.sleep(0.06)
        for _ in range(rounds):
            await asyncio.sleep(0)
        await user.conversation.switch(None)
        stop = user.conversation.subscribe((heard := []).append)
        await asyncio.sleep(0.01)
        stop()
        assert heard == []


async def test_a_viewed_session_has_the_options_that_a_resume_would_give(user, join, model, work):
    model.reply = "Fine."
    writer = await join(Options(model="mock/other", sandbox="read-only", folders=[work.parent]), session_id="s")
    await writer.say("One")
    await user.conversation.view("s")
    options = user.conversation.options
    assert (options.model, options.sandbox, options.folders) == ("mock/other", "read-only", (work.parent,))

    await writer.say("/sandbox danger-full-access")
    await writer.say("Two")
    await writer.conversation.aclose()
    await user.until(lambda: user.of(TurnEnd))
    shown = user.conversation.options
    assert shown.sandbox is None
    async with user.conversation.use() as agent:
        assert agent.options == shown


async def test_the_user_hears_whenever_images_are_left_out(user, model, harness, work):
    (work / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    models = [{"id": "m"}, {"id": "other"}, {"id": "seeing", "input": ["text", "image"]}]
    await configure(harness, "llm-providers", **model.rows(models=models)[0]["config"])
    model.reply = "Fine."
    assert await user.say("No image yet") == ""
    assert "mock/m is not known to see images" in await user.say("See @shot.png")
    assert await user.say("And now") == ""
    await user.say("/model mock/seeing")
    assert await user.say("See @shot.png") == ""
    await user.say("/model mock/other")
    assert "mock/other is not known to see images" in await user.say("Look at it again")


async def test_a_command_that_exits_fails_alone(user, harness):
    async def leave(chat, gen, argument):
        raise SystemExit(2)

    await contribute(harness, COMMANDS, "leave", Command(leave, ""))
    assert await user.say("/leave") == "A plugin failed with SystemExit: 2"


async def test_steering_that_a_dead_process_left_is_shown_as_waiting(user, harness, model):
    with harness.tree.lease() as gen:
        session = await gen[SESSIONS].open("s", Options().cwd)
    Events.TURN_START.append(session, {"turn": 1})
    session.append(Events.USER_MESSAGE, Message.user("Format it").to_json())
    Events.STEERED.append(session, {"message": Message.user("Use tabs").to_json()})
    session.close()
    waiting = user.conversation.state.waiting

    await user.say("/resume s")
    assert list(waiting.values()) == ["Use tabs"]
    await user.say("/new")
    assert not waiting

    model.will("Fine.")
    await user.say("/resume s")
    await user.say("Go on")
    assert not waiting and model.requests[-1].texts() == ["Format it", "Use tabs", "Go on"]


async def test_a_message_that_comes_as_the_turn_closes_gets_a_turn(harness, user, model):
    async def write_late(*_):
        if len(model.requests) == 1:
            await user.conversation.enter("Late").accepted.wait()

    model.will("One.", "Two.")
    await listen(harness, TURN_ENDING, write_late)
    await user.say("Go")
    await user.conversation.idle()
    assert [request.texts() for request in model.requests] == [["Go"], ["Go", "Late"]]
