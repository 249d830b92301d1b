"""`dsh --profile sdk`, as a real process on real pipes."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import count

import pytest

from tests.support.model_server import Fail, Gate, ModelServer, Say, Think, call
from tests.support.parts import DSH, missing, shared

SDK_PYTHON = os.environ.get("DSH_SDK_PYTHON")  # read now: each test starts with the DSH_ variables cleared
ESCALATE = {"description": "x", "sandbox_permissions": "danger-full-access", "justification": "It needs more."}


class Client:
    def __init__(self, process):
        self.process = process
        self.heard = []
        self._ids = count(1)

    def write(self, data):
        self.process.stdin.write(data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method, **params):
        self.write({"jsonrpc": "2.0", "id": (id := next(self._ids)), "method": method, "params": params})
        return id

    def until(self, wanted):
        """Every line must be JSON, so each test also shows that the wire is clean."""
        while line := self.process.stdout.readline():
            self.heard.append(message := json.loads(line))
            if wanted(message):
                return message
        pytest.fail(f"the server hung up: {self.process.stderr.read().decode()}")

    def answer(self, id):
        return self.until(lambda message: message.get("id") == id and "method" not in message)

    def ask(self, method, **params):
        answer = self.answer(self.send(method, **params))
        assert "error" not in answer, answer
        return answer["result"]

    def refusal(self, method, **params):
        return self.answer(self.send(method, **params))["error"]

    def prompt(self, text, id="s", method="session/prompt"):
        return self.ask(method, sessionId=id, contentBlocks=[{"type": "text", "text": text}])

    def run(self, text, id="s"):
        self.prompt(text, id)
        self.ask("session/wait", sessionId=id)
        return self.events("turn/end")[-1]["reason"]["kind"]

    def next(self, method):
        return self.until(lambda message: message.get("method") == method)

    def told(self, method):
        return [message["params"] for message in self.heard if message.get("method") == method]

    def events(self, type):
        return [told["event"]["data"] for told in self.told("session.event") if told["event"]["type"] == type]


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def start(model, tmp_path, project):
    def start(*rows, profile="sdk", **initialize):
        patch = model.patch(tmp_path, {"id": "session-title", "disabled": True}, *rows, window=100_000_000)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([DSH, "--profile", profile, "--patch", patch], cwd=project, **pipes)
        stack.callback(stop, process)
        client = Client(process)
        client.ask("initialize", **initialize)
        return client

    def stop(process):
        process.kill()
        with suppress(BrokenPipeError), process:
            pass

    with ExitStack() as stack:
        yield start


def logged(home):
    (log,) = home.glob("sessions/*/s/events.jsonl")
    return [json.loads(line) for line in log.read_bytes().splitlines()[1:]]


OFFICIAL = """
import json, sys
from deepseek_harness import DeepSeekHarness
from deepseek_harness.errors import JsonRpcError

def harness():
    return DeepSeekHarness(dsh_bin=sys.argv[1], base_url=sys.argv[2], api_key="sk-mock", patches=(sys.argv[3],))

def brief(result):
    return [result.final_response, result.finish_reason, sorted({told.method for told in result.notifications})]

out = []
with harness() as dsh:
    session = dsh.start_session("s")
    out += [brief(session.run("What is in notes.txt?")), brief(session.run("Fail.")), brief(session.run("Delegate."))]
    out.append(session.set_working_directory("sub"))
    process = dsh.client._proc
out.append(process.returncode)
with harness() as dsh:
    for attempt in (lambda: dsh.run("Hello?", session_id="s"), lambda: dsh.resume_session("none")):
        try:
            attempt()
        except JsonRpcError as error:
            out.append(error.code)
    session = dsh.resume_session("s")
    out += [session.get_working_directory(), session.run("Again.").final_response]
