"""Programs that the harness runs for itself, outside the sandbox: MCP servers, hooks and searches."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio


@asynccontextmanager
async def child(argv: Sequence[str], **options: Any) -> AsyncIterator[Process]:
    """Run *argv* in a process group that is killed when the block ends, or this process does.

    The group's leader waits on a pipe that only this process holds, so even `kill -9` sets it off.
    """
    started: list[Process] = []
    try:
        with anyio.CancelScope(shield=True):
            watch = ("/bin/sh", "-c", "trap '' TERM INT HUP; read _; kill -KILL 0")
            spawn = asyncio.create_subprocess_exec
            started.append(await spawn(*watch, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0))
            started.append(await spawn(*argv, process_group=started[0].pid, **options))
        yield started[1]
    finally:
        if started:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(started[0].pid, signal.SIGKILL)
        with anyio.move_on_after(2, shield=True):  # one that left the group may hold a pipe for ever
            for process in started:
                for stream in filter(None, (process.stdout, process.stderr)):
                    with suppress(RuntimeError):  # another task is still reading it
                        await stream.read()
                await process.wait()
