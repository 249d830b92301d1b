"""Tools as a user meets them: through the `dsh` command, with a scripted model."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.parts import DSH, ROOT

EXAMPLE = ROOT / "examples" / "tool-plugin"


def results(cwd, calls, *flags, rows=(), **env):
    replies = [{"toolCalls": [{"name": name, "arguments": arguments}]} for name, arguments in calls]
    script = [
        {"id": "script", "name": "llm-scripted", "config": {"replies": [*replies, "Done."]}},
        {"id": "agent-default-model", "config": {"provider": "scripted", "model": "script"}},
    ]
    (patch := cwd / "script.yml").write_text(json.dumps([*script, *rows]))
    argv = [DSH, "--profile", "headless", "--patch", patch, *flags, "--json", "Go."]
    done = subprocess.run(argv, cwd=cwd, env=os.environ | env, capture_output=True, text=True, input="")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return [event["result"] for event in map(json.loads, done.stdout.splitlines()) if event["type"] == "tool_result"]


def test_the_example_package_is_installed_mounted_and_called(tmp_path):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    uv = shutil.which("uv")
    pip = [uv, "pip", "install", "--python", sys.executable] if uv else [sys.executable, "-m", "pip", "install"]
    subprocess.run([*pip, "--quiet", "--no-deps", "--target", site, source], check=True)
    (tmp_path / "poem").write_text("The rose is a Rose.")
    calls = [("word_count", {"file_path": "poem", "top": 1}), ("word_count", {"file_path": "absent"})]
    assert results(tmp_path, calls, "--patch", EXAMPLE / "words.yml", PYTHONPATH=str(site)) == [
        '{"words": 3, "commonest": {"rose": 2}}',
        "Error: absent is not a file.",
    ]


@pytest.mark.parametrize("flags", [(), ("--watch",)], ids=["plain", "watching"])
def test_a_turn_uses_mcp_at_once_and_goes_on_after_a_bad_call(tmp_path, flags):
    server = {"serverName": "s", "command": sys.executable, "args": [str(ROOT / "tests/tools/rough_server.py")]}
    calls = [
        ("mcp__s__about", {}),
        ("reed", {}),
        ("write", {"file_path": "a.txt", "content": "one\n"}),
        ("edit", {"file_path": "a.txt", "old_string": "one", "new_string": "two"}),
        ("grep", {"pattern": "t(?=wo)", "include": "*.txt"}),
        ("bash", {"command": "cat a.txt"}),
    ]
    about, bad, *rest = results(tmp_path, calls, *flags, rows=[{"id": "mcp", "name": "mcp-client", "config": server}])
    assert json.loads(about)["pid"] and bad.startswith("Error: There is no tool")
    assert rest == ["Created a.txt.", "Edited a.txt.", "a.txt:1: two", "two"]


def test_the_optional_tools_come_with_their_patches(tmp_path):
    (tmp_path / "sub").mkdir()
    calls = [
        ("working_directory", {"cd": "sub"}),
        ("bash", {"command": "x=kept"}),
        ("bash", {"command": "echo $x ${PWD##*/}"}),
        ("terminal_open", {"type": "shell"}),
    ]
    patches = [word for name in ("working-directory", "persistent-bash", "terminals") for word in ("--patch", name)]
    assert results(tmp_path, calls, *patches)[2:] == ["kept sub", "Opened terminal-1."]