print(json.dumps(out))
"""


def test_the_official_client_runs_unchanged(model, project, tmp_path):
    python = SDK_PYTHON or missing("DSH_SDK_PYTHON does not name a Python that has deepseek-harness-sdk")
    (project / "sub").mkdir()
    (project / "notes.txt").write_text("alpha\n")
    (patch := tmp_path / "patch.yml").write_text("- {id: session-title, disabled: true}")
    model.will(call("read", file_path="notes.txt"), "Alpha.", Fail(401))
    model.will(call("subagent", description="x", prompt="Look."), "Seen.", "Delegated.", "Still here.")

    done = subprocess.run([python, "-c", OFFICIAL, DSH, model.url, patch], cwd=project, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    plain, sub = ["session.event", "session.status"], str(project / "sub")
    assert json.loads(done.stdout) == [
        ["Alpha.", "completed", plain],
        ["", "error", plain],
        ["Delegated.", "completed", [*plain, "subagent.finished", "subagent.started"]],
        *(sub, 0, -32603, -32603, sub, "Still here."),
    ]
    assert "alpha" in model.requests[-1].results[0]
    assert (model.requests[0].body["model"], model.requests[0].key) == ("deepseek-v4-flash", "sk-mock")


def test_a_turn_has_the_events_of_dshs_own_transcript_in_their_order(start, model, project, home):
    (project / "notes.txt").write_text("alpha\n")
    model.will(call("read", file_path="notes.txt"), "Alpha.")
    client = start()
    client.run("What is in notes.txt?")

    def outline(messages):
        types = [m["params"]["event"]["type"] for m in messages if m.get("method") == "session.event"]
        return [type for type in types if type.startswith(("turn/", "step/", "tool/", "assistant/"))]

    theirs = shared("dsh/samples/sdk-transcript.jsonl").read_bytes().splitlines()
    assert outline(client.heard) == outline(json.loads(line)["message"] for line in theirs)
    assert [told["event"] for told in client.told("session.event")] == logged(home)
    assert not client.told("session.delta")


def test_deltas_arrive_live_and_a_cancel_keeps_them_and_drops_the_queue(start, model):
    model.will(Say(Think("Hm."), "Half", Gate(), " never"), "Next.")
    client = start(capabilities={"deltas": True})
    client.prompt("One.")
    client.until(lambda message: message.get("params", {}).get("text") == "Half")
    client.prompt("Queued.")

    assert client.ask("session/cancel", sessionId="s") == {"cancelled": True}
    assert client.ask("session/cancel", sessionId="s") == {"cancelled": False}
    assert [(d["kind"], d["text"]) for d in client.told("session.delta")] == [("reasoning", "Hm."), ("text", "Half")]
    assert [end["reason"]["kind"] for end in client.events("turn/end")] == ["aborted"]
    assert client.run("Two.") == "completed"
    assert model.requests[1].texts("assistant") == ["Half"]
    assert "Queued." not in str(model.requests[1].body)


def test_a_prompt_waits_for_its_turn_and_a_steer_does_not(start, model):
    model.will(Say("First.", gate := Gate()), "Steered.", "Second.")
    client = start()
    client.prompt("One.")
    gate.wait()
    client.prompt("Two.")
    client.prompt("Also this.", method="session/steer")
    gate.open()
    client.ask("session/wait", sessionId="s")

    assert [request.texts()[-1] for request in model.requests] == ["One.", "Also this.", "Two."]
    assert len(client.events("turn/end")) == 2
    assert [told["status"] for told in client.told("session.status")] == ["running", "idle"]


def test_approvals_are_granted_denied_and_withdrawn(start, model, tmp_path):
    client = start(capabilities={"approvals": True})
    replies = {"once": {"result": {"answer": "once"}}, "deny": {"result": {"answer": "deny"}}}
    for name, reply in {**replies, "odd": {"result": 7}, "error": {"error": {}}, "cancel": None}.items():
        model.will(call("bash", command=f"touch {tmp_path}/made-{name}", **ESCALATE), "Done.")
        client.prompt("Go.")
        request = client.next("approval/request")
        assert (request["params"]["sessionId"], request["params"]["subject"]) == ("s", f"touch {tmp_path}/made-{name}")
        if reply:
            client.write({"jsonrpc": "2.0", "id": request["id"], **reply})
        client.ask("session/wait" if reply else "session/cancel", sessionId="s")

    assert client.told("request.cancelled") == [{"id": request["id"]}]
    assert [made.name for made in tmp_path.glob("made-*")] == ["made-once"]


def test_a_client_that_did_not_opt_in_is_never_asked(start, model, tmp_path):
    model.will(call("bash", command=f"touch {tmp_path}/made", **ESCALATE), "Refused.")
    client = start(capabilities={"warnings": True})
    assert client.run("Go.") == "completed"
    assert not client.told("approval/request")
    assert not (tmp_path / "made").exists()
    assert client.told("warning")


def test_the_model_can_ask_the_client_a_question(start, model):
    model.will(call("ask_user_question", questions=[{"id": "q", "question": "Tabs?"}]), "Fine.")
    client = start(capabilities={"approvals": True, "questions": True})
    client.prompt("Go.")
    request = client.next("question/request")
    client.write({"jsonrpc": "2.0", "id": request["id"], "result": {"answers": ["Spaces."]}})
    client.ask("session/wait", sessionId="s")
    assert request["params"]["questions"][0]["question"] == "Tabs?"
    assert "Spaces." in model.requests[1].results[0]


def test_each_session_has_its_own_folder_and_mode_and_a_move_grants_nothing(start, model, tmp_path, project):
    (other := tmp_path / "other").mkdir()
    client = start()
    client.ask("session/open", sessionId="here", sandbox="read-only")
    client.ask("session/open", sessionId="there", cwd=str(other))
    client.ask("session/working-directory/set", sessionId="moved", path="../other")
    for id in ("here", "there", "moved"):
        model.will(call("write", file_path=f"{id}.txt", content="x"), "Done.")
        client.run("Write.", id)
    assert list(tmp_path.glob("*/*.txt")) == [other / "there.txt"]


def test_a_session_is_opened_by_id_across_evictions_and_processes(start, model, tmp_path):
    model.will("Noted.", "Back.", "Here.")
    first, second = start(pool={"maxAgents": 1}), start(cwd=str(tmp_path))
    default = first.ask("model/default")
    assert (default["provider"], default["model"], default["contextWindow"]) == ("mock", "m", 100_000_000)
    assert first.ask("session/open", sessionId="s")["created"]
    first.run("One.")
    assert f"process {first.process.pid} " in second.refusal("session/open", sessionId="s")["message"]

    first.ask("session/open", sessionId="evicts s")
    first.run("Two.")
    first.ask("session/open", sessionId="evicts s")
    opened = second.ask("session/open", sessionId="s")
    second.run("Three.")

    assert opened == {"sessionId": "s", "cwd": str(tmp_path), "created": False, "turns": 2, "warnings": []}
    assert model.requests[-1].texts("assistant") == ["Noted.", "Back."]


def test_bad_frames_get_errors_and_the_server_lives_on(start, model):
    client = start()
    frames = [b"{oops", b"\xff\xfe", b"[" * 100_000, b"[]", b"7", b'{"id": {}, "method": "x"}', b"z" * (33 << 20)]
    codes = []
    for frame in frames:
        client.write(frame + b"\n\r\n")
        codes.append(client.answer(None)["error"]["code"])
    assert codes == [-32700] * 3 + [-32600] * 4

    assert client.refusal("session/dance")["code"] == -32601
    assert client.refusal("initialize")["code"] == -32600
    for params in ({}, {"sessionId": "s"}, {"sessionId": "s", "contentBlocks": [{"type": "text", "text": " "}]}):
        assert client.refusal("session/prompt", **params)["code"] == -32602
    assert "/no/such is not a folder" in client.refusal("session/open", sessionId="s", cwd="/no/such")["message"]
    client.write(b'\xef\xbb\xbf{"id": "crlf", "method": "model/default"}\r\n')
    assert client.answer("crlf")["result"]["model"] == "m"

    model.will("y" * 10_000_000)
    assert client.run("up\u2028\udcfc" + "x" * 10_000_000) == "completed"
    assert model.requests[0].texts()[-1] == "up\u2028\ufffd" + "x" * 10_000_000
    assert client.events("assistant/message")[0]["message"]["content"][0]["text"] == "y" * 10_000_000


NOISY = """
import os, subprocess
from dsh_agent.seam import BEFORE_STEP
from dsh_core import plugin

