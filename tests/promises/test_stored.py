"""What users stored with a release opens, whole, in every later one. The files under v1/ are never edited."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from dsh_core import Tree
from dsh_credentials.seam import CREDENTIALS
from tests.support.harness import work
from tests.support.model_server import ModelServer, call
from tests.support.parts import DSH
from tests.support.pi import pi
from tests.support.terminal import UP, chat

__all__ = ["chat", "pi", "work"]

V1 = Path(__file__).with_name("v1")
LOGS = sorted(V1.glob("home/sessions/*/*/events.jsonl"))


@pytest.fixture(autouse=True)
def model(home, work, monkeypatch):
    shutil.copytree(V1 / "home", home, dirs_exist_ok=True)
    (home / ".credentials.yaml").chmod(0o600)
    with ModelServer() as server:
        monkeypatch.setenv("SAMPLE_URL", server.url)
        yield server


def dsh(*words):
    return subprocess.check_output([DSH, *map(str, words)], text=True, stdin=subprocess.DEVNULL)


def records(text):
    return [json.loads(line) for line in text.split("\n") if line]


def test_logs_are_listed_and_show_every_event():
    child, parent = sorted(records(dsh("sessions", "list", "--all", "--json")), key=lambda info: not info["parent"])
    assert (parent["id"], parent["title"], child["parent"]) == ("sample", "A sample", "sample")
    for log, info in zip(LOGS, (parent, child), strict=True):
        assert records(dsh("sessions", "show", info["id"], "--json")) == records(log.read_text("utf-8"))[1:]


@pytest.mark.parametrize("id", ["sample", "exported"])
def test_a_log_or_its_export_resumes_with_the_settings_and_the_key(model, work, id):
    if id == "exported":
        dsh("sessions", "import", V1 / "export.jsonl", "--id", id, "--cwd", work)
    model.will("Resumed.")

    assert dsh("headless", "--session-id", id, "Fourth question.") == "Resumed.\n"

    (sent,) = model.requests
    assert (sent.key, sent.body["max_tokens"]) == ("sk-sample-key", 321)
    assert sent.texts("assistant") == ["Looking.", "Second answer.", *["Half an answer"] * (id == "sample")]
    assert "café 四" in sent.results[0] and sent.results[1:] == ["ran", "0 of 1 completed.", "Child answer."]
    assert sent.messages[1]["content"][0] == {"type": "thinking", "thinking": "A thought.", "signature": "c2ln"}
    said = "".join(sent.texts())
    assert all(text in said for text in ("The summary.", "Second question.", "a.txt (10 bytes)", "Third question."))
    assert "the image is too large" in said and "Steering words." in said
    assert "First question." not in said and "Forgotten" not in said


def test_a_finished_turn_can_still_be_rewound_to(model):
    dsh("sessions", "rewind", "sample", 3)
    model.will("Resumed.")
    dsh("headless", "--session-id", "sample", "Go on.")
    assert model.requests[0].texts("assistant") == ["Looking.", "Second answer.", "Forgotten answer."]


async def test_a_login_is_kept():
    async with Tree.open("base") as tree:
        with tree.lease() as gen:
            grant = await gen[CREDENTIALS].grant("github-copilot")
    assert grant == {"refresh": "sample-refresh", "access": "sample-access", "expires": 4102444800000}


def test_a_composition_means_what_it_meant(model, home):
    rows = {row["id"]: row for row in json.loads(dsh("tree", V1 / "build.yml", "--json"))["rows"]}
    states = [(rows[id]["parent"], rows[id]["state"]) for id in ("tool-web", "archive", "second-todo")]
    assert states == [("base-tools", "disabled"), ("extras", "enabled"), ("extras", "disabled")]
    assert (rows["approval"]["config"], rows["archive"]["config"]) == ({"policy": "never"}, {"root": f"{home}/archive"})
    model.will("Built.")
    assert dsh("--profile", V1 / "build.yml", "Go.") == "Built.\n"


def test_the_chat_recalls_what_was_typed(chat):
    terminal = chat(patched=False)
    terminal.rests()
    terminal.type(UP)
    terminal.sees("the second in 中文")
    terminal.type(UP * 2)
    terminal.sees("> An earlier message")


def test_pis_settings_apply(pi, model):
    shutil.copy(V1 / "pi-dsh.json", pi.agent / "dsh.json")
    model.will(call("write", file_path="a.txt", content="a"), "Done.")
    assert pi.print("Go.", SAMPLE_URL=model.url).stdout == "Done.\n"
    assert "read-only" in model.requests[1].results[0] and "--profile headless" in pi.starts[-1][1]
