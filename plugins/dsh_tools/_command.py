"""A running command, in the foreground or as a job."""

import asyncio
from typing import Protocol

import anyio

from dsh_core import Flag, Service
from dsh_sandbox.seam import Process

from ._output import Capture
from .seam import Caller, Invocation

_LINGER_SECONDS = 0.2


class Command:
    """Its own task gathers its output, so that it can outlive the call, and the plugin, that started it."""

    def __init__(self, text: str, process: Process, output: Capture, seconds: float | None) -> None:
        self.text = text
        self.output = output
        self.done = Flag()
        self.status = "running"
        self.exit_code: int | None = None
        self.error: Exception | None = None
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + (seconds or float("inf")))
        self._task = asyncio.create_task(self._run(process, seconds or 0))

    async def stop(self, status: str = "killed") -> None:
        """End it and its descendants, even if the caller is being cancelled."""
        if self.status == "running":
            self.status = status
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.done.wait()

    async def _run(self, process: Process, seconds: float) -> None:
        try:
            with self._scope:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._gather, process)
                    self.exit_code = await process.wait()
                    self.status = f"exit code: {self.exit_code}"
                    # The pipe ends at once, unless a child that was left running holds it open.
                    tasks.cancel_scope.deadline = anyio.current_time() + _LINGER_SECONDS
            if self.status == "running":
                self.status = f"timed out after {seconds * 1000:.0f} ms"
        except Exception as error:
            self.error, self.status = error, f"failed: {error!r}"
        finally:
            try:
                await process.aclose()
            finally:
                self.done.set()

    async def _gather(self, process: Process) -> None:
        while data := await process.read():
            self.output.add(data)
            await anyio.lowlevel.checkpoint()


class Shell(Protocol):
    async def start(self, call: Invocation, text: str, workdir: str, ms: float | None, job: bool) -> Command: ...


SHELL = Service[Shell]("shell")


def jobs_of(caller: Caller) -> dict[str, Command]:
    """An agent's background jobs, by id."""
    jobs: dict[str, Command] = caller.state.setdefault("tool-jobs", {})
    return jobs


def report(text: str, *notes: str) -> str:
    """Output, then each note in brackets on a line of its own."""
    return "\n".join([text.removesuffix("\n") or "(no output)", *(f"[{note}]" for note in notes)])
