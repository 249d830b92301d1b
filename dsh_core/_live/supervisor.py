"""Where a tree's tasks run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup


class Supervisor:
    def __init__(self, tasks: TaskGroup, stop_timeout: float) -> None:
        self.stop_timeout = stop_timeout
        """The seconds that one disposer may take, or one cancelled task."""
        self.closed = False
        """True once shutdown has cancelled the plugins' tasks. They may start no more."""
        self._tasks = tasks

    def background(self, function: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run the kernel's own work to its end, even while the tree's caller is cancelled."""

        async def run() -> None:
            with anyio.CancelScope(shield=True):
                await function(*args)

        self._tasks.start_soon(run)
