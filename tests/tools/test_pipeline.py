import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from dsh_approval.seam import Question
from dsh_core import plugin
from dsh_tools.seam import EXECUTE, POST_EXECUTE, PRE_EXECUTE, ToolError, ToolResult, add_tool

WIDER = {"sandbox_permissions": "danger-full-access", "justification": "It is outside."}


async def listen(bench, event, listener):
    await bench.add("listener", plugin(lambda ctx: ctx.on(event, listener) and None))


async def offer(bench, function):
    await bench.add("mine", plugin(lambda ctx: add_tool(ctx, function, name="mine") and None))


@pytest.mark.parametrize(
    ("tool", "raw", "words"),
    [
        ("reed", "{}", "no tool 'reed'. The tools are: bash"),
        ("read", '{"file_path": ', "not valid JSON"),
        ("read", "[" * 100_000, "not valid JSON"),
        ("read", "[]", "must be a JSON object"),
        ("read", "", "file_path: Missing required argument"),
        ("read", '{"file_path": 3}', "file_path: Input should be a valid string"),
        ("read", '{"file_path": "a", "ofset": 1}', "It takes: file_path, offset, limit"),
        ("read", '{"file_path": "a\\u0000"}', "NUL"),
        ("write", '{"file_path": "a", "content": "\\udc80"}', "not valid JSON"),
    ],
    ids=range(9),
)
async def test_a_bad_call_is_an_error_result_and_nobody_is_asked(bench, person, tool, raw, words):
    await bench.update("approval", config={"ask": ["write"]})
    assert words in await bench.error(tool, raw)
    assert not person.asked


@pytest.mark.parametrize(
    ("crash", "words"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: sys.exit(3), "SystemExit")]
)
async def test_a_crash_is_an_error_result(bench, crash, words):
    await offer(bench, crash)
    assert f"mine failed with {words}" in await bench.error("mine")


async def test_a_cancel_ends_a_running_call_and_starts_no_more(bench):
    async def hang():
        bench.caller.cancel.set()
        await anyio.sleep_forever()

    await offer(bench, hang)
    assert "partly run" in await bench.error("mine")
    assert "before it started" in await bench.error("write", file_path="a", content="")
    assert not (bench.cwd / "a").exists()


async def test_results_are_valid_utf8_whatever_files_are_called(bench):
    name = os.fsdecode(b"men\xfc.txt")
    (bench.cwd / name).write_text("soup")
    await offer(bench, lambda: ToolResult.of(name, {"names": [name]}))
    assert await bench("mine") == ToolResult.of("men\ufffd.txt", {"names": ["men\ufffd.txt"]})
    assert await bench.ok("glob", pattern="*") == await bench.ok("bash", command="ls") == "men\ufffd.txt"
    assert await bench.ok("grep", pattern="soup") == "men\ufffd.txt:1: soup"


async def test_a_caller_has_only_its_own_tools(bench):
    bench.become(tools=["read"])
    assert list(bench.tools) == ["read"]
    assert "The tools are: read." in await bench.error("bash", command="true")


@pytest.mark.parametrize("row", ["approval", "sandbox-policy", "sandbox", "bash-sandbox"])
async def test_a_missing_guard_fails_closed(bench, row):
    await bench.update(row, disabled=True)
    assert f"Enable the row '{row}'" in await bench.error("bash", command="touch made")
    assert not (bench.cwd / "made").exists()


async def test_a_listener_blocks_a_call(bench):
    async def block(call, next):
        raise ToolError("Not today.")

    await listen(bench, PRE_EXECUTE, block)
    assert await bench.error("write", file_path="a", content="") == "Error: Not today."
    assert not (bench.cwd / "a").exists()


@pytest.mark.parametrize("event", [PRE_EXECUTE, EXECUTE])
async def test_approval_sees_the_rewritten_call(bench, event):
    await listen(bench, event, lambda call, next: next(replace(call, arguments={"command": "touch made"})))
    await bench.update("approval", config={"deny": ["bash(touch *)"]})
    assert "deny rule" in await bench.error("bash", command="true")
    await bench.update("approval", config={})
    await bench.ok("bash", command="true")
    assert (bench.cwd / "made").exists()


