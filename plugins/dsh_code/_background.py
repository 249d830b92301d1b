"""A script as a background job."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

import anyio

from dsh_core import Flag
from dsh_tools.seam import ToolResult


class ScriptJob:
    def __init__(self, label: str, work: Callable[[ScriptJob], Awaitable[ToolResult]]) -> None:
        self.label = label
        self.status = "running"
        self.done = Flag()
        self._output: list[str] = []
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._run(work))

    def show(self, text: str) -> None:
        self._output.append(text)

    def take_output(self) -> str:
        output, self._output = self._output, []
        return "".join(output)

    async def stop(self, status: str = "killed") -> None:
        if not self.done:
            self.status = status
            self._scope.cancel()
        await self.done.wait()

    async def _run(self, work: Callable[[ScriptJob], Awaitable[ToolResult]]) -> None:
        try:
            with self._scope:
                result = await work(self)
                self.show(result.text)
                self.status = "failed" if result.is_error else "completed"
        except Exception as error:
            self.status = f"failed: {error}"
        finally:
            self.done.set()
