"""From a row's name to its plugin, in versions that stand side by side.

An ordinary start imports installed plugins as Python would. The versioned loader (`library`, `unit`,
`roots`, `imports`) is imported only for a plugin named by path, or under `watch`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from .._model.errors import CompositionError, Problem, describe
from .._model.plugin import Plugin
from .._model.row import Row
from . import entry_points
from .fixed import SHARED, WATCH, Fixed
from .names import BadName, Target, pick, target

if TYPE_CHECKING:
    from .library import Library, Load
    from .unit import Unit


class Code:
    def __init__(self, watch: bool) -> None:
        self.contents: dict[Path, bytes | None] = {}
        """Each file that the latest load read or looked for, and what it held."""
        self.fixed = Fixed()
        self.on_load: Callable[[], None] | None = None
        """Called when `contents` may have changed."""
        self._watch = watch
        self._started = False
        self._busy = False
        self._resolved: dict[tuple[str, Path | None], Plugin] = {}
        self._loads: dict[Plugin, Load] = {}
        self._held: list[Plugin] = []
        """What the open transaction has resolved, and may yet start."""
        self._before: dict[Path, bytes | None] = {}

    @cached_property
    def _library(self) -> Library:
        from .library import Library

        return Library(self.contents)

    @property
    def _versioned(self) -> bool:
        return "_library" in vars(self)

    def refresh(self) -> list[str]:
        """Begin a load: see what changed on disk. Returns warnings, such as that a restart is needed."""
        self._busy = True
        entry_points.notice_installs()
        if not self._started:
            return []
        self._resolved.clear()
        self._before = dict(self.contents)
        self.contents.clear()
        if self._versioned:
            self._library.refresh()
        return self.fixed.warnings()

    def resolve(self, row: Row) -> Plugin:
        """The same object for as long as its code is unchanged. Raises `CompositionError`."""
        key = row.name, row.base
        if key not in self._resolved:
            self._busy = True
            self._resolved[key] = self._load(row)
        return self._resolved[key]

    def acquire(self, plugin: Plugin) -> None:
        """An instance of *plugin*, which may be one made in code, is starting."""
        if load := self._loads.get(plugin):
            load.count += 1

    def release(self, plugin: Plugin) -> None:
        """An instance of *plugin* has been disposed of."""
        if load := self._loads.get(plugin):
            load.count -= 1
            if not load.count:
                self._library.drop(self._loads.pop(plugin))

    def close(self) -> None:
        """The tree has shut down."""
        self.on_load = None
        self.end(keep=False)
        if self._versioned:
            while self._loads:
                self._library.drop(self._loads.popitem()[1])
            self._library.drop(self._library.seams)
            self._library.end(keep=False)
            del self._library

    def end(self, *, keep: bool) -> None:
        """End a transaction, with or without a `refresh`, and keep or forget what it loaded."""
        if self._busy:
            if self._versioned:
                self._library.end(keep=keep)
            while self._held:
                self.release(self._held.pop())
            if not keep:
                self.contents.update({**self._before, **self.contents})
            self._resolved.clear()
            self._before, self._busy, self._started = {}, False, True
            self.fixed.note()
        if self.on_load:
            self.on_load()

    def _load(self, row: Row) -> Plugin:
        found = None
        try:
            found = target(row)
            if not found.path:
                self.fixed.packages[found.module.partition(".")[0]] = SHARED if self._watch else WATCH
            if unit := self._open(found):
                unit.get(unit.name)  # the packages above it run first
            plugin = pick(unit.run() if unit else self._import(found), found)
        except (Exception, SystemExit) as error:
            owner = f" (from {found.entry.owner})" if found and found.entry else ""
            plain = isinstance(error, BadName)
            message = f"{row.id!r} cannot load {row.name!r}{owner}: {error if plain else describe(error)}"
            problem = Problem(message, row.where("name"), row.id, "import", None if plain else error)
            raise CompositionError([problem]) from problem.cause
        if unit:
            from .library import Load

            self._loads.setdefault(plugin, Load()).take(unit)
            self.acquire(plugin)
            self._held.append(plugin)
        return plugin

    def _open(self, found: Target) -> Unit | None:
        """The module's current version, or `None` if it is one for the ordinary import."""
        if not found.path and not self._watch:
            return None
        from .library import read
        from .roots import Root, is_fixed

        if not found.path:
            root = None if is_fixed(found.module) else Root.installed(found.module)
            return self._library.open(root, found.module) if root else None
        is_package = found.path.is_dir() or not (found.path.suffix or found.path.exists())
        file = found.path / "__init__.py" if is_package else found.path
        self.contents[file] = read(file)  # as it was named: it may be a link, or not there yet
        if not file.is_file() or file.resolve().suffix != ".py":
            raise BadName.no_file(file)
        root, found.module = Root.around(file.resolve())
        return self._library.open(root, found.module)

    def _import(self, found: Target) -> ModuleType:
        if found.entry and found.entry.distribution != "dsh-py":
            from .stevedore_driver import load

            return load(found.entry.name, found.module)
        return import_module(found.module)  # dsh's own plugins spare every start the cost of importing stevedore
