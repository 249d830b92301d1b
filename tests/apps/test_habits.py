"""Flags, keys and methods of daily work, each in the front end that has it."""

import json
import re
import signal
import subprocess
from subprocess import DEVNULL, PIPE

import pytest

from tests.support import front_ends
from tests.support.harness import model, work
from tests.support.model_server import Gate, Say, call
from tests.support.parts import DSH, ROOT
from tests.support.terminal import CTRL_D, chat

__all__ = ["chat", "model", "work"]

ESC, CTRL_O = "\x1b", "\x0f"
PLUGIN = """\
from dsh_agent.seam import PROMPT, ROLES, Role
from dsh_conversation.seam import STATUS
from dsh_core import add_option, plugin

@plugin
def mine(ctx):
    ticket = add_option(ctx, "--ticket", default="")
    ctx.contribute(PROMPT, "ticket", lambda gen, caller: ticket())
    ctx.contribute(STATUS, "ticket", lambda chat, gen: ticket())
    ctx.contribute(ROLES, "pirate", Role(system="You are a pirate."))
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    return {"id": "mine", "name": "./mine.py:mine"}


@pytest.fixture
def headless(model, work, tmp_path, mine):
    def run(*args, input=""):
        command = [DSH, "headless", "--patch", model.patch(tmp_path, mine), *args]
        done = subprocess.run(command, input=input, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


def test_headless_continues_the_newest_session_with_its_model_and_rights(headless, model, work):
    assert "no session to continue" in headless("-c", "Go")[2]
    model.will("One.", call("write", file_path="a.txt", content=""), "Two.")
    headless("--model", "mock/other", "--sandbox", "read-only", "--role", "pirate", "--ticket", "T-17", "First")
    assert "pirate" in model.requests[0].system and "T-17" in model.requests[0].system

    headless("/skills")
    assert headless("-c", "Second")[:2] == (0, "Two.\n")
    assert model.requests[-1].texts("assistant") == ["One."] and model.requests[-1].body["model"] == "other"
    assert not (work / "a.txt").exists()
    code, _, err = headless("--resume", "absent", "Go")
    assert code == 1 and "no session 'absent'" in err


def test_headless_runs_a_known_command_unless_it_follows_two_dashes(headless, model):
    model.reply = "Fine."
    code, out, _ = headless("/help")
    assert code == 0 and "/rewind" in out and not model.requests
    assert headless("/effort", "immense")[0] == 1
    headless("--", "/help")
    headless("/nope", "at", "all", input="See @/etc/passwd")
    assert [request.texts() for request in model.requests] == [["/help"], ["/nope at all\n\nSee @/etc/passwd"]]


def test_headless_answers_in_a_schema(headless, model, work):
    schema = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
    (work / "total.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(schema).encode())
    model.reply = lambda request: call("final_result", total=7) if "final_result" in request.tools else '{"total": 7}'
    assert headless("--output-schema", "total.json", "Add")[:2] == (0, '{"total":7}\n')

    (work / "total.json").write_text("{oops")
    code, _, err = headless("--output-schema", "total.json", "Add")
    assert code == 2 and "total.json is not JSON" in err and "line 1" in err


def test_a_signal_ends_headless_though_its_reader_has_stalled(model, work, tmp_path):
    model.will(Say(*["word " * 2000] * 40, call("bash", command="sleep 600")))
    command = [DSH, "headless", "--patch", model.patch(tmp_path), "--json", "--session-id", "s", "Go"]
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE) as process:
        next(line for line in process.stdout if b"text_delta" in line)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143


def test_a_composition_that_lists_its_own_rows_needs_no_conversation_row(model, work, tmp_path):
    model.will("Fine.")
    patch = model.patch(tmp_path, {"id": "app-headless", "name": "app-headless"})
    assert subprocess.check_output([DSH, "--profile", "bare", "--patch", patch, "Go"], stdin=DEVNULL) == b"Fine.\n"


def test_a_conversation_row_that_is_disabled_is_not_put_back_unasked(model, work, tmp_path):
    patch = model.patch(tmp_path, {"id": "conversation", "disabled": True})
    done = subprocess.run([DSH, "headless", "--patch", patch, "Go"], stdin=DEVNULL, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "dsh: The row 'conversation' is disabled, and 'app-headless' needs it. Enable it.\n"


def test_the_manuals_front_end_runs(model, work, tmp_path):
    page = (ROOT / "docs/conversation.md").read_text()
    (work / "lines.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (work / "lines.yml").write_text(re.search(r"put `(.*?)` in `lines.yml`", page)[1])
    model.will("Hello.")
    command = [DSH, "--profile", "lines.yml", "--patch", model.patch(tmp_path), "Say hello", "/context"]
    out = subprocess.check_output(command, text=True)
    assert out.startswith("Hello.\n") and "Estimated tokens" in out


def test_the_chat_shows_live_output_expands_results_and_stops_on_escape(chat, model, mine):
    model.will(call("bash", command="seq 101 140"), call("bash", command="echo ear''ly; sleep 600"))
    terminal = chat("--ticket", "T-17", "Go", rows=[mine])
    terminal.sees("early")
    terminal.sees("T-17 · gen")
    assert "120" not in terminal.text.partition("> Go")[2]
    terminal.type(CTRL_O)
    terminal.sees("119\n120\n121")
    terminal.type(ESC)
    terminal.rests("Stopped.")
    assert "(interrupted)" in terminal.text
    terminal.says("!echo pl''um", "plum")
    terminal.type(CTRL_D)
    assert terminal.ends() == 0

    model.will(call("bash", command="git status"), call("bash", command="git status -s"), "Over.")
    terminal = chat("--resume", rows=[{"id": "approval", "config": {"ask": ["bash"]}}])
    terminal.sees("Resume which session?")
    terminal.says("1", "Resumed")
    terminal.type("Look\r")
    terminal.sees("commands that start with `git status`")
    terminal.sees("Type y, a or n")
    terminal.type("n too wordy\r")
    terminal.sees("│ git status -s")
    terminal.sees("Type y, a or n")
    terminal.type("p\r")
    terminal.rests("Over.")
    assert "git status (denied)" in terminal.text and "too wordy" in model.requests[-1].results[-2]


async def test_a_prompt_that_the_sdk_acknowledged_outlives_its_process(model, work, tmp_path):
    def prompt(client, text):
        client.ask("session/prompt", sessionId="s", contentBlocks=[{"type": "text", "text": text}])

    model.will(Say(gate := Gate()), "Second.", "Third.", "Fourth.", "Mine.")
    patch = model.patch(tmp_path)
    async with front_ends.over_stdio(front_ends.Sdk, patch, work) as first:
        prompt(first, "One")
        gate.wait()
        for text in ("Two", "/rewind 99", "/init briefly", "Four"):
            prompt(first, text)
        first.process.kill()
    async with front_ends.over_stdio(front_ends.Sdk, patch, work) as second:
        second.ask("session/resume", sessionId="s")
        second.ask("session/wait", sessionId="s")
        items = second.ask("session/transcript", sessionId="s")["items"]
        said = [item["text"].split()[-1] for item in items if item["type"] in ("user", "text")]
        assert said == ["One", "Two", "Second.", "briefly", "Third.", "Four", "Fourth."]
        assert "Give the number of turns" in second.told("session.item")
        assert "rewind" in [command["name"] for command in second.ask("session/commands", sessionId="s")["commands"]]

        second.ask("session/close", sessionId="s")
        command = [DSH, "headless", "--patch", patch, "--session-id", "s", "Free?"]
        assert subprocess.check_output(command, stdin=DEVNULL) == b"Mine.\n"


async def test_an_sdk_client_that_did_not_ask_for_commands_sends_them_as_text(model, work, tmp_path):
    class Plain(front_ends.Sdk):
        def begin(self, work):
            self.ask("initialize")

    model.will("Fine.")
    async with front_ends.over_stdio(Plain, model.patch(tmp_path), work) as client:
        assert await client.say("/help") == "[]"
    assert model.requests[0].texts() == ["/help"]


async def test_an_editor_is_told_to_log_in_and_can_fill_a_form(model, work, tmp_path):
    class Editor(front_ends.Acp):
        def begin(self, work):
            self.ask("initialize", protocolVersion=1, clientCapabilities={"elicitation": {"form": {}}})
            self.id = self.ask("session/new", cwd=str(work))["sessionId"]

        def reply(self, method, params):
            from acp.schema import CreateFormSessionElicitationRequest

            form = CreateFormSessionElicitationRequest.model_validate(params).requested_schema
            return {"action": "accept", "content": dict.fromkeys(form.properties, "Quince")}

    model.will(call("ask_user_question", questions=[{"id": "q", "question": "Which fruit?"}]), "Fine.")
    async with front_ends.over_stdio(Editor, model.patch(tmp_path), work) as editor:
        await editor.say("Ask")
        assert "Quince" in model.requests[1].results[0]
    async with front_ends.over_stdio(Editor, model.patch(tmp_path, apiKeyEnv="MOCK_KEY"), work) as editor:
        with pytest.raises(AssertionError, match=r"-32000.*MOCK_KEY"):
            await editor.say("Hello")


def test_a_folder_of_an_unknown_user_is_a_usage_error(work):
    done = subprocess.run([DSH, "headless", "--add-dir", "~no-such-user", "Go"], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.endswith("'~no-such-user' is not a folder\n")


@pytest.mark.parametrize("words", [("headless", "Go"), ("web",)])
def test_a_mistyped_role_is_refused_before_anything_is_stored(model, work, tmp_path, mine, home, words):
    command = [DSH, *words, "--patch", model.patch(tmp_path, mine), "--role", "pirat"]
    done = subprocess.run(command, stdin=DEVNULL, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (2, "dsh: There is no role 'pirat'. The roles are: pirate.\n")
    assert not list(home.glob("sessions/*/*"))


def test_the_chat_refuses_a_mistyped_role_and_advises_only_what_can_help(chat, headless, model, mine, home):
    terminal = chat("--role", "pirat", "Go", rows=[mine])
    assert terminal.ends() == 2 and "The roles are: pirate." in terminal.text
    assert not list(home.glob("sessions/*/*"))

    model.reply = "Arr."
    headless("--session-id", "s", "--role", "pirate", "Go")
    without_the_role = chat("--session-id", "s", "Again")
    without_the_role.rests("Start the chat again with --role")
    mistyped_model = chat("--model", "mokc/m")
    mistyped_model.rests("/model chooses one")
    assert "/retry" not in without_the_role.text + mistyped_model.text
