"""How an app that owns a terminal or a pipe moves to a successor process."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .flag import Flag


class Handover:
    """One run of a `resumable` app: the state that it starts from, and the way to end it for the next."""

    state: Any
    """What the run before gave, or `None` in the first run."""
    wanted: Flag
    """Set once a successor is waiting. The app may take as long as it needs to reach a good moment."""

    def __init__(self, state: Any = None) -> None:
        self.state = state
        self.wanted = Flag()
        self._given: str | None = None

    def give(self, state: Any) -> None:
        """Make the app's return a handover and not an exit. *state* is anything that JSON can hold, but not `None`.

        Before it returns, the app must stop reading, restore the terminal and release what the next run will open.
        """
        if state is None:
            raise TypeError("A state of None would look like a first run. To pass nothing on, give {}.")
        self._given = json.dumps(state)


@dataclass(frozen=True, slots=True)
class Resumable:
    function: Callable[[Sequence[str], Handover], Awaitable[int]]

    async def __call__(self, argv: Sequence[str], handover: Handover | None = None) -> int:
        return await self.function(argv, handover or Handover())


def resumable(function: Callable[[Sequence[str], Handover], Awaitable[int]]) -> Resumable:
    """Make a `MAIN` of an async function of `(argv, handover)`.

    Once it has called `handover.give(state)` and returned, it is called again with the same arguments and that
    state: in the successor, or in this process if the successor fails at the last moment.
    """
    return Resumable(function)
