"""A running command, in the foreground or as a job."""

import asyncio
import codecs
from collections.abc import Callable
from typing import Protocol

import anyio

from dsh_core import Flag, Service
from dsh_sandbox.seam import Process

from ._output import Capture
from .seam import Invocation, without_escapes

_LINGER_SECONDS = 0.2
Explain = Callable[[str, bool], list[str]]
"""Notes on what the sandbox had to do with some output, given whether the command failed."""


class Command:
    """Implements `Job`. Its own task gathers its output, so it can outlive the call and the row that started it."""

    def __init__(self, label: str, process: Process, output: Capture, seconds: float | None, explain: Explain) -> None:
        self.explain = explain
        self.label = label
        self.output = output
        self.on_output: Callable[[str], None] | None = None
        self.done = Flag()
        self.status = "running"
        self.exit_code: int | None = None
        self.error: Exception | None = None
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + (seconds or float("inf")))
        self._task = asyncio.create_task(self._run(process, seconds or 0))

    def take_output(self) -> str:
        text = without_escapes(self.output.take(final=bool(self.done)))
        notes = self.explain(text, bool(self.exit_code)) if text else []
        return report(text, *notes) if notes else text

    async def stop(self, status: str = "killed") -> None:
        """End it and its descendants, even if the caller is being cancelled."""
        if self.done:
            return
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
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while data := await process.read():
            self.output.add(data)
            if self.on_output and (text := decoder.decode(data)):
                self.on_output(without_escapes(text))
            await anyio.lowlevel.checkpoint()


class Shell(Protocol):
    def seconds(self, ms: float | None) -> float:
        """How long a call may wait for its command, if it asks for *ms*."""

    async def start(self, call: Invocation, text: str, workdir: str, seconds: float | None) -> Command:
        """Start a command, which is killed after *seconds* if they are given."""


SHELL = Service[Shell]("shell")


def report(text: str, *notes: str) -> str:
    """Output, then each note in brackets on a line of its own."""
    return "\n".join([text.removesuffix("\n") or "(no output)", *(f"[{note}]" for note in notes)])
