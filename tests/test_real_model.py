"""The main job, on a real model."""

import json
import subprocess

from tests.support.local_model import local_model  # noqa: F401
from tests.support.parts import DSH, ROOT


def test_an_answer_streams_and_a_second_process_resumes_the_session(local_model, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("LOCAL_URL", f"{local_model}/v1")

    def ask(question):
        options = ["--patch", ROOT / "examples" / "local.yml", "--session-id", "a", "--json"]
        output = subprocess.check_output(
            [DSH, "--profile", "headless", *options, question], cwd=tmp_path, stdin=subprocess.DEVNULL
        )
        return [json.loads(line) for line in output.splitlines()]

    first = ask("What is the capital of France?")
    assert "Paris" in first[-1]["text"]
    assert sum("delta" in event["type"] for event in first) > 1

    second = ask("Which city did you just name?")
    assert "Paris" in second[-1]["text"]
    assert second[1]["turn"] == 2
