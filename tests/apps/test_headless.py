import json
import os
import signal
import subprocess
from subprocess import DEVNULL, PIPE

import pexpect
import pytest

from tests.support.harness import model, work
from tests.support.model_server import Fail, Gate, Say, Think, call
from tests.support.parts import DSH, shared

__all__ = ["model", "work"]


@pytest.fixture
def command(model, work, tmp_path):
    return [DSH, "--profile", "headless", "--patch", model.patch(tmp_path)]


@pytest.fixture
def dsh(command):
    def run(*args, input=None, **options):
        source = {"stdin": DEVNULL} if input is None else {"input": input}
        done = subprocess.run([*command, *args], capture_output=True, **source | options)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


def events(out):
    return [json.loads(line) for line in out.splitlines()]


def test_the_answer_is_all_of_stdout_and_a_second_process_resumes(dsh, model):
    model.will(Say(Think("Hm."), "Looking.", call("todo_write", todos=[])), "Plum.", "Still plum.")
    assert dsh("--session-id", "a", "Pick", "a", "word") == (0, "Plum.\n", "dsh: reasoning:\nHm.\n")
    assert dsh("Again", "--session-id", "a", "--model", "mock/other") == (0, "Still plum.\n", "")
    last = model.requests[-1]
    assert (last.texts(), last.texts("assistant")) == (["Pick a word", "Again"], ["Looking.", "Plum."])
    assert last.body["model"] == "other"


def test_json_has_every_field_of_dshs_own_output(dsh, model, work):
    theirs = events(shared("dsh/samples/headless-json.jsonl").read_text())
    (work / "notes.txt").write_text("alpha\nbeta\n")
    read = call("read", file_path="notes.txt")
    read.id = "call_1_0"
    model.will(
        Say(Think("The file should be read."), "Let me ", "look.", read),
        Say(Think("Two lines."), "It lists alpha and beta."),
    )
    code, out, err = dsh("--json", "--session-id", theirs[0]["sessionId"], "What is in notes.txt?")

    ours = [event for event in events(out) if not event["type"].endswith("_delta")]
    theirs[0]["cwd"] = str(work)
    assert "beta" in ours[6].pop("result") and theirs[6].pop("result")
    assert [{key: mine.get(key) for key in real} for mine, real in zip(ours, theirs, strict=True)] == theirs
    assert [event["text"] for event in events(out) if event["type"] == "text_delta"][:2] == ["Let me ", "look."]
    assert (code, err) == (0, "")


def test_json_events_are_bounded_but_the_final_text_is_whole(dsh, model):
    long = "é\u2028" * 9000
    model.will(Say(call("nope", words=["word"] * 9000), "\x01" * 9000), long)
    lines = [line for line in dsh("--json", "Go")[1].splitlines() if "_delta" not in line[:30]]
    assert max(len(line.encode()) for line in lines[:-1]) <= 32 * 1024
    cut = [event for event in map(json.loads, lines) if event.get("truncated")]
    assert [event["type"] for event in cut] == ["text", "tool_call", "text"]
    assert len(cut[-1]["text"].encode()) <= 8 * 1024
    assert json.loads(lines[-1]) == {"type": "final", "text": long}


def test_a_model_failure_is_exit_1_with_its_code(dsh, model):
    model.will(Fail(503, "busy"), Fail(401, "bad key"))
    code, out, err = dsh("Go")
    assert (code, out) == (1, "\n")
    retry, failure = err.splitlines()
    assert "busy" in retry and "retry 1" in retry
    assert failure.startswith("dsh: AUTH: ") and "bad key" in failure


def test_with_no_model_it_says_how_to_set_one(work):
    done = subprocess.run([DSH, "Go"], stdin=DEVNULL, capture_output=True, text=True)
    assert done.returncode == 1 and "DEEPSEEK_API_KEY" in done.stderr
    assert len(done.stderr.splitlines()) <= 3


