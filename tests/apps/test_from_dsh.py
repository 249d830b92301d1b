"""The `dsh` command on a home that DSH has been using."""

import json
import subprocess

import pytest
import zstandard

from tests.support.harness import model, work
from tests.support.model_server import Say, call
from tests.support.parts import DSH, shared

__all__ = ["model", "work"]


def dsh(*words):
    return subprocess.run([DSH, *map(str, words)], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def files(home):
    return {path: (path.stat().st_mode, path.read_bytes()) for path in home.rglob("*") if path.is_file()}


@pytest.fixture
def logs(home, model, work, monkeypatch):
    """Fills the home, and gives what is expected of each of its logs."""
    monkeypatch.setenv("DEEPSEEK_BASE_URL", model.url)
    names = ("text-turn", "tool-round-trip", "interrupted")
    expected = {name: json.loads(shared(f"dsh/samples/{name}.expect.json").read_text()) for name in names}
    copies = {expect["path"]: f"{name}.jsonl.zstd" for name, expect in expected.items()} | {
        "settings.yaml": "settings.yaml",
        ".credentials.yaml": ".credentials.yaml",
        "cordis.patch.yml": "locked-down.patch.yml",
        "profiles/headless/cordis.patch.yml": "mcp-and-skills.patch.yml",
        "profiles/careful/cordis.patch.yml": "locked-down.patch.yml",
    }
    contents = {name: shared(f"dsh/samples/{sample}").read_bytes() for name, sample in copies.items()} | {
        "AGENTS.md": b"Answer in French.\n",
        "skills/notes/SKILL.md": b"---\nname: notes\ndescription: Takes notes.\n---\nUse a pencil.\n",
        "team-skills/ship.md": b"---\nname: ship\ndescription: Ships a release.\n---\nTag it.\n",
    }
    for name, content in contents.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(content)
    (home / ".credentials.yaml").chmod(0o600)
    before = files(home)
    yield expected
    after = files(home)
    assert before.items() <= after.items()
    assert all(path.is_relative_to(home / "sessions") for path in after.keys() - before.keys())


def test_settings_keys_patches_instructions_and_skills_all_apply(logs, model, work):
    model.will(Say(call("skill", name="notes"), call("write", file_path="a.txt", content="a")), "Voilà.")

    done = dsh("--profile", "headless", "Go")

    assert (done.returncode, done.stdout) == (0, "Voilà.\n")
    assert "DSH's row 'session-log-deepseek' does not exist here" in done.stderr
    sent = model.requests[-1]
    assert (sent.key, sent.body["model"], sent.body["max_tokens"]) == ("sk-fake-deepseek", "deepseek-v4-pro", 2048)
    assert sent.system.startswith("You review code") and "web_fetch" not in sent.tools
    assert all(text in "".join(sent.texts()) for text in ("Answer in French.", "Takes notes.", "Ships a release."))
    assert "Use a pencil." in sent.results[0] and "read-only" in sent.results[1] and not (work / "a.txt").exists()


def test_imported_sessions_resume_under_their_ids(logs, model, home, work):
    for expect in logs.values():
        assert dsh("sessions", "import", home / expect["path"], "--cwd", work).stdout == f"{expect['id']}\n"
        model.will("Resumed.")

        assert dsh("--profile", "headless", "--session-id", expect["id"], "Go on").stdout == "Resumed.\n"

        sent, history = model.requests[-1], expect["messages"] + expect["added_on_resume"]
        assert sent.texts("assistant") == [m["text"] for m in history if m["role"] == "assistant" and m["text"]]
        assert len(sent.results) == sum(message["role"] == "tool" for message in history)
        assert all(m["text"] in "".join(sent.texts()) for m in history if m["role"] == "user")


def test_importing_a_read_only_session_says_that_its_mode_stays_behind(logs, home, work):
    with zstandard.open(home / logs["text-turn"]["path"], "rt") as file:
        text = file.read()
    assert "was read-only" not in dsh("sessions", "import", home / logs["text-turn"]["path"]).stderr
    event = {"type": "sandbox/mode", "seq": len(text.splitlines()) - 1, "time": 1, "data": {"mode": "read-only"}}
    (work / "log.jsonl").write_text(f"{text}{json.dumps(event)}\n")
    assert "Resume it with --sandbox read-only" in dsh("sessions", "import", "log.jsonl", "--id", "careful").stderr


@pytest.mark.parametrize("words", [["careful"], ["--profile", "careful"]])
def test_a_profile_of_the_users_own_is_not_taken_for_a_task(logs, model, home, words):
    done = dsh(*words, "Tidy up")
    assert done.returncode == 2 and not model.requests
    assert f"dsh headless --patch {home}/profiles/careful/cordis.patch.yml" in done.stderr
