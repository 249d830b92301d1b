import json
import shlex

import pytest

from dsh_core import CompositionError, Tree
from tests.support.parts import ROOT
from tests.tools.waiting import mark, running, until


def says(answer):
    return f"echo {shlex.quote(json.dumps(answer))}"


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        ({"command": "echo Not that. >&2; exit 2"}, "Not that."),
        ({"command": "no-such-program"}, "not found"),
        ({"command": "exit 1"}, "status 1"),
        ({"command": says({"decision": "block", "reason": "No."})}, "No."),
        ({"command": says({"hookSpecificOutput": {"permissionDecision": "deny"}})}, "no reason"),
        ({"command": "echo '{oops'"}, "not a valid JSON object"),
        ({"command": "sleep 300", "timeoutMs": 50}, "within 50 ms"),
    ],
)
async def test_a_hook_that_objects_or_breaks_blocks_its_tools(bench, hook, words):
    await bench.add("hooks", "hooks-shell", {"pre": [{**hook, "matcher": "write|job"}]})
    assert words in await bench.error("write", file_path="a", content="z" * 200_000)
    assert not (bench.cwd / "a").exists()
    await bench.ok("job_list")


async def test_hooks_rewrite_in_order_and_get_the_call_as_data(bench):
    word, rewritten = mark(), {"file_path": "$(touch pwned)", "content": "b"}
    pre = [{"command": says({"updatedInput": rewritten})}, {"command": f"cat > seen; sleep {word} &"}]
    await bench.add("hooks", "hooks-shell", {"pre": pre})
    await bench.ok("write", file_path="a", content="a")
    assert {file.name for file in bench.cwd.iterdir()} == {"$(touch pwned)", "seen"}
    seen = json.loads((bench.cwd / "seen").read_text())
    assert (seen["tool_name"], seen["tool_input"], seen["session_id"]) == ("write", rewritten, "s")
    await until(lambda: not running(word))


async def test_a_hook_adds_to_a_result(bench):
    await bench.add("hooks", "hooks-shell", {"post": [{"command": "grep -o 'Created a' >&2; exit 1"}]})
    assert await bench.ok("write", file_path="a", content="") == "Created a.\n\n[hook] Created a"


async def test_a_hook_finds_scripts_beside_its_yaml(bench, tmp_path):
    (tmp_path / "no.sh").write_text("echo Beside.; exit 1")
    rows = [{"id": "hooks", "name": "hooks-shell", "config": {"pre": [{"command": 'sh "$DSH_HOOK_DIR/no.sh"'}]}}]
    (tmp_path / "hooks.yml").write_text(json.dumps(rows))
    base = ROOT / "compositions" / "base"
    async with Tree.open(base / "guards.yml", base / "tools.yml", tmp_path / "hooks.yml") as bench.tree:
        assert (await bench.error("job_list")).endswith("Beside.")


async def test_a_bad_matcher_is_a_config_error(bench):
    with pytest.raises(CompositionError, match=r"pre\.0\.matcher"):
        await bench.add("hooks", "hooks-shell", {"pre": [{"command": "true", "matcher": "("}]})
