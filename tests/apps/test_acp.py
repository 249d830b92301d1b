"""`dsh --profile acp`, driven by the official client, which checks each message against the protocol's schema."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from itertools import product

import pytest

from tests.support import front_ends
from tests.support.model_server import Fail, Gate, ModelServer, Say, Think, call
from tests.support.parts import DSH, ROOT

ESCALATE = {"description": "x", "sandbox_permissions": "danger-full-access", "justification": "It needs more."}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
UNTITLED = {"id": "session-title", "disabled": True}


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


class Editor:
    def __init__(self, project):
        self.agent = self.process = self.id = None
        self.updates, self.asked, self.choices, self.wire = [], [], [], []
        self._project = str(project)
        self._news = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(plain(update))
        self._news.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        """Picks the option of the next kind in `choices`; with none left, the dialog stays open."""
        self.asked.append(plain(tool_call))
        self._news.set()
        if not self.choices:
            await asyncio.Future()
        kind = self.choices.pop(0)
        if isinstance(kind, Exception):
            raise kind
        chosen = [{"outcome": "selected", "optionId": option.option_id} for option in options if option.kind == kind]
        return {"outcome": chosen[0] if chosen else {"outcome": "cancelled"}}

    def observe(self, event):
        if event.direction == "incoming":
            self.wire.append(event.message)
            self._news.set()

    async def until(self, condition):
        while not condition():
            self._news.clear()
            await self._news.wait()

    async def new(self, *servers):
        opened = await self.agent.new_session(cwd=self._project, mcp_servers=list(servers))
        self.id = opened.session_id
        return opened

    async def load(self, id):
        self.id = id
        return await self.agent.load_session(cwd=self._project, session_id=id, mcp_servers=[])

    async def prompt(self, *blocks):
        blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
        return await self.agent.prompt(session_id=self.id, prompt=blocks)

    async def run(self, *blocks):
        return (await self.prompt(*blocks)).stop_reason

    def begin(self, text):
        return asyncio.ensure_future(self.run(text))

    def of(self, kind):
        return [update for update in self.updates if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message"):
        return "".join(update["content"].get("text", "") for update in self.of(f"{kind}_chunk"))


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
async def start(model, tmp_path, project, caplog):
    import acp  # slow, so not while tests are collected

    async def start(*rows, new=True):
        editor = Editor(project)
        patch = model.patch(tmp_path, UNTITLED, *rows, window=100_000_000)
        options = {"env": os.environ, "cwd": tmp_path, "observers": [editor.observe]}
        spawn = acp.spawn_agent_process(editor, DSH, "--profile", "acp", "--patch", patch, **options)
        editor.agent, editor.process = await stack.enter_async_context(spawn)
        editor.greeting = await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        if new:
            await editor.new()
        return editor

    async with AsyncExitStack() as stack:
        yield start
    assert "validation error" not in str([record.exc_info for record in caplog.get_records("call")])


async def refusal(request):
    import acp

    with pytest.raises(acp.RequestError) as raised:
        await request
    return raised.value.code, str(raised.value)


def logged(home):
    (log,) = home.glob("sessions/*/*/events.jsonl")
    return [json.loads(line) for line in log.read_bytes().splitlines()[1:]]


async def test_a_turn_streams_live_with_its_tool_calls_diffs_and_plan(start, model, project):
    (notes := project / "notes.txt").write_text("alpha\n```\n")
    todos = [{"content": "Edit", "status": "in_progress"}]
    model.will(Say(Think("Hm."), "Looking.", gate := Gate(), call("read", file_path="notes.txt"), tokens=(100, 7)))
    model.will(call("edit", file_path="notes.txt", old_string="alpha", new_string="beta"))
    model.will(call("read", file_path="none.txt"), call("todo_write", todos=todos), " Done.")
    editor = await start()
    turn = asyncio.ensure_future(editor.prompt("Change it."))
    await editor.until(lambda: editor.text() == "Looking.")
    gate.open()
    response = await turn

    assert (response.stop_reason, response.usage.input_tokens, response.usage.output_tokens) == ("end_turn", 140, 27)
    assert (editor.text("agent_thought"), editor.text()) == ("Hm.", "Looking. Done.")
    calls, results = editor.of("tool_call"), editor.of("tool_call_update")
    assert [(each["title"], each["kind"]) for each in calls[:2]] == [
        ("read notes.txt", "read"),
        ("edit notes.txt", "edit"),
    ]
    assert [each["toolCallId"] for each in results] == [each["toolCallId"] for each in calls]
    assert [each["status"] for each in results] == ["completed", "completed", "failed", "completed"]
    assert calls[0]["locations"] == [{"path": str(notes)}]
    assert results[0]["content"][0]["content"]["text"].startswith("````\n")
    diff = {"type": "diff", "path": str(notes), "oldText": "alpha\n```\n", "newText": "beta\n```\n"}
    assert (results[1]["content"], notes.read_text()) == ([diff], diff["newText"])
    assert editor.of("plan")[0]["entries"] == [{**todos[0], "priority": "medium"}]
    assert [editor.of("usage_update")[0][key] for key in ("used", "size")] == [107, 100_000_000]


async def test_a_session_is_listed_and_loaded_by_another_process(start, model, project, tmp_path):
    (project / "notes.txt").write_text("alpha\n")
    model.will(Say(Think("Hm."), call("read", file_path="notes.txt")), "Alpha.", "Again.")
    first, second = await start(), await start(new=False)
    await first.run("What is in it?")
    assert f"process {first.process.pid} " in (await refusal(second.load(first.id)))[1]
    first.process.stdin.close()
    await first.process.wait()

    (listed,) = (await second.agent.list_sessions(cwd=str(project))).sessions
    assert (listed.session_id, listed.cwd) == (first.id, str(project))
    assert (await second.agent.list_sessions(cwd=str(tmp_path))).sessions == []
    assert (await refusal(second.load("none")))[0] == -32002
    code, message = await refusal(second.agent.load_session(cwd=str(tmp_path), session_id=first.id))
    assert str(project) in message, code

    assert second.greeting.agent_capabilities.load_session
    await second.load(first.id)
    assert [update["sessionUpdate"] for update in second.updates[:5]] == [
        *("user_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "agent_message_chunk")
    ]
    assert second.of("tool_call_update") == first.of("tool_call_update")
    await second.agent.close_session(session_id=first.id)
    assert (await refusal(second.run("Hello?")))[0] == -32002
    assert subprocess.run([DSH, "sessions", "rewind", first.id, "1"], cwd=project).returncode == 0
    await second.agent.resume_session(session_id=first.id, cwd=str(project))
    await second.run("Once more.")
    assert (second.text("user_message"), second.text()) == ("What is in it?", "Alpha.Again.")
    assert model.requests[-1].texts("assistant") == ["Alpha."]


async def test_a_cancel_ends_the_turn_and_those_waiting_and_keeps_the_session(start, model):
    model.will(Say("Half", Gate()), call("bash", command="sleep 600", description="x"), "Next.")
    editor = await start()
    turns = [editor.begin("One."), editor.begin("Queued.")]
    await editor.until(editor.text)
    await editor.agent.cancel(session_id=editor.id)
    assert await asyncio.gather(*turns) == ["cancelled", "cancelled"]

    turn = editor.begin("Two.")
    await editor.until(lambda: editor.of("tool_call"))
    await editor.agent.cancel(session_id=editor.id)
    assert await turn == "cancelled"
    assert [update["status"] for update in editor.of("tool_call_update")] == ["failed"]

    await editor.agent.cancel(session_id=editor.id)
    assert await editor.run("Three.") == "end_turn"
    assert model.requests[-1].texts("assistant") == ["Half"]
    assert "Queued." not in str(model.requests[-1].body)


async def test_only_a_clear_yes_grants_a_permission_request(start, model, tmp_path):
    editor = await start()
    choices = {"once": "allow_once", "no": "reject_once", "closed": None, "error": OSError(), "always": "allow_always"}
    editor.choices += choices.values()
    for name in [*choices, "always"]:
        model.will(call("bash", command=f"echo x >> {tmp_path}/made-{name}", **ESCALATE), "Done.")
        assert await editor.run("Go.") == "end_turn"

    assert [each["toolCallId"] for each in editor.asked] == [each["toolCallId"] for each in editor.of("tool_call")[:5]]
    assert "danger-full-access" in str(editor.asked[0]["content"]) and "made-once" in editor.asked[0]["title"]

    model.will(call("bash", command=f"touch {tmp_path}/made-unanswered", **ESCALATE))
    turn = editor.begin("Go.")
    await editor.until(lambda: len(editor.asked) == 6)
    await editor.agent.cancel(session_id=editor.id)
    assert await turn == "cancelled"
    assert {made.name: made.read_text() for made in tmp_path.glob("made-*")} == {
        "made-once": "x\n",
        "made-always": "x\nx\n",
    }


async def test_a_subagents_calls_and_requests_show_in_its_parents_session(start, model, tmp_path):
    model.will(call("subagent", description="Look", prompt="Look."))
    model.will(call("bash", command=f"touch {tmp_path}/made", **ESCALATE), "The child's words.", "Delegated.")
    editor = await start()
    editor.choices.append("allow_once")
    await editor.run("Go.")

    parent, child = editor.of("tool_call")
    assert (editor.asked[0]["toolCallId"], editor.text()) == (child["toolCallId"], "Delegated.")
    done = [update["toolCallId"] for update in editor.of("tool_call_update") if update["status"] == "completed"]
    assert done == [child["toolCallId"], parent["toolCallId"]]
    assert (tmp_path / "made").exists()
    assert len((await editor.agent.list_sessions()).sessions) == 1


async def test_modes_set_the_sandbox_and_an_approved_plan_leaves_plan_mode(start, model, project):
    editor = await start(new=False)
    assert (await editor.new()).modes.current_mode_id == "workspace-write"
    for mode in ("read-only", "workspace-write", "plan"):
        await editor.agent.set_session_mode(session_id=editor.id, mode_id=mode)
        model.will(call("write", file_path=mode, content="x"), "Done.")
        await editor.run("Write.")
    assert (await refusal(editor.agent.set_session_mode(session_id=editor.id, mode_id="fast")))[0] == -32602

    editor.choices.append("allow_once")
    model.will(call("exit_plan_mode", plan="Write it."), call("write", file_path="planned", content="x"), "Done.")
    await editor.run("Plan.")
    assert [each["kind"] for each in editor.asked] == ["switch_mode"]
    assert [update["currentModeId"] for update in editor.of("current_mode_update")] == ["workspace-write"]
    assert sorted(os.listdir(project)) == ["planned", "workspace-write"]


async def test_only_the_modes_that_the_role_allows_are_offered(start):
    editor = await start(
        {"id": "r", "name": "agent-role", "config": {"sandbox": "read-only", "default": True}}, new=False
    )
    modes = (await editor.new()).modes
    assert (modes.current_mode_id, [mode.id for mode in modes.available_modes]) == ("read-only", ["plan", "read-only"])
    assert (await refusal(editor.agent.set_session_mode(session_id=editor.id, mode_id="workspace-write")))[0] == -32602


async def test_attachments_and_commands_reach_the_model(start, model, project, home):
    (skill := home / "skills" / "greet" / "SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Says hello\n---\nBow first.")
    model.reply = "Fine."
    editor = await start()
    await editor.until(lambda: editor.updates)
    assert "sessionId" in editor.wire[1]["result"]  # an editor drops updates for a session that it does not know
    assert {"compact", "greet"} <= {command["name"] for command in editor.updates[0]["availableCommands"]}

    await editor.run("/compact")
    assert (editor.text(), model.requests) == ("Nothing to compact.", [])
    await editor.run(
        "/greet the guests",
        {"type": "resource_link", "name": "x", "uri": (project / "a b.txt").as_uri() + "#L2"},
        {"type": "resource", "resource": {"uri": "untitled:1", "text": "Not saved yet."}},
        {"type": "image", "mimeType": "image/png", "data": PIXEL},
    )
    sent = str(model.requests[0].messages[1:])
    assert all(part in sent for part in ("Bow first.", "the guests", f"@{project}/a b.txt#L2", "Not saved yet."))
    assert PIXEL in str(logged(home))


async def test_each_ending_has_its_stop_reason_or_error(start, model):
    model.will(Say("Cut", cut_off=True), Fail(401, "bad key"), Fail(500, headers={"Retry-After": "0"}), "Back.")
    editor = await start({"id": "agent-loop", "config": {"maxSteps": 2}})
    assert await editor.run("One.") == "max_tokens"
    code, message = await refusal(editor.run("Two."))
    assert code == -32603 and "bad key" in message
    assert await editor.run("Three.") == "end_turn"
    assert "[dsh]" in editor.text("agent_thought")
    model.reply = lambda request: call("todo_write", todos=[])
    assert await editor.run("Four.") == "max_turn_requests"


async def test_an_editors_mcp_servers_belong_to_the_session_that_named_them(start, model):
    from acp.schema import HttpMcpServer, McpServerStdio, SseMcpServer

    script = str(ROOT / "tests" / "tools" / "official_server.py")
    peer = McpServerStdio(name="My peer", command=sys.executable, args=[script], env=[])
    editor = await start(new=False)
    secret = [{"name": "Authorization", "value": "hunter2"}]
    code, message = await refusal(editor.new(HttpMcpServer(type="http", name="bad", url="ftp://x", headers=secret)))
    assert code == -32602 and "url" in message and "hunter2" not in message
    assert (await editor.agent.list_sessions()).sessions == []

    await editor.new(peer, SseMcpServer(type="sse", name="old", url="http://127.0.0.1:9", headers=[]))
    model.will(call("mcp__My_peer__add", a=20, b=22), "Sum.", call("mcp__My_peer__add", a=20, b=22), "None.")
    await editor.run("Add.")
    assert "42" in model.requests[1].results[0]
    assert "'old' was left out" in editor.text("agent_thought")

    await editor.new()
    await editor.run("Add.")
    assert not [name for name in model.requests[2].tools if name.startswith("mcp__")]
    assert "42" not in model.requests[3].results[0]


async def test_the_connection_its_turn_and_its_requests_last_through_a_reload(start, model, tmp_path, home):
    model.will(Say("Half", gate := Gate(), call("bash", command=f"touch {tmp_path}/made", **ESCALATE)))
    model.will(call("subagent", description="x", prompt="Look."), call("glob", pattern="*"), "Seen.", " and done.")
    editor = await start()
    editor.choices.append("allow_once")
    turn = editor.begin("Go.")
    await editor.until(editor.text)
    rows = [{"id": "app-acp", "inject": ["sessions"]}, {"id": "agent-pool", "config": {"maxAgents": 3}}]
    model.patch(tmp_path, UNTITLED, *rows)
    editor.process.send_signal(signal.SIGHUP)
    assert b"app-acp" in await editor.process.stderr.readline()
    gate.open()

    assert (await turn, editor.text()) == ("end_turn", "Half and done.")
    assert [each["title"].split()[0] for each in editor.of("tool_call")] == ["bash", "subagent", "glob"]
    assert [editor.of("usage_update")[index]["size"] for index in (0, -1)] == [100_000_000, 128_000]
    assert (tmp_path / "made").exists()
    assert await editor.new()


NOISY = """
import logging
from dsh_agent.seam import BEFORE_STEP
from dsh_core import plugin

