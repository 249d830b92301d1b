"""The `dsh` fixture, run by a pytest of its own as a plugin author would run it."""

import subprocess
import sys

pytest_plugins = ["pytester"]

TESTS = """
import asyncio, socket, threading
import anyio, pytest
from dsh_core import plugin

KEPT = []

@pytest.fixture
def anyio_backend():
    return "asyncio"

async def test_clean(dsh):
    log = []
    @plugin(inject=["clock"], provides=["time"])
    async def tidy(ctx):
        ctx.spawn(anyio.sleep_forever)
        ctx.enter(socket.socket())
        ctx.effect(lambda: log.append("undone"))
        ctx.plugin(plugin(lambda ctx: None))
        ctx.provide("time", await anyio.to_thread.run_sync(ctx["clock"]))
        await anyio.run_process(["true"])
    await dsh.fake("clock", lambda: 12)
    row = await dsh.mount(tidy)
    await dsh.reload(row)
    assert (dsh["time"], log) == (12, ["undone"])
    await dsh.unmount(row)
    assert log == ["undone", "undone"]
    await dsh.mount(tidy)
    await dsh.mount("./beside.py")

async def test_task(dsh):
    async def ticker():
        await asyncio.sleep(99)
    await dsh.mount(plugin(lambda ctx: KEPT.append(asyncio.create_task(ticker()))))

async def test_thread(dsh):
    thread = threading.Thread(target=threading.Event().wait, name="poller", daemon=True)
    await dsh.mount(plugin(lambda ctx: thread.start()))

async def test_socket(dsh):
    await dsh.mount(plugin(lambda ctx: KEPT.append(socket.socket())))

async def test_lease(dsh):
    await dsh.mount(plugin(lambda ctx: ctx.effect(list, "flush") and None), id="store")
    dsh.lease().__enter__()

async def test_disposer(dsh):
    await dsh.mount(plugin(lambda ctx: ctx.effect(lambda: 1 / 0, "undo") and None))

async def test_expected(dsh):
    dsh.expect("ZeroDivisionError")
    await test_disposer(dsh)
"""


def test_each_kind_of_leak_fails_its_own_test_and_no_other(pytester):
    pytester.makepyfile(test_it=TESTS, beside="from dsh_core import plugin\nnothing = plugin(lambda ctx: None)")
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=7, errors=5)
    result.stdout.fnmatch_lines(
        [
            "*teardown of test_task*",
            "the task *ticker is still running*",
            "*teardown of test_thread*",
            "the thread poller is still running*",
            "*teardown of test_socket*",
            "a socket is still open*",
            "*teardown of test_lease*",
            "'store' is still held by the host program*flush*never undone",
            "*teardown of test_disposer*",
            "*the disposer undo failed: ZeroDivisionError*",
        ]
    )


def test_a_pytest_run_that_does_not_use_it_imports_no_kernel():
    script = "import sys, dsh_core.testing; print(sorted(name for name in sys.modules if name.startswith('dsh')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['dsh_core', 'dsh_core.testing']\n"
