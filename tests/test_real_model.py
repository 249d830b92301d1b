"""The main job, on real models."""

import json
import subprocess

from benchmarks.tasks.agents import attempts
from benchmarks.tasks.meter import metered
from benchmarks.tasks.tasks import TASKS
from tests.support.local_model import granite, local_model  # noqa: F401
from tests.support.parts import DSH, ROOT, program

LOCAL = [DSH, "--profile", "headless", "--patch", str(ROOT / "examples" / "local.yml")]


def test_an_answer_streams_and_a_second_process_resumes_the_session(local_model, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LOCAL_URL", f"{local_model}/v1")
    # This model is too small for tools.
    rows = [{"id": "base-tools", "disabled": True}, {"id": "agent-default-model", "config": {"maxTokens": 48}}]
    (tmp_path / "plain.yml").write_text(json.dumps(rows))

    def ask(question):
        options = ["--patch", "plain.yml", "--session-id", "a", "--json"]
        output = subprocess.check_output([*LOCAL, *options, question], cwd=tmp_path, stdin=subprocess.DEVNULL)
        return [json.loads(line) for line in output.splitlines()]

    first = ask("What is the capital of France?")
    assert "Paris" in first[-1]["text"]
    assert sum("delta" in event["type"] for event in first) > 1

    second = ask("Which city did you just name?")
    assert "Paris" in second[-1]["text"]
    assert second[1]["turn"] == 2


def test_the_local_example_solves_a_benchmark_task_with_tools(granite, tmp_path):  # noqa: F811
    program("git")
    # This task needs no path. A model this small miscopies a temporary folder's, depending on its digits.
    tasks = [task for task in TASKS if task.name == "list files"]
    with metered(granite.removeprefix("http://")) as meter:
        (outcome,) = attempts(lambda home, url: ["env", f"LOCAL_URL={url}", *LOCAL], meter, tasks, tmp_path)
    assert outcome.solved, outcome.messages[1:]
