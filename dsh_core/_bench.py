"""What the `dsh` fixture gives a test: a running tree, and an account of what outlives it."""

from __future__ import annotations

import gc
import os
import stat
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar, overload

import anyio

from ._live.generation import Generation
from ._model.forms import as_plugin
from ._model.keys import Name, Service, Unsolved
from ._model.plugin import plugin
from ._model.report import Report
from ._tree import Tree

T = TypeVar("T")
_POOLS = ("AnyIO worker", "asyncio_", "asyncio-", "waitpid-", "Trio ")


class Bench:
    """The type of the `dsh` fixture: an empty, running tree. A change that it refuses raises `CompositionError`."""

    tree: Tree

    def __init__(self, tree: Tree, folder: Path, leaks: list[str]) -> None:
        self.tree = tree
        self._leaks = leaks
        self._folder = folder
        self._expected: list[str] = []
        self._restarts = count()

    @classmethod
    @asynccontextmanager
    async def _open(cls, folder: Path) -> AsyncIterator[Bench]:
        """`_leaks` is complete once the block has ended. Relative plugin paths start at *folder*."""
        leaks: list[str] = []

        def note(report: Report) -> None:
            if report.kind == "fault":
                leaks.append(report.message)

        before = _resources()
        async with Tree.open(report=note, grace=0) as tree:
            bench = cls(tree, folder, leaks)
            yield bench
            bench._leaks += await bench._pins()
        with anyio.move_on_after(0.5):  # what was cancelled or closed may need a moment to go
            while _resources().keys() - before.keys():
                gc.collect()
                await anyio.sleep(0.02)
        bench._leaks += [what for key, what in _resources().items() if key not in before]
        bench._leaks = [leak for leak in bench._leaks if not any(text in leak for text in bench._expected)]

    async def mount(self, plugin: object, config: object = None, *, id: str = "") -> str:
        """Start a plugin, or a name as YAML would give it. Returns the row's id."""
        if isinstance(plugin, str) and plugin.startswith("."):
            id, plugin = id or plugin, str(self._folder / plugin)
        name = plugin if isinstance(plugin, str) else as_plugin(plugin).name
        id = id or name or f"row-{len(self.tree.rows())}"
        async with self.tree.edit() as edit:
            edit.add(id, plugin, config=config)
        return id

    @overload
    async def fake(self, key: Service[T], value: T | Unsolved) -> str: ...
    @overload
    async def fake(self, key: Name, value: object) -> str: ...
    async def fake(self, key: Any, value: object) -> str:
        """Provide *value* as a service. Faking it again replaces it, and restarts what injects it."""
        id = f"fake-{key}"
        provider = plugin(provides=[key])(lambda ctx: ctx.provide(key, value))
        async with self.tree.edit() as edit:
            if any(row.id == id for row in self.tree.rows()):
                edit.update(id, provider)
            else:
                edit.add(id, provider)
        return id

    async def reload(self, id: str | None = None, config: Mapping[str, object] | None = None) -> None:
        """Reread changed files; or, given an id, start that row afresh beside its old instance, as an edit would."""
        if id is None:
            await self.tree.reload()
        else:
            async with self.tree.edit() as edit:
                edit.update(id, intercept={"dsh/testing": {"restart": next(self._restarts)}})
                if config is not None:
                    edit.update(id, config=config)
        await self._drained()

    async def unmount(self, id: str) -> None:
        """Remove a row, and wait for its disposers unless a lease or hold still keeps it."""
        async with self.tree.edit() as edit:
            edit.remove(id)
        await self._drained()

    def lease(self) -> Generation:
        """The current generation, for contributions and events."""
        return self.tree.lease()

    @overload
    def __getitem__(self, key: Service[T]) -> T: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str) -> Any:
        """A service of the current generation."""
        with self.lease() as gen:
            return gen[key]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """A helper that a package offers in the entry-point group `dsh.testing`. It gets the bench first."""
        from importlib.metadata import entry_points

        for entry in () if name.startswith("_") else entry_points(group="dsh.testing", name=name):
            return partial(entry.load(), self)
        raise AttributeError(f"The dsh fixture has no {name!r}, and no installed package adds it.")

    def expect(self, text: str) -> None:
        """Let a fault or leak pass if its description holds *text*."""
        self._expected.append(text)

    async def _drained(self) -> None:
        """Wait for the disposers, unless a lease or hold is rightly keeping them from running."""
        if not any(_pinned(row.holders) for row in self.tree.draining()):
            await self.tree.drained()

    async def _pins(self) -> list[str]:
        """Remove every row. What then cannot drain has effects that would never be undone."""
        async with self.tree.edit() as edit:
            for row in self.tree.rows():
                if row.parent is None:
                    edit.remove(row.id)
        with anyio.move_on_after(1):
            await self.tree.drained()
        return [
            f"{row.id!r} is still held by {', '.join(pins)}, so its effects {list(row.effects)} are never undone"
            for row in self.tree.draining()
            if (pins := _pinned(row.holders))
        ]


def _pinned(holders: tuple[str, ...]) -> list[str]:
    return [holder for holder in holders if not holder.endswith("(needs it)")]


def _resources() -> dict[object, str]:
    """The tasks, threads, files and sockets that exist now, each with the complaint if it is a leak."""
    found: dict[object, str] = dict(_descriptors())
    for task in anyio.get_running_tasks():
        if "TestRunner." not in (name := getattr(task.coro, "__qualname__", str(task.name))):
            found[task.coro] = f"the task {name} is still running. Start it with ctx.spawn()."
    for thread in threading.enumerate():
        if not thread.name.startswith(_POOLS):
            found[thread] = f"the thread {thread.name} is still running. Stop it in a ctx.effect()."
    return found


def _descriptors() -> Iterator[tuple[object, str]]:
    for number in os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ():
        with suppress(OSError):
            status = os.fstat(int(number))
            if stat.S_ISSOCK(status.st_mode) or stat.S_ISREG(status.st_mode):
                name = "a socket" if stat.S_ISSOCK(status.st_mode) else os.path.realpath(f"/dev/fd/{number}")
                yield (number, status.st_ino), f"{name} is still open. Use ctx.enter(), or close it in a ctx.effect()."
