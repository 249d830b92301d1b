"""Keeps large results out of the model's context: head and tail stay, and the whole goes to a file."""

import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from dsh_core import Context, home, plugin
from dsh_llm.seam import Text

from ._config import Settings
from ._output import Capture
from .seam import POST_EXECUTE, SPILL, Invocation, ToolResult

_BYTES_PER_TOKEN = 4
_KEEP_SECONDS = 7 * 24 * 3600


class Config(Settings):
    max_inline_tokens: int = Field(12_500, ge=100)
    """A larger result, at 4 bytes a token, keeps its head and tail and names a file with the whole."""


class _Folder:
    def __init__(self, path: Path, limit: int) -> None:
        self.path = path
        self.limit = limit

    def create(self) -> Path:
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        for old in self.path.glob("*.txt"):
            with suppress(OSError):  # another process may be clearing them too
                if old.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    old.unlink()
        file = self.path / f"{os.urandom(6).hex()}.txt"
        file.touch(0o600, exist_ok=False)
        return file


@plugin(provides=[SPILL], config=Config)
def spill(ctx: Context, config: Config) -> None:
    """Moves the middle of a large result to a file that the model can read."""
    folder = _Folder(home() / "spill", config.max_inline_tokens * _BYTES_PER_TOKEN)

    async def shorten(call: Invocation, result: ToolResult, next: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
        result = await next()
        data = result.text.encode(errors="replace")
        if len(data) <= folder.limit:
            return result
        capture = Capture(folder.limit, folder)
        capture.add(data)
        return replace(result, content=(Text(capture.take()), *(b for b in result.content if not isinstance(b, Text))))

    ctx.provide(SPILL, folder)
    ctx.on(POST_EXECUTE, shorten, prepend=True)  # outermost, so that other listeners see the whole result
