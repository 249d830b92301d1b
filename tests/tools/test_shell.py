import re
import tracemalloc
from pathlib import Path

import anyio
import pytest

from dsh_core import plugin
from dsh_credentials.seam import SECRETS, Secrets
from tests.tools.waiting import mark, running, until


@pytest.fixture(params=["workspace-write", "danger-full-access"])
def either(request, bench):
    """Confined and unconfined commands are cleaned up by different means."""
    bench.become(sandbox=request.param)


async def test_output_and_errors_come_in_order_and_a_failure_is_no_error(bench):
    result = await bench("bash", command="echo a; echo b >&2; cat; echo c; exit 3", description="Print")
    assert (result.text, result.is_error, result.meta) == ("a\nb\nc\n[exit code: 3]", False, {"exitCode": 3})
    assert await bench.ok("bash", command="true") == "(no output)"


async def test_a_command_runs_in_its_folder_without_secrets(bench, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "hunter2")
    monkeypatch.setenv("PLAIN", "yes")
    await bench.add("key", plugin(lambda ctx: ctx.contribute(SECRETS, "key", Secrets(["SOME_KEY"])) and None))
    (bench.cwd / "sub").mkdir()
    assert await bench.ok("bash", command="echo $PWD $PLAIN$SOME_KEY", workdir="sub") == f"{bench.cwd}/sub yes"
    assert "does not exist" in await bench.error("bash", command="true", workdir="absent")


async def test_one_very_long_line_is_bounded(bench):
    text = await bench.ok("bash", command="head -c 300000 /dev/zero | tr '\\0' z; exit 3")
    head, cut, path, tail = re.fullmatch(r"(z+)\n\[(\d+) bytes cut .* in (.*)\]\n(z+)\n\[exit code: 3\]", text).groups()
    assert len(text) <= 50_000 and len(head) + int(cut) + len(tail) == 300_000
    assert Path(path).read_text() == "z" * 300_000


async def test_a_flood_takes_bounded_memory_and_disk(bench):
    await bench.ok("bash", command="true")
    tracemalloc.start()
    try:
        text = await bench.ok("bash", command="yes | head -c 70000000")
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    file = Path(re.search(r"the first 64 MiB are in (.*)\]", text)[1])
    assert file.stat().st_size == 64 << 20
    file.unlink()


@pytest.mark.parametrize("child", ["sleep {}", "yes {}"])
async def test_a_child_that_keeps_the_pipe_is_killed(bench, either, child):
    word = mark()
    assert (await bench.ok("bash", command=f"echo ready; {child.format(word)} &")).startswith("ready")
    await until(lambda: not running(word))


async def test_a_timeout_ends_the_group_and_gives_the_output_so_far(bench, either):
    await bench.update("bash-sandbox", config={"maxTimeoutMs": 1000})
    word = mark()
    text = await bench.error("bash", command=f"echo begun; trap '' TERM; sleep {word} & wait", timeoutMs=1e9)
    assert text.endswith("begun\n[timed out after 1000 ms]")
    await until(lambda: not running(word))


async def test_a_cancel_ends_the_group_and_gives_the_output_so_far(bench, either):
    word = mark()

    async def cancel():
        await until(lambda: running(word))
        await anyio.wait_all_tasks_blocked()
        bench.caller.cancel.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        assert (await bench.error("bash", command=f"echo begun; sleep {word} & wait")).endswith("begun\n[cancelled]")
    await until(lambda: not running(word))


async def test_cancelling_the_task_ends_the_command(bench):
    word = mark()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: bench("bash", command=f"sleep {word}"))
        await until(lambda: running(word))
        tasks.cancel_scope.cancel()
    await until(lambda: not running(word))


async def test_a_job_outlives_its_rows_and_gives_each_piece_once(bench):
    command = r"printf 'caf\303'; touch begun; until [ -e go ]; do sleep 0.01; done; printf '\251\n'; exit 4"
    assert "bash-1" in await bench.ok("bash", command=command, run_in_background=True)
    await until((bench.cwd / "begun").exists)
    assert await bench.ok("job_output", job_id="bash-1", wait=True, timeout_ms=50) == "caf\n[running]"
    for disabled in (True, False):
        for row in ("tool-jobs", "tool-bash", "bash-sandbox", "sandbox"):
            await bench.update(row, disabled=disabled)
    (bench.cwd / "go").touch()
    assert await bench.ok("job_output", job_id="bash-1", wait=True) == "é\n[exit code: 4]"
    assert await bench.ok("job_list") == f"bash-1 [exit code: 4] {command}"
    assert "Your jobs: bash-1" in await bench.error("job_output", job_id="bash-2")


async def test_jobs_end_when_killed_or_with_their_agent(bench, either):
    first, second = mark(), mark()
    for word in (first, second):
        await bench.ok("bash", command=f"sleep {word} & wait", run_in_background=True)
    await until(lambda: running(first) and running(second))
    assert await bench.ok("job_kill", job_id="bash-1", reason="enough") == "(no output)\n[killed: enough]"
    await until(lambda: not running(first))
    assert running(second)
    await bench.caller.resources.aclose()
    await until(lambda: not running(second))


async def test_no_job_starts_that_could_not_be_followed(bench):
    await bench.update("tool-jobs", disabled=True)
    assert "no job tools" in await bench.error("bash", command="true", run_in_background=True)
