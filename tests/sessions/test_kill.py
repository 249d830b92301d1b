"""Real processes, stopped at the worst moment."""

import json
import signal
import subprocess
import sys
import time

import pytest

from tests.support.model_server import ModelServer, Say, call
from tests.support.parts import DSH, ROOT, missing


def test_seeded_kills_all_resume():
    if sys.platform != "linux":
        missing("the kill script reads /proc")
    # How much of the last second's text survives depends on the machine's load, so it is not judged here.
    command = [sys.executable, ROOT / "scripts/stress-kill.py", "--kills", "4", "--last-seconds", "60"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["kills"] == 4


def test_seeded_kills_lose_nothing_acknowledged_and_repeat_no_call():
    command = [sys.executable, ROOT / "scripts/stress-kill.py", "--continued", "--kills", "6"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["kills"] == 6


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_call_that_was_stopped_is_reported_and_not_run_again(tmp_path, stop):
    (project := tmp_path / "project").mkdir()
    with ModelServer(lambda request: "Fine.") as model:
        commands = "echo a-done", "echo b >> ran; sleep 100"
        model.will(Say(*(call("bash", description="x", command=command) for command in commands)))
        patch = model.patch(tmp_path, {"id": "session-title", "disabled": True})
        command = [DSH, "--profile", "headless", "--patch", patch, "--session-id", "s"]
        with subprocess.Popen([*command, "Work."], cwd=project, stdin=subprocess.DEVNULL) as process:
            while not ((project / "ran").exists() and (project / "ran").read_text()):
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(stop)
        subprocess.run([*command, "go on"], cwd=project, stdin=subprocess.DEVNULL, check=True)

    a, b = model.requests[1].results
    assert "a-done" in a
    assert ("may have partly run" if stop == signal.SIGKILL else "Its output so far") in b
    # A local server's chat template may want the assistant to speak between a result and the user.
    assert [message["role"] for message in model.requests[1].messages[-4:]] == ["tool", "tool", "assistant", "user"]
    assert (project / "ran").read_text() == "b\n"