print("noise on import")

def step(gen, caller):
    print("noise in a step", end="")
    logging.getLogger("dsh").warning("Mind the gap.")

@plugin
def noisy(ctx):
    ctx.on(BEFORE_STEP, step)
"""


async def test_bad_frames_get_errors_and_the_server_lives_on(start, model, tmp_path, caplog):
    (tmp_path / "noisy.py").write_text(NOISY)
    editor = await start({"id": "noisy", "name": "./noisy.py:noisy"})
    frames = [b"{oops", b"\xff", b"[]", b"z" * (33 << 20), b'{"id": "a", "method": "session/dance"}']
    frames += [b'{"id": "b", "method": "session/new", "params": {"cwd": 7}}', b'{"method": "session/cancel"}']
    editor.process.stdin.write(b"\r\n".join([*frames, b""]))
    await editor.process.stdin.drain()
    await editor.until(lambda: any(message.get("id") == "b" for message in editor.wire))
    codes = [message["error"]["code"] for message in editor.wire if "error" in message]
    assert codes == [-32700, -32700, -32600, -32600, -32601, -32602]

    for cwd in ("project", "/no/such"):
        assert "absolute path of a folder" in (await refusal(editor.agent.new_session(cwd=cwd)))[1]
    audio, image = ({"type": type, "data": "", "mimeType": "x"} for type in ("audio", "image"))
    assert [(await refusal(editor.run(block)))[0] for block in (" ", audio, image)] == [-32602] * 3

    model.will("y" * 10_000_000)
    assert await editor.run("x" * 10_000_000) == "end_turn"
    assert (model.requests[0].texts(), editor.text()) == (["x" * 10_000_000], "y" * 10_000_000)
    assert "Mind the gap." in editor.text("agent_thought")
    editor.process.stdin.close()
    noise = await editor.process.stderr.read()
    assert all(words in noise for words in (b"noise on import", b"noise in a step", b"Mind the gap."))
    assert "pars" not in caplog.text


@pytest.mark.parametrize(("how", "code"), [("vanish", 0), ("terminate", 143)])
async def test_the_end_of_a_connection_cancels_its_turns_and_keeps_their_text(start, model, home, how, code):
    model.will(Say("Half", Gate()))
    editor = await start()
    turn = editor.begin("Go.")
    await editor.until(editor.text)
    if how == "vanish":
        editor.process._transport.get_pipe_transport(1).close()
        editor.process.stdin.close()
    else:
        editor.process.terminate()

    assert (await editor.process.stderr.read(), await editor.process.wait()) == (b"", code)
    assert logged(home)[-1]["data"]["reason"]["kind"] == "aborted"
    assert logged(home)[-3]["data"]["message"]["content"] == [{"type": "text", "text": "Half"}]
    await asyncio.gather(turn, return_exceptions=True)


async def test_a_turn_waits_for_an_editor_that_is_not_reading(start, model, home):
    model.will(Say("y" * 3_000_000, call("todo_write", todos=[])), "Too far.")
    editor = await start()
    editor.process._transport.get_pipe_transport(1).pause_reading()
    turn = editor.begin("Go.")
    while not any(b'"step/end"' in log.read_bytes() for log in home.glob("sessions/*/*/events.jsonl")):
        await asyncio.sleep(0.01)
    await editor.agent.cancel(session_id=editor.id)
    while not any(b'"turn/end"' in log.read_bytes() for log in home.glob("sessions/*/*/events.jsonl")):
        await asyncio.sleep(0.01)
    editor.process._transport.get_pipe_transport(1).resume_reading()
    assert (await turn, len(editor.text()), len(model.requests)) == ("cancelled", 3_000_000, 1)


async def test_a_cwd_that_no_folder_can_have_is_a_bad_param(model, project, tmp_path):
    async with front_ends.over_stdio(front_ends.Acp, model.patch(tmp_path), project) as editor:
        for method, cwd in product(("session/list", "session/new"), ("/a\0b", "/a\ud800")):
            editor.write(id=0, method=method, params={"cwd": cwd})
            error = next(reply for reply in map(json.loads, editor.process.stdout) if "id" in reply)["error"]
            assert error["code"] == -32602 and f"{cwd!r} is not" in error["message"]
        assert editor.ask("session/list", cwd=str(tmp_path / "removed")) == {"sessions": []}