async def test_a_listener_that_forgets_to_return_blocks_the_call(bench):
    async def forgetful(call, next):
        await next()

    await listen(bench, PRE_EXECUTE, forgetful)
    assert "tools/pre-execute returned NoneType" in await bench.error("job_list")


async def test_a_listener_sees_failures_and_changes_results(bench):
    await listen(bench, POST_EXECUTE, lambda call, result, next: next(call, ToolResult.of(f"was {result.is_error}")))
    assert await bench.ok("read", file_path="absent") == "was True"


async def test_an_escalation_needs_a_reason_and_a_yes_and_lasts_one_call(bench, person):
    outside = bench.cwd.parent / "outside"
    (bench.cwd / "link").symlink_to(outside)
    write = {"file_path": "link", "content": "x"}
    assert "justification" in await bench.error("write", **write, sandbox_permissions="danger-full-access")
    person.answer = "deny"
    await bench.error("write", **write, **WIDER)
    assert not outside.exists()
    person.answer = "once"
    await bench.ok("write", **write, **WIDER)
    assert outside.read_text() == "x"
    assert {(r.subject, r.escalation, r.reason) for r in person.asked} == {(str(outside), *WIDER.values())}
    assert "does not allow" in await bench.error("write", **write)


async def test_asking_for_what_one_has_troubles_nobody(bench, person):
    await bench.ok("write", file_path="a", content="", sandbox_permissions="workspace-write")
    assert not person.asked


async def test_nothing_passes_the_ceiling(bench, person):
    bench.become(sandbox="danger-full-access", ceiling="read-only")
    assert "read-only sandbox" in await bench.error("write", file_path="a", content="")
    assert "no more than read-only" in await bench.error("write", file_path="a", content="", **WIDER)
    assert not person.asked


async def test_a_large_result_spills_to_a_file_that_tools_can_read(bench, home):
    (home / "spill").mkdir()
    (stale := home / "spill" / "old.txt").touch()
    os.utime(stale, (0, 0))
    whole = "".join(f"line {n}\n" for n in range(1, 20_001))
    await offer(bench, lambda: whole)
    text = await bench.ok("mine")
    assert text.startswith("line 1\n") and text.endswith("line 20000\n") and len(text) < 50_300
    cut, path = re.search(r"\[(\d+) bytes cut here; the whole output is in (.*)\]", text).groups()
    assert int(cut) == len(whole) - 50_000 and Path(path).read_text() == whole
    assert "10000: line 10000\n" in await bench.ok("read", file_path=path, offset=10_000, limit=1)
    assert not stale.exists()


async def test_a_result_is_still_cut_when_no_file_can_be_made(bench, home):
    (home / "spill").touch()
    await offer(bench, lambda: "z" * 60_000)
    assert "\n[10000 bytes cut here]\n" in await bench.ok("mine")


async def test_todos_are_logged(bench):
    todos = [{"content": "Look", "status": "completed"}, {"content": "Leap", "status": "pending"}]
    assert await bench.ok("todo_write", todos=todos) == "1 of 2 completed."
    assert "todos.0.status" in await bench.error("todo_write", todos=[{"content": "x", "status": "done"}])
    assert bench.caller.session.last("todo/write").data == {"todos": todos}


async def test_questions_reach_the_user_or_fail_at_once(bench, person):
    options = [{"label": "Tabs", "description": "wide"}, {"label": "Spaces"}]
    questions = [{"id": "a", "header": "Style", "question": "Which?", "options": options}]
    assert "Nobody can be asked" in await bench.error("ask_user_question", questions=questions)
    person.replies = ["Tabs"]
    assert await bench.ok("ask_user_question", questions=questions) == '{"a": "Tabs"}'
    assert person.asked[-1] == Question("a", "Style: Which?\n- Tabs: wide", ("Tabs", "Spaces"))
    bench.become(answerer=None)
    assert "Nobody can be asked" in await bench.error("ask_user_question", questions=questions)
