import re
import subprocess
import sys

import pytest

from dsh_agent.harness import Approver, Harness, Options
from dsh_llm.seam import TextDelta
from tests.support.guards import PYTHON, PYTHON_ROOTS
from tests.support.harness import logged
from tests.support.model_server import Gate, Say, call
from tests.support.parts import ROOT, program


async def test_a_stream_is_live_and_ends_with_a_result(harness, model):
    gate, pieces = Gate(), []
    model.will(Say("One", gate, "Two"))
    async with harness.stream("Go") as turn:
        async for event in turn:
            if isinstance(event, TextDelta):
                pieces.append(event.text)
                gate.open()
    assert (pieces, turn.result.text) == (["One", "Two"], "OneTwo")


async def test_leaving_a_stream_aborts_its_turn(harness, model):
    model.will(Say("One", Gate()))
    with pytest.raises(KeyError):
        async with harness.stream("Go") as turn:
            async for event in turn:
                if isinstance(event, TextDelta):
                    raise KeyError
    assert logged(turn.agent, "turn/end")[0]["reason"]["kind"] == "aborted"


@pytest.mark.parametrize(("answer", "made"), [(True, True), ("session", True), (False, False), ("no", False)])
async def test_a_function_answers_approvals(harness, model, tmp_path, answer, made):
    async def decide(request):
        assert request.escalation == "danger-full-access"
        return answer

    wider = {"sandbox_permissions": "danger-full-access", "justification": "It is outside"}
    model.will(call("write", file_path=str(tmp_path / "out"), content="x", **wider), "Done.")
    await harness.run("Go", options=Options(answerer=Approver(decide)))
    assert (tmp_path / "out").exists() == made


def test_a_mistyped_restriction_is_refused_rather_than_ignored():
    with pytest.raises(ValueError, match="read-only"):
        Options(ceiling="readonly")
    with pytest.raises(TypeError, match="list of names"):
        Options(tools="read_image")


def test_the_documented_program_runs(model, work):
    (source,) = re.findall(r"```python\n(import asyncio.*?)```", (ROOT / "docs/embedding.md").read_text(), re.S)
    (work / "my.yml").write_text(str(model.rows()))
    model.will("A parser.", Say("No ", "tests."))
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("A parser.\nNo tests.\ncompleted 0.0\n", "")


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_a_scripted_model_fixes_a_failing_test_in_a_git_repository(model, work, tmp_path, backend):
    def git(*args):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.run([program("git"), *identity, *args], check=True, capture_output=True, text=True).stdout

    def bash(command):
        return call("bash", command=command, description="check")

    if backend == "bubblewrap":
        program("bwrap")
    (work / "maths.py").write_text("def add(a, b):\n    return a - b\n")
    (work / "test_maths.py").write_text(
        "import unittest\nfrom maths import add\n\n"
        "class Add(unittest.TestCase):\n    def test(self):\n        self.assertEqual(add(2, 3), 5)\n"
    )
    git("init"), git("add", "."), git("commit", "-m", "Start")
    test = f"{PYTHON} -B -m unittest"
    model.will(
        bash(test),
        Say(call("grep", pattern="def add"), call("read", file_path="maths.py")),
        call("edit", file_path="maths.py", old_string="a - b", new_string="a + b"),
        Say(bash(test), bash(f"touch {tmp_path}/escaped"), bash("git diff --stat")),
        "Fixed.",
    )
    rows = [
        {"id": "sandbox", "config": {"backend": backend}},
        {"id": "sandbox-policy", "config": {"writableRoots": PYTHON_ROOTS}},
    ]
    async with Harness.open("base", model.rows(), rows) as harness:
        assert (await harness.run("Fix the failing test")).text == "Fixed."

    failing, found, _, _, passing, _, changed = model.requests[-1].results
    assert "-1 != 5" in failing and "maths.py" in found and "OK" in passing and "1 file changed" in changed
    assert git("status", "--short") == " M maths.py\n"
    assert not (tmp_path / "escaped").exists()