@pytest.mark.parametrize(("input", "cause"), [(b" \n", "no task"), (b"x" * 10_100_000, "10 MB")], ids=["blank", "huge"])
def test_bad_input_is_exit_2_and_makes_no_session(dsh, home, input, cause):
    code, out, err = dsh("--json", input=input)
    assert (code, [event["type"] for event in events(out)]) == (2, ["error"])
    assert cause in err and not list(home.glob("sessions/*"))


def test_piped_input_follows_the_task_as_clean_text(dsh, model):
    model.will("Fine.")
    assert dsh(b"Explain caf\xe9", input=b"\xef\xbb\xbfone\r\ntwo\r\n")[0] == 0
    assert model.requests[0].texts() == ["Explain caf\ufffd\n\none\ntwo"]


def test_a_folder_name_that_will_not_encode_is_no_obstacle(dsh, model, work):
    os.mkdir(folder := os.fsencode(work) + b"/men\xfc")
    model.will("Fine.")
    code, out, err = dsh("--json", "Go", cwd=folder)
    assert (code, events(out)[-1]["text"], err) == (0, "Fine.", "")


def test_an_idle_pipe_does_not_hang_it_and_a_denial_reaches_stderr(command, model, work):
    wider = {"sandbox_permissions": "workspace-write", "justification": "To make it"}
    model.will(call("bash", command="touch made", description="x", **wider), "Could not.")
    with subprocess.Popen([*command, "--sandbox", "read-only", "Go"], stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        assert process.wait() == 0
        assert b"--sandbox workspace-write" in process.stderr.read()
    assert not (work / "made").exists()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_keeps_the_partial_text(command, dsh, model, number, code):
    model.will(Say("Half", Gate()), "Whole.")
    with subprocess.Popen([*command, "--json", "--session-id", "a", "Go"], stdin=DEVNULL, stdout=PIPE) as process:
        next(line for line in process.stdout if b"text_delta" in line)
        process.send_signal(number)
        *_, end, final = events(process.stdout.read())
    assert (process.returncode, end["reason"]["kind"], final["text"]) == (code, "aborted", "Half")
    assert dsh("--session-id", "a", "Go on") == (0, "Whole.\n", "")
    assert model.requests[1].texts("assistant") == ["Half"]


def test_a_second_writer_is_refused_and_a_repair_is_reported(command, dsh, model, home):
    gate = Gate()
    model.will(Say(gate), "Back.")
    with subprocess.Popen([*command, "--session-id", "a", "Go"], stdin=DEVNULL) as process:
        gate.wait()
        code, out, err = dsh("--session-id", "a", "Me too")
        process.kill()
    assert (code, out) == (1, "") and str(process.pid) in err

    (log,) = home.glob("sessions/*/a/events.jsonl")
    log.write_bytes(log.read_bytes() + b'{"type":"user/mess')
    code, out, err = dsh("--session-id", "a", "Go on")
    assert (code, out) == (0, "Back.\n") and "events.jsonl" in err


def test_a_reader_that_leaves_ends_the_turn_quietly(command, model):
    gate = Gate()
    model.will(Say(gate, "One", Gate()))
    with subprocess.Popen([*command, "--json", "Go"], stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
        gate.wait()
        process.stdout.close()
        gate.open()
        assert process.stderr.read() == b"dsh: Stopped.\n"


def test_a_terminal_gets_live_text_with_its_escape_codes_spelled_out(command, model):
    gate = Gate()
    model.will(Say(Think("\x9b2J"), "Red\x1b[31m", gate, "\x07end"))
    terminal = pexpect.spawn(command[0], [*command[1:], "Go"], timeout=120)
    terminal.expect_exact(rb"Red\x1b[31m")
    assert rb"\x9b2J" in terminal.before
    gate.open()
    assert terminal.read() == b"\\x07end\r\n"
    assert terminal.wait() == 0
