"""One tool's slowness or mistake stays its own."""

import asyncio
import threading

import anyio

from dsh_core import plugin
from dsh_tools.seam import add_tool
from tests.tools.waiting import until


async def test_a_plain_tool_keeps_its_resources_through_a_reload_and_a_cancel(bench):
    begun, go, files = threading.Event(), threading.Event(), []

    def logger(ctx):
        files.append(file := ctx.enter(open(bench.cwd / "log", "w")))  # noqa: SIM115
        add_tool(ctx, lambda: (begun.set(), go.wait(60), file.write("late")), name="note")

    await bench.add("logger", plugin(logger))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bench.error, "note")
        await until(begun.is_set)
        async with bench.tree.edit() as edit:
            edit.update("logger", disabled=True)
        bench.caller.cancel.set()
    await anyio.wait_all_tasks_blocked()
    go.set()
    await until(lambda: files[0].closed)
    assert (bench.cwd / "log").read_text() == "late"


async def test_a_cancel_that_a_tool_lets_escape_is_its_own_failure(bench):
    async def careless():
        task = asyncio.create_task(asyncio.sleep(60))
        task.cancel()
        await task

    async def suicidal():
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    await bench.add("mine", plugin(lambda ctx: [add_tool(ctx, tool) for tool in (careless, suicidal)] and None))
    for name in ("careless", "suicidal"):
        assert f"{name} failed with CancelledError" in await bench.error(name)
    assert await bench.ok("job_list") == "No jobs."


async def test_a_read_does_not_wait_behind_slow_plain_tools(bench):
    begun, go = [], threading.Event()
    await bench.add(
        "slow", plugin(lambda ctx: add_tool(ctx, lambda: (begun.append(1), go.wait(90)), name="slow") and None)
    )
    (bench.cwd / "a").write_text("here")
    async with anyio.create_task_group() as tasks:
        for _ in range(50):
            tasks.start_soon(bench.ok, "slow")
        try:
            await until(lambda: len(begun) == 50)
            assert "here" in await bench.ok("read", file_path="a")
        finally:
            go.set()
