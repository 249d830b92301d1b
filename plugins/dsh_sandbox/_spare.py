"""A sandbox that is set up while the model is still answering.

Setting bubblewrap up takes longer than most commands do, and one command tends to follow another. So after a step that
ran one, the same sandbox is started again, and waits to be told what to run. It serves one command, and only if a new
one would be no different: the same options, folder and environment, over the same files.
"""

from __future__ import annotations

import asyncio
import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from ._process import ConfinedProcess

_MAX_SESSIONS = 4
_KEEP_SECONDS = 120


class Recipe(NamedTuple):
    wrapper: Sequence[str]
    cwd: Path
    env: Mapping[str, str]

    @property
    def paths(self) -> list[str]:
        """The host's paths that are mounted, covered or entered."""
        words = dict.fromkeys(word for word in self.wrapper if word.startswith("/"))
        return [word for word in words if word not in ("/", "/dev", "/dev/null", "/proc", "/proc/sys")]


class _Spare:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        with ExitStack() as stack:
            for path in recipe.paths:
                with suppress(OSError):  # held open, so that no new file can get the number of one that is deleted
                    stack.callback(os.close, os.open(path, os.O_PATH))
            self.files = _identities(recipe)
            self.command = ConfinedProcess(recipe.wrapper, (), recipe.cwd, recipe.env, contained=True)
            self.command.cleanup.push(stack.pop_all())


class Spares:
    """At most one for each of a few sessions."""

    def __init__(self) -> None:
        self._last: dict[str, Recipe] = {}
        self._waiting: dict[str, tuple[_Spare, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def take(self, session_id: str, recipe: Recipe) -> ConfinedProcess | None:
        """The session's spare, if it is as good as a new sandbox made to *recipe*."""
        self._last[session_id] = recipe
        if len(self._last) > _MAX_SESSIONS:
            del self._last[next(iter(self._last))]
        spare, timer = self._waiting.get(session_id, (None, None))
        if spare and timer and spare.recipe == recipe and spare.files == _identities(recipe):
            timer.cancel()
            del self._waiting[session_id]
            return spare.command
        self._discard(session_id)
        return None

    def prepare(self, session_id: str) -> None:
        """Start a spare, if the session has run a command since this was last called."""
        recipe = self._last.pop(session_id, None)
        if recipe and session_id not in self._waiting and len(self._waiting) < _MAX_SESSIONS:
            with suppress(OSError):
                spare = _Spare(recipe)
                timer = asyncio.get_running_loop().call_later(_KEEP_SECONDS, self._discard, session_id)
                self._waiting[session_id] = spare, timer

    async def end(self, session_id: str) -> None:
        self._last.pop(session_id, None)
        self._discard(session_id)
        with anyio.CancelScope(shield=True):
            for task in list(self._closing):
                await task

    async def aclose(self) -> None:
        for session_id in [*self._waiting, ""]:
            await self.end(session_id)

    def _discard(self, session_id: str) -> None:
        if session_id in self._waiting:
            spare, timer = self._waiting.pop(session_id)
            timer.cancel()
            task = asyncio.create_task(spare.command.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)


def _identities(recipe: Recipe) -> list[tuple[int, ...]]:
    """A mount stays with the file that it was made on, so one that has been replaced since would be left uncovered."""
    identities: list[tuple[int, ...]] = []
    for path in recipe.paths:
        try:
            status = os.stat(path)
        except OSError:
            identities.append(())
        else:
            identities.append((status.st_dev, status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns))
    return identities
