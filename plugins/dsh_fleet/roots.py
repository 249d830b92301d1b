"""The folders that a worker is limited to."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from dsh_tools.seam import Invocation, ToolError, ToolResult


class Roots:
    """With none, any folder will do."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = [folder.resolve() for folder in folders]

    def __str__(self) -> str:
        return ", ".join(map(str, self._folders))

    def refusal(self, *folders: Path) -> str | None:
        for folder in folders:
            if self._folders and not any(map(folder.resolve().is_relative_to, self._folders)):
                return f"The worker does not work in {folder}, only in {self}."
        return None

    async def guard(self, call: Invocation, next: Callable[[Invocation], Awaitable[ToolResult]]) -> ToolResult:
        """Not every turn comes by a prompt that was checked: its log may have been written outside the fleet."""
        if why := self.refusal(call.caller.cwd, *call.caller.folders, *call.folders):
            raise ToolError(why)
        return await next(call)
