"""`dsh models --check`."""

import json
import subprocess

from tests.support.model_server import Fail, ModelServer, Say, Think, call
from tests.support.parts import DSH

ABLE = {"id": "m", "input": ["text", "image"], "reasoningEfforts": {"medium": "medium"}}


def check(model, home, *words, **provider):
    (home / "cordis.patch.yml").write_text(json.dumps(model.rows(**provider)))
    return subprocess.run([DSH, "models", *words], capture_output=True, text=True)


def test_it_tries_each_ability_and_says_which_failed(home):
    look_up = call("look_up_code", door="red")
    with ModelServer() as model:
        model.will("Paris.", look_up, "4817", Say(Think("391"), look_up), "It is 4817.", "Purple")
        model.will(call("answer", city="Paris", country="France"))
        done = check(model, home, "--json", "--check", "mock/m", models=[ABLE])
    assert [(each["name"], each["result"]) for each in json.loads(done.stdout)["checks"]] == [
        ("text", "passed"),
        ("tool round trip", "passed"),
        ("reasoning replay", "passed"),
        ("image", "failed"),
        ("structured output", "passed"),
    ]
    assert done.returncode == 1 and model.requests[4].messages[2]["reasoning_content"] == "391"


def test_the_report_of_a_refusal_is_safe_to_paste(home, monkeypatch):
    monkeypatch.setenv("WORK_KEY", "plain-secret")
    private = ["plain-secret", "sk-proj-ab***yz", "org-AbCdEf123", "ann@corp.example", "https://llm.corp.example/v1"]
    private += ["arn:aws:iam::123456789012:user/ann", "10.1.2.3", "/home/ann/key.json", "llm.corp.example"]
    with ModelServer() as model:
        model.will(Fail(401, "Refused: " + " ".join(private)))
        done = check(model, home, "--check", apiKeyEnv="WORK_KEY")
    assert (done.returncode, len(model.requests), done.stdout.count("skipped")) == (1, 1, 4)
    assert "AUTH" in done.stdout and "dsh login WORK_KEY" in done.stdout
    assert [word for word in (*private, "ann", "corp") if word in done.stdout + done.stderr] == []
