"""What a launcher needs in order to pass a tree's work from one process to the next."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from socket import socket
from typing import NamedTuple

from .._model.errors import Problem


class Control(NamedTuple):
    """The launcher's handle on its tree. None of this waits for a transaction."""

    sources: Callable[[], frozenset[Path]]
    watch_also: Callable[[Iterable[Path]], None]
    """Count these files as sources until the next commit."""
    report: Callable[..., None]
    """Takes a kind, a message, and any other field of `Report` by keyword."""
    listening: Callable[[], dict[str, socket]]
    """What a successor's `Host.sockets` should hold."""
    timer_calls_ended: Callable[[], Awaitable[None]]
    leave_exclusive: Callable[[], Awaitable[None]]
    """Let the timers' calls under way end, hold back the next, and leave every exclusive section."""
    enter_exclusive: Callable[[], Awaitable[None]]
    """Undo that. It reports what fails, and never raises."""
    retire: Callable[[], Awaitable[None]]
    """Stop watching, reloading and accepting, set every `ctx.retired`, and wait for the leases and holds now open."""


class Host:
    """The program that a tree runs in. As it stands here, it has no predecessor and can have no successor."""

    def __init__(self) -> None:
        self.sockets: dict[str, socket] = {}
        """Those of a predecessor. `ctx.listen` takes out the ones that it uses."""

    def opened(self, control: Control) -> None:
        """Called before the first load."""

    async def before_first_commit(self) -> None:
        """The bodies have run, but no section has been entered and no task started. It may wait long, or raise."""

    def take_over(self, problems: Sequence[Problem]) -> bool:
        """Whether it will start a new process for a reload that needs one. If so, the refusal is not reported."""
        return False
