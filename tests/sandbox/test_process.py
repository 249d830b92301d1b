"""A command's life. Each descendant holds a FIFO open, so its end of file proves that all are dead."""

import os
import sys
from contextlib import suppress

import anyio
import pytest

from dsh_sandbox.seam import SandboxError
from tests.support.guards import guards, linux, run, start
from tests.support.parts import ROOT, program

pytestmark = linux
FAMILY = "exec 5>alive; (sleep 60 & sleep 60) & setsid bash -c 'echo up >&5; exec sleep 60' & wait"
HARNESS = """
import anyio, pathlib, sys
from tests.support.guards import guards, start
async def main(backend, mode, script, cwd):
    async with guards(backend, mode=mode) as tree:
        process = await start(tree, script, pathlib.Path(cwd))
        await process.wait()
anyio.run(main, *sys.argv[1:])
"""


@pytest.fixture(params=["bubblewrap workspace-write", "landlock workspace-write", "auto danger-full-access"])
def setting(request):
    return request.param.split()


@pytest.fixture
def hear(workspace):
    os.mkfifo(workspace / "alive")
    fd = os.open(workspace / "alive", os.O_RDONLY | os.O_NONBLOCK)

    async def hear():
        with anyio.fail_after(40):
            while True:
                await anyio.wait_readable(fd)
                with suppress(BlockingIOError):  # a new writer has opened it since an earlier end of file
                    return os.read(fd, 99)

    yield hear
    os.close(fd)


async def test_closing_kills_every_descendant(setting, workspace, hear):
    async with guards(setting[0], mode=setting[1]) as tree:
        process = await start(tree, f"echo so far; {FAMILY}", workspace)
        assert await hear() == b"up\n"
        with anyio.CancelScope() as scope:
            scope.cancel()
            await process.aclose()
        await process.aclose()
        assert await hear() == b""
        assert [await process.read(), await process.read(), await process.wait()] == [b"so far\n", b"", 137]


async def test_every_descendant_dies_with_a_killed_harness(setting, workspace, hear, tmp_path):
    if setting[0] == "bubblewrap":
        program("bwrap")
    argv = [sys.executable, "-c", HARNESS, *setting, FAMILY, str(workspace)]
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    async with await anyio.open_process(argv, cwd=ROOT, env=env, stderr=None) as harness:
        assert await hear() == b"up\n"
        harness.kill()
    assert await hear() == b""


async def test_closing_wakes_those_who_read_and_wait(setting, workspace):
    async with guards(setting[0], mode=setting[1]) as tree:
        process = await start(tree, "sleep 60", workspace)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(process.read)
            tasks.start_soon(process.wait)
            await anyio.wait_all_tasks_blocked()
            await process.aclose()
        assert await process.wait() == 137


async def test_a_command_is_like_any_other_process(setting, workspace):
    async with guards(setting[0], mode=setting[1]) as tree:
        await run(tree, "true", workspace)
        descriptors = os.listdir("/proc/self/fd")
        assert await run(tree, "cat; wait; ls /proc/self/fd", workspace) == (0, "0\n1\n2\n3\n")
        assert await run(tree, "kill -TERM $$", workspace) == (143, "")
        assert await run(tree, "yes | head -1", workspace) == (0, "y\n")
        assert len((await run(tree, "head -c 300000 /dev/zero", workspace))[1]) == 300_000
        assert os.listdir("/proc/self/fd") == descriptors


@pytest.mark.parametrize(
    ("script", "folder", "cause"),
    [("true", "gone", "is not a folder"), ("a\0b", ".", "NUL"), ("#" * 200_000, ".", "could not be started")],
    ids=["folder", "nul", "long"],
)
async def test_what_cannot_be_started_says_why(setting, workspace, script, folder, cause):
    async with guards(setting[0], mode=setting[1]) as tree:
        with pytest.raises(SandboxError, match=cause):
            await run(tree, script, workspace / folder)


async def test_closing_kills_a_descendant_that_is_always_starting_another_program(setting, workspace, hear):
    (workspace / "again").write_text("exec sh ./again\n")
    async with guards(setting[0], mode=setting[1]) as tree:
        for _ in range(5):
            process = await start(tree, "exec 5>alive; setsid sh -c 'echo up >&5; exec sh ./again' & wait", workspace)
            while not await hear():
                await anyio.sleep(0.001)  # the last round's end of file shows until this one opens the FIFO
            await process.aclose()
            assert await hear() == b""
