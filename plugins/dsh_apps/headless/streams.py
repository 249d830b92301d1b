"""Writing to standard output and error, so that a reader who stalls cannot keep a signal from being heard."""

from __future__ import annotations

import asyncio
import os
import select
from collections import deque
from collections.abc import Callable
from typing import TextIO

import anyio


class Streams:
    """What a reader is not ready for waits here, in order. The descriptors stay blocking, since others share them."""

    def __init__(self) -> None:
        self.gone: Callable[[], object] = lambda: None
        """Called when a reader has closed its end."""
        self._unwritten: deque[tuple[TextIO, memoryview]] = deque()
        self._written = anyio.Event()

    def write(self, stream: TextIO, text: str) -> None:
        self._unwritten.append((stream, memoryview(text.encode(errors="replace"))))
        if len(self._unwritten) == 1:
            self._pour()

    async def drain(self) -> None:
        if self._unwritten:
            self._written = anyio.Event()
            await self._written.wait()

    def _pour(self, awaited: int | None = None) -> None:
        if awaited is not None:
            asyncio.get_running_loop().remove_writer(awaited)
        while self._unwritten:
            stream, data = self._unwritten[0]
            if not _has_room(stream):
                asyncio.get_running_loop().add_writer(stream.fileno(), self._pour, stream.fileno())
                return
            try:
                stream.buffer.write(data[: select.PIPE_BUF])
                stream.flush()
            except OSError:
                with open(os.devnull, "wb") as nowhere:  # or Python would report the pipe again as it exits
                    os.dup2(nowhere.fileno(), stream.fileno())
                self.gone()
            if rest := data[select.PIPE_BUF :]:
                self._unwritten[0] = stream, rest
            else:
                self._unwritten.popleft()
        self._written.set()


def _has_room(stream: TextIO) -> bool:
    try:
        return bool(select.select([], [stream], [], 0)[1])
    except (OSError, ValueError):  # it is not a file of the system's
        return True