def noise(when):
    print(f"print {when}", end="", flush=True)
    subprocess.run(f"printf 'child {when}'" + ("; cat" if when == "step" else ""), shell=True)

noise("import")

@plugin
def noisy(ctx):
    noise("set-up")
    ctx.on(BEFORE_STEP, lambda gen, caller: noise("step"))
"""


@pytest.mark.parametrize("profile", ["sdk", "mine.yml"])
def test_what_plugins_print_goes_to_standard_error(start, model, tmp_path, project, profile):
    (project / "mine.yml").write_text("- include: sdk")
    (tmp_path / "noisy.py").write_text(NOISY)
    model.will("Quiet.")
    client = start({"id": "noisy", "name": "./noisy.py:noisy"}, profile=profile)
    assert client.run("Go.") == "completed"
    assert client.ask("shutdown") == {}
    rest, noise = client.process.communicate()
    assert (rest, client.process.returncode) == (b"", 0)
    assert all(f"{who} {when}" in noise.decode() for who in ("print", "child") for when in ("import", "set-up", "step"))


@pytest.mark.parametrize(("how", "code"), [("vanish", 0), ("terminate", 143)])
def test_the_end_of_a_connection_cancels_its_turns_and_keeps_their_text(start, model, home, how, code):
    model.will(Say("Half", Gate()))
    client = start(capabilities={"deltas": True})
    client.prompt("Go.")
    client.next("session.delta")
    if how == "vanish":
        client.process.stdout.close()
        client.process.stdin.close()
    else:
        client.process.terminate()

    assert (client.process.wait(), client.process.stderr.read()) == (code, b"")
    assert logged(home)[-1]["data"]["reason"]["kind"] == "aborted"
    assert logged(home)[-3]["data"]["message"]["content"] == [{"type": "text", "text": "Half"}]


def test_a_turn_waits_for_a_client_that_is_not_reading(start, model, home):
    model.will(Say("y" * 3_000_000, call("todo_write", todos=[])), "Too far.")
    client = start()
    client.send("session/prompt", sessionId="s", contentBlocks=[{"type": "text", "text": "Go."}])
    while not any(b'"step/end"' in log.read_bytes() for log in home.glob("sessions/*/s/events.jsonl")):
        assert client.process.poll() is None
        time.sleep(0.02)
    client.process.stdin.close()
    client.process.wait()
    assert len(model.requests) == 1
    assert logged(home)[-1]["data"]["reason"]["kind"] == "aborted"


def test_a_client_that_only_writes_is_disconnected(start):
    client = start()
    with pytest.raises(BrokenPipeError):
        for _ in range(400):
            client.write({"id": "x" * (1 << 20), "method": "session/dance"})
    assert client.process.wait() == 1
    assert b"unread" in client.process.stderr.read()


def test_the_connection_and_its_turn_last_through_a_reload(start, model, tmp_path):
    model.will(Say(gate := Gate(), call("todo_write", todos=[])), "Done.")
    client = start()
    client.prompt("Go.")
    gate.wait()
    rows = [
        {"id": "session-title", "disabled": True},
        {"id": "app-sdk", "inject": ["sessions"]},
        {"id": "agent-pool", "config": {"maxAgents": 3}},
        {"id": "session-persistence-jsonl", "config": {"compression": "zstd"}},
    ]
    model.patch(tmp_path, *rows)
    client.process.send_signal(signal.SIGHUP)
    assert b"app-sdk" in client.process.stderr.readline()
    gate.open()
    client.ask("session/wait", sessionId="s")

    assert [step["generation"] for step in client.events("step/start")] == [1, 2]
    assert client.events("turn/end")[0]["reason"] == {"kind": "completed"}
    assert client.ask("model/default")["contextWindow"] == 128_000


def test_a_full_disk_fails_the_turn_for_the_client_too(start, model):
    import resource

    model.will("y" * 100_000)
    client = start()
    resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    assert client.run("Go.") == "error"
    assert "File too large" in client.events("turn/end")[-1]["reason"]["error"]["message"]


def test_a_mistyped_role_opens_no_session(start, home):
    error = start().refusal("session/open", sessionId="s", role="reveiwer")
    assert error["code"] == -32602 and "no role 'reveiwer'" in error["message"]
    assert not list(home.glob("sessions/*/*"))


def test_a_rewind_gives_back_the_text_and_the_images(start, model):
    model.reply = "A dot."
    client, picture = start(capabilities={"commands": True}), {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    client.ask("session/prompt", sessionId="s", contentBlocks=[{"type": "text", "text": "Look"}, picture])
    client.prompt("/rewind 1")
    client.ask("session/wait", sessionId="s")
    assert {"type": "draft", "text": "Look", "images": [picture]} in [p["item"] for p in client.told("session.item")]
