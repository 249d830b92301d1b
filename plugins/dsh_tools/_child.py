"""Programs that the harness runs for itself, outside the sandbox: MCP servers, hooks and searches."""

import asyncio
import os
import signal
import subprocess
from asyncio.subprocess import DEVNULL, PIPE, Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import anyio

_WATCHDOG = ("/bin/sh", "-c", "trap '' TERM INT HUP; read _; kill -KILL 0")


@asynccontextmanager
async def child(argv: Sequence[str], limit: int = 1 << 16, **options: Any) -> AsyncIterator[Process]:
    """Run *argv* in a process group that is killed when the program ends, the block does, or this process does.

    The group's leader waits on a pipe that only this process holds, so even `kill -9` sets it off.
    *limit* is the longest line that can be read.
    """
    loop, exited = asyncio.get_running_loop(), anyio.Event()

    def kill() -> None:
        if leader.returncode is None:  # once it is reaped, its id may be a stranger's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, signal.SIGKILL)

    class Streams(SubprocessStreamProtocol):
        def process_exited(self) -> None:
            kill()
            exited.set()
            super().process_exited()

    with subprocess.Popen(_WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0) as leader:
        try:
            with anyio.CancelScope(shield=True):
                transport, streams = await loop.subprocess_exec(
                    lambda: Streams(limit, loop), *argv, process_group=leader.pid, **options
                )
            with closing(transport):
                try:
                    yield Process(transport, streams, loop)
                finally:
                    kill()
                    with anyio.move_on_after(2, shield=True):
                        await exited.wait()
        finally:
            kill()
