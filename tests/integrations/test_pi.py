"""The Pi extension in the real Pi, with a real dsh behind it and a scripted model behind that."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.model_server import Fail, Gate, ModelServer, Say, Think, call
from tests.support.parts import DSH, program
from tests.support.pi import pi

__all__ = ["pi"]

ESCALATE = {"description": "x", "sandbox_permissions": "danger-full-access", "justification": "It needs more."}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture
def model(home):
    with ModelServer() as server:
        (home / "cordis.patch.yml").write_text(json.dumps([*server.rows(), {"id": "session-title", "disabled": True}]))
        yield server


def blocks(message):
    return [(block["type"], block[block["type"]]) for block in message["content"]]


def endings(home):
    (log,) = home.glob("sessions/*/pi-*/events.jsonl")
    events = map(json.loads, log.read_bytes().splitlines()[1:])
    return [event["data"]["reason"]["kind"] for event in events if event["type"] == "turn/end"]


def wait_for_the_end_of(pid):
    """It is not our child, and may stay a zombie."""
    while subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout[:1] not in b"Z":
        time.sleep(0.05)


@pytest.mark.parametrize("mode", ["pool", "oneshot"])
def test_a_turn_streams_in_time_order_and_dsh_owns_the_conversation(pi, model, mode):
    (pi.project / "notes.txt").write_text("alpha \x1b[2J\n")
    (pi.project / "AGENTS.md").write_text("Prefer tabs.")
    first = Say(Think("Hm."), "Looking.", gate := Gate(), call("read", file_path="notes.txt"), tokens=(100, 7))
    model.will(first, Say("Al", "pha\u2028.", tokens=(130, 3)), "Again.")
    rpc = pi.rpc(PI_DSH_MODE=mode)
    rpc.prompt("--what is in notes.txt?")
    rpc.delta("Looking.")
    gate.open()
    answer = rpc.settled()

    thought, said, called, (kind, result), last = blocks(answer)
    assert [thought, said, last] == [("thinking", "Hm."), ("text", "Looking."), ("text", "Alpha\u2028.")]
    assert (called[0], called[1].replace(": ", ":")) == ("thinking", '[tool] read {"file_path":"notes.txt"}')
    assert kind == "thinking" and result.startswith("[tool result] ") and "alpha \\x1b[2J" in result
    assert [answer["usage"][key] for key in ("input", "output", "totalTokens")] == [230, 10, 130]
    assert (answer["provider"], answer["api"], answer["model"], answer["stopReason"]) == (
        "dsh",
        "dsh-exec",
        "m",
        "stop",
    )

    assert blocks(rpc.run("Two.")) == [("text", "Again.")]
    request = model.requests[-1]
    assert [text for text in request.texts() if "Prefer tabs." not in text] == ["--what is in notes.txt?", "Two."]
    assert str(request.body).count("Prefer tabs.") == 1
    assert "[tool" not in str(request.body)
    shown = rpc.ask("get_state")["data"]["model"]
    assert (shown["baseUrl"], shown["contextWindow"]) == ("dsh-exec://local", 128_000)
    assert (rpc.quit(), rpc.notices) == (0, [])
    assert [args.split()[1] for _, args in pi.starts] == (
        ["sdk"] if mode == "pool" else ["sdk", "headless", "headless"]
    )
    for pid, _ in pi.starts:
        wait_for_the_end_of(pid)


def test_a_conversation_survives_a_restart_and_a_change_of_mode_but_stays_in_its_project(pi, model, tmp_path):
    model.will("Noted.", "Seven.", "What?")
    runs = [pi.print("Remember seven.", "--session-id", "s", PI_DSH_MODE="oneshot")]
    runs.append(pi.print("Which?", "--session-id", "s"))
    pi.project = tmp_path
    runs.append(pi.print("Which?", "--session-id", "s"))

    assert [(run.returncode, run.stdout) for run in runs] == [(0, "Noted.\n"), (0, "Seven.\n"), (0, "What?\n")]
    assert [request.texts("assistant") for request in model.requests] == [[], ["Noted."], []]


@pytest.mark.parametrize("mode", ["pool", "oneshot"])
def test_an_abort_or_the_time_limit_ends_the_turn_and_keeps_the_session(pi, model, home, mode):
    model.will(Say("Half", Gate()), "Next.")
    rpc = pi.rpc(PI_DSH_MODE=mode)
    rpc.prompt("One.")
    rpc.delta("Half")
    rpc.write(type="abort")
    answer = rpc.settled()
    assert (answer["stopReason"], blocks(answer)) == ("aborted", [("text", "Half")])

    assert blocks(rpc.run("Two.")) == [("text", "Next.")]
    assert model.requests[1].texts("assistant") == ["Half"]
    assert endings(home) == ["aborted", "completed"]
    assert len(pi.starts) == (1 if mode == "pool" else 3)

    pi.write("dsh.json", {"timeoutMs": 300})
    if mode == "pool":  # which has no time limit
        model.will(call("bash", command="sleep 0.6"), "In time.")
        assert rpc.run("Three.")["stopReason"] == "stop"
        return
    model.reply = Say(Gate())
    answer = rpc.run("Three.")
    assert (answer["stopReason"], blocks(answer)) == (
        "error",
        [("text", "[dsh] The turn was stopped after 300 ms (timeoutMs).")],
    )


def test_approvals_and_questions_are_pis_dialogs(pi, model, tmp_path):
    rpc = pi.rpc()
    replies = {"yes": {"confirmed": True}, "no": {"confirmed": False}, "escape": {"cancelled": True}, "abort": None}
    for name, reply in replies.items():
        model.queue.clear()
        model.will(
            call("bash", command=f"touch {tmp_path}/made-{name} # \x1b[2K\u202e", workdir="/", **ESCALATE), "Done."
        )
        rpc.prompt("Go.")
        dialog = rpc.dialog("confirm")
        shown = f"touch {tmp_path}/made-{name} # \\x1b[2K\\u202e"
        assert f"danger-full-access, for this call only\n{shown}" in dialog["message"]
        assert dialog["message"].endswith('\nworkdir: "/"\ndescription: "x"\nReason given: It needs more.')
        rpc.write(**{"type": "extension_ui_response", "id": dialog["id"], **reply} if reply else {"type": "abort"})
        assert rpc.settled()["stopReason"] == ("stop" if reply else "aborted")
    assert [made.name for made in tmp_path.glob("made-*")] == ["made-yes"]

    model.queue.clear()
    question = {"id": "q", "question": "Indent?", "options": [{"label": "Tabs"}, {"label": "Spaces"}]}
    model.will(call("ask_user_question", questions=[question]), "Fine.")
    rpc.prompt("Ask.")
    dialog = rpc.dialog("select")
    rpc.write(type="extension_ui_response", id=dialog["id"], value=dialog["options"][1])
    rpc.settled()
    assert "Spaces" in model.requests[-1].results[-1]


@pytest.mark.parametrize("mode", ["pool", "oneshot"])
def test_with_no_dialog_only_the_workspace_is_written_until_a_setting_says_more(pi, model, tmp_path, mode):
    outside = tmp_path / "outside.txt"
    writes = [call("write", file_path=str(path), content="x") for path in (pi.project / "inside.txt", outside)]
    model.will(Say(*writes, call("bash", command=f"touch {outside}", **ESCALATE)), "Refused.", writes[1], "Done.")

    assert pi.print("Go.", "--session-id", "s", PI_DSH_MODE=mode).stdout == "Refused.\n"
    assert "Approval is not available" in model.requests[0].system
    assert ((pi.project / "inside.txt").exists(), outside.exists()) == (True, False)

    pi.write("dsh.json", {"sandbox": "danger-full-access"})
    assert pi.print("Go.", "--session-id", "s", PI_DSH_MODE=mode).stdout == "Done.\n"
    assert outside.exists() and model.requests[-1].texts("assistant") == ["Refused."]  # both sides have restarted


@pytest.mark.parametrize("mode", ["pool", "oneshot"])
def test_a_dsh_that_dies_fails_its_turn_once_and_a_pi_that_dies_leaves_none_running(pi, model, home, mode):
    model.will("Noted.", Say("Half", Gate()), Say("Back", gate := Gate(), " again", Gate()))
    rpc = pi.rpc(PI_DSH_MODE=mode)
    rpc.run("One.")
    rpc.prompt("Two.")
    rpc.delta("Half")
    os.kill(pi.starts[-1][0], signal.SIGKILL)
    answer = rpc.settled()
    assert answer["stopReason"] == "error" and "ended with SIGKILL" in blocks(answer)[-1][1]
    assert len(model.requests) == 2

    rpc.prompt("Three.")
    rpc.delta("Back")
    assert model.requests[-1].texts("assistant") in (["Noted."], ["Noted.", "Half"])  # if the kill came after the draft

    rpc.process.kill()
    rpc.process.wait()
    if mode == "oneshot":  # which learns of it at its next write
        gate.open()
    wait_for_the_end_of(pi.starts[-1][0])
    assert endings(home) == ["completed", "interrupted", "aborted"]


def test_pi_never_sends_a_prompt_twice_whatever_the_ending(pi, model):
    pi.write("settings.json", {"compaction": {"keepRecentTokens": 50}, "retry": {"baseDelayMs": 1}})
    rpc = pi.rpc()
    endings = [
        (Say("word " * 500, tokens=(1000, 5)), "stop"),
        (Fail(401, "429 overloaded: connection refused, timed out"), "error"),
        (Fail(401, "prompt is too long"), "error"),
        (Say("Cut", cut_off=True), "length"),
        (Say("Nearly full.", tokens=(127_000, 5)), "stop"),
    ]
    for number, (reply, reason) in enumerate(endings, 1):
        model.will(reply)
        answer = rpc.run("word " * 100)
        assert (answer["stopReason"], len(model.requests)) == (reason, number)
        if isinstance(reply, Fail):
            assert reply.message in blocks(answer)[0][1]

    assert not rpc.ask("compact")["success"]
    assert len(model.requests) == len(endings)
    assert "compaction" not in [entry["type"] for entry in rpc.ask("get_entries")["data"]["entries"]]


NEIGHBOUR = """
export default function (pi) {
  pi.on("before_agent_start", () => ({ message: { customType: "aside", content: "Not the user's.", display: false } }));
  pi.registerCommand("summarise", { handler: async (_, ctx) => {
    const messages = [{ role: "user", content: "Summarise.", timestamp: 1 }];
    ctx.ui.notify((await ctx.modelRegistry.complete(ctx.model, { messages })).content[0].text);
  }});
  pi.registerCommand("back", { handler: async (_, ctx) => {
    const first = ctx.sessionManager.getEntries().find((entry) => entry.message?.role === "assistant");
    await ctx.navigateTree(first.id, { summarize: true });
  }});
}
"""


def test_only_what_the_user_sends_reaches_the_agent(pi, model, tmp_path):
    (tmp_path / "neighbour.ts").write_text(NEIGHBOUR)
    pi.write("settings.json", {"followUpMode": "all"})
    model.will(Say("First.", gate := Gate()), "Second.", "Third.")
    rpc = pi.rpc("-e", str(tmp_path / "neighbour.ts"))
    rpc.prompt("One.")
    rpc.delta("First.")
    rpc.ask("follow_up", message="Two.")
    rpc.ask("follow_up", message="Three.")
    gate.open()
    rpc.settled()
    assert model.requests[1].texts() == ["One.", "Two.\n\nThree."]

    for command in ("/summarise", "/back"):
        assert rpc.ask("prompt", message=command)["success"]
    assert len(model.requests) == 2
    assert "only the turns of the current conversation" in rpc.notices[0]
    assert "still remembers the branch" in rpc.notices[1]


def test_sessions_share_one_process_and_an_evicted_one_resumes(pi, model, home):
    model.will("Noted.", "Fresh.", "Back.", "Forked.")
    rpc = pi.rpc(PI_DSH_POOL_MAX="1")
    rpc.run("One.")
    first = rpc.ask("get_state")["data"]["sessionFile"]
    rpc.ask("new_session")
    rpc.run("Other.", images=[{"type": "image", "data": PIXEL, "mimeType": "image/png"}])

    (id,) = [log.parent.name for log in home.glob("sessions/*/*/events.jsonl") if b"Noted." in log.read_bytes()]
    model.queue.appendleft("From the terminal.")
    assert pi.command(DSH, "--profile", "headless", "--session-id", id, "Free?").returncode == 0
    rpc.ask("switch_session", sessionPath=first)
    rpc.run("Two.")
    assert [request.texts("assistant") for request in model.requests[1::2]] == [[], ["Noted.", "From the terminal."]]
    assert any(PIXEL.encode() in log.read_bytes() for log in home.glob("sessions/*/*/events.jsonl"))
    assert len(pi.starts) == 1
    (about_the_image,) = rpc.notices
    assert "is not known to see images" in about_the_image

    rpc.ask("clone")
    rpc.run("Three.")
    assert model.requests[-1].texts("assistant") == ["Noted.", "From the terminal.", "Back."]
    assert rpc.notices == [about_the_image]


FAKE = """#!/bin/sh
read line; echo '{"id": 1, "error": {"message": "no"}}'
read line; echo "$line" > "$0.heard"; echo '{"id": 2, "result": {}}'
read line
"""


def test_settings_come_from_the_file_and_then_the_environment(pi, tmp_path):
    (fake := tmp_path / "user" / "another").write_text(FAKE)
    fake.chmod(0o755)
    del pi.env["PI_DSH_BIN"]

    def pool(**env):
        done = pi.print("Go.", **env)
        assert done.returncode == 1 and "is not the dsh that this extension is for" in done.stderr
        return json.loads(Path(f"{fake}.heard").read_text())["params"]["pool"]

    assert pool(PI_DSH_BIN=str(fake)) == {"maxAgents": 8, "idleTtlMs": 900_000}
    saved = (
        '\ufeff{\r\n"dshBin": "~/another", "poolMax": 2,\r\n"poolIdleTtlMs": 3, "mode": "oneshot", "timeoutMs": 1}\r\n'
    )
    (pi.agent / "dsh.json").write_bytes(saved.encode())
    usable = {"PI_DSH_MODE": "pool", "PI_DSH_TIMEOUT_MS": "60000"}
    assert pool(**usable) == {"maxAgents": 2, "idleTtlMs": 3}
    assert pool(**usable, PI_DSH_POOL_MAX="4", PI_DSH_POOL_IDLE_TTL_MS="5") == {"maxAgents": 4, "idleTtlMs": 5}


def test_a_fault_in_the_set_up_is_named_and_can_be_mended_without_a_restart(pi, model, home):
    patch = (home / "cordis.patch.yml").read_text()
    (home / "cordis.patch.yml").write_text("- {id: agent-poll, config: {}}")
    rpc = pi.rpc()
    assert rpc.ask("get_state")["data"]["model"]["id"] == "dsh-harness"
    assert "agent-poll" in blocks(rpc.run("Go."))[0][1]
    (home / "cordis.patch.yml").write_text(patch)

    faults = {
        '{\n"mode": "pool",\n}': "line 3",
        "[]": "must hold one object",
        '{"version": 2}': "only version 1",
        '{"poolmax": 2}': 'no setting "poolmax"',
        '{"poolMax": "2"}': 'poolMax must be a whole number from 1 to 2147483647, not "2"',
        '{"mode": "fast"}': "mode must be one of pool, oneshot",
    }
    for text, complaint in faults.items():
        (pi.agent / "dsh.json").write_text(text)
        ((_, said),) = blocks(rpc.run("Go."))
        assert complaint in said and str(pi.agent / "dsh.json") in said
    (pi.agent / "dsh.json").write_text("\n")
    model.will("Mended.")
    assert blocks(rpc.run("Go.")) == [("text", "Mended.")]

    for env, complaint in [({"PI_DSH_TIMEOUT_MS": "soon"}, '"soon"'), ({"PI_DSH_BIN": "/no/dsh"}, "could not start")]:
        done = pi.print("Go.", **env)
        assert done.returncode == 1 and complaint in done.stderr and next(iter(env)) in done.stderr


def test_a_ten_megabyte_prompt_works_and_one_past_the_limit_is_refused(pi, model, home):
    rows = [*model.rows(window=100_000_000), {"id": "session-title", "disabled": True}]
    (home / "cordis.patch.yml").write_text(json.dumps(rows))
    model.will("Long.", "Short.")
    rpc = pi.rpc()
    assert blocks(rpc.run("x" * 10_000_000)) == [("text", "Long.")]
    assert "over the limit of 32 MiB" in blocks(rpc.run("x" * (33 << 20)))[0][1]
    assert blocks(rpc.run("And?")) == [("text", "Short.")]
    assert list(map(len, model.requests[1].texts())) == [10_000_000, 4]


def test_either_way_of_installing_gives_pi_the_provider(pi, model):
    model.will("Copied.", "Linked.")
    target = pi.agent / "extensions" / "dsh"
    bin = pi.env.pop("PI_DSH_BIN")
    pi.env["PATH"] = os.pathsep.join(p for p in pi.env["PATH"].split(os.pathsep) if not Path(p, "dsh").exists())

    assert [pi.command(DSH, "pi", "install").returncode for _ in range(2)] == [0, 0]
    assert os.listdir(target.parent) == ["dsh"]
    assert pi.print("Go.", extension=()).stdout == "Copied.\n"
    assert pi.command(DSH, "pi", "uninstall").returncode == 0
    assert not target.exists()

    assert pi.command(program("pi"), "install", pi.command(DSH, "pi", "path").stdout.strip()).returncode == 0
    assert pi.print("Go.", extension=(), PI_DSH_BIN=bin).stdout == "Linked.\n"


def test_install_leaves_a_folder_that_it_did_not_make(pi):
    (own := pi.agent / "extensions" / "dsh" / "index.ts").parent.mkdir(parents=True)
    own.write_text("mine")
    for action in ("install", "uninstall"):
        done = pi.command(DSH, "pi", action)
        assert (done.returncode, own.read_text()) == (1, "mine") and "left alone" in done.stderr

    done = pi.command(DSH, "pi", "install", env={"PI_CODING_AGENT_DIR": str(own)})
    assert done.returncode == 1 and "Not a directory" in done.stderr and "Traceback" not in done.stderr
