"""The code of one tree, as its transactions see it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from .._model.errors import CompositionError, Problem, describe
from .._model.plugin import Plugin
from .._model.row import Row
from . import entry_points
from .fixed import UNWATCHED, Fixed, Restart
from .names import BadName, Target, load_entry, pick, target
from .saving import read

if TYPE_CHECKING:
    from .changes import Changes
    from .roots import Root
    from .table import UnitTable
    from .unit import Unit


class Code:
    def __init__(self, watch: bool) -> None:
        self.watch = watch
        self.contents: dict[Path, bytes | None] = {}
        """Each file that the latest load read or looked for, and what it held."""
        self.fixed = Fixed(watch)
        self.on_load: Callable[[], None] | None = None
        """Called when `contents` may have changed."""
        self._versioned: tuple[UnitTable, Changes] | None = None
        self._started = False
        self._busy = False
        self._targets: dict[tuple[str, Path | None], tuple[Target, Root | None]] = {}
        self._roots: dict[str, Root] = {}
        self._resolved: dict[tuple[str, Path | None], Plugin] = {}
        self._counts: Counter[Plugin] = Counter()
        """How many instances and transactions count on each plugin that has versions."""
        self._held: list[Plugin] = []
        """What the open transaction has resolved, and may yet start."""
        self._before: dict[Path, bytes | None] = {}
        self._real_paths: dict[Path, Path] = {}
        """Where each path that a row names led when it was read."""

    def refresh(self) -> None:
        """Begin a load. Call it before composing, since a composition too may have been installed."""
        self._busy = True
        entry_points.notice_installs()
        self._before = dict(self.contents)
        self.contents.clear()
        self._real_paths.clear()

    def prepare(self, rows: Iterable[Row], *, rows_changed: bool) -> list[str]:
        """Read the code of *rows* all at once, and decide what is loaded afresh. Nothing is imported yet.

        Returns warnings. Raises `CompositionError` if the change needs a new process.
        """
        entries = {}
        for row in rows:
            with suppress(Exception):  # it is raised again, and reported, when the row is resolved
                found, root = self._find(row)
                if root:
                    entries[row.id] = root, found.module
        restarts = self.fixed.changes() if self._started else []
        code_changed = False
        if entries or self._versioned:
            table, changes = self._versions()
            restarts += changes.take(entries)
            if broken := changes.broken_templates():
                raise CompositionError(broken)
            code_changed = bool(table.outdated)
        problems = _problems(restarts)
        could_mix = rows_changed or code_changed or any(restart.reason != UNWATCHED for restart in restarts)
        if problems and could_mix:
            raise CompositionError(problems)
        return [problem.message for problem in problems]

    def has_moved(self) -> bool:
        """Whether the disk is no longer as this load read it."""
        if any(read(path) != data for path, data in list(self.contents.items())):
            return True
        return any(Path(os.path.realpath(path)) != real for path, real in self._real_paths.items())

    def resolve(self, row: Row) -> Plugin:
        """The same object for as long as its code is unchanged. Raises `CompositionError`."""
        key = row.name, row.base
        if key not in self._resolved:
            self._busy = True
            self._resolved[key] = self._load(row)
        return self._resolved[key]

    def acquire(self, plugin: Plugin) -> None:
        """An instance of *plugin*, which may be one made in code, is starting."""
        if plugin in self._counts:
            self._counts[plugin] += 1

    def release(self, plugin: Plugin) -> None:
        """An instance of *plugin* has been disposed of."""
        if plugin in self._counts and self._versioned:
            self._counts[plugin] -= 1
            if not self._counts[plugin]:
                del self._counts[plugin]
                self._versioned[0].drop(plugin)

    def end(self, *, keep: bool) -> None:
        """End a transaction, with or without a `refresh`, and keep or forget what it loaded."""
        if self._busy:
            for part in self._versioned or ():
                part.end(keep=keep)
            while self._held:
                self.release(self._held.pop())
            if not keep:
                self.contents.update({**self._before, **self.contents})
            self._targets.clear()
            self._roots.clear()
            self._resolved.clear()
            self._before = {}
            self._busy = False
            self._started = True
            self.fixed.note()
        if self.on_load:
            self.on_load()

    def close(self) -> None:
        """The tree has shut down."""
        self.on_load = None
        self.end(keep=False)
        if self._versioned:
            self._versioned[0].close()
        self._versioned = None
        self._counts.clear()

    def _versions(self) -> tuple[UnitTable, Changes]:
        if not self._versioned:
            from .changes import Changes
            from .table import UnitTable

            table = UnitTable(self.contents, self.fixed)
            self._versioned = table, Changes(table, self.contents)
        return self._versioned

    def _find(self, row: Row) -> tuple[Target, Root | None]:
        """What the row names, and the root of its code unless that is for the ordinary import."""
        key = row.name, row.base
        if key not in self._targets:
            found = target(row)
            self._targets[key] = found, self._root_by_path(found, found.path) if found.path else self._root_of(found)
        return self._targets[key]

    def _root_of(self, found: Target) -> Root | None:
        top = found.module.partition(".")[0]
        self.fixed.plugins.add(top)
        if not self.watch or top in ("dsh_core", "__main__"):
            return None
        from .roots import Root

        if (root := self._roots.get(top)) and root.package == top:
            return root
        if root := Root.installed(found.module):
            self._roots[top] = self._versions()[0].installed[root.package] = root
        return root

    def _root_by_path(self, found: Target, path: Path) -> Root:
        from .roots import Root

        is_package = path.is_dir() or not (path.suffix or path.exists())
        file = path / "__init__.py" if is_package else path
        real = self._real_paths[file] = Path(os.path.realpath(file))
        self.contents[file] = read(file)  # as it was named: it may be a link, or not there yet
        if not file.is_file() or real.suffix != ".py":
            raise BadName.no_file(file)
        root, found.module = Root.around(real)
        return root

    def _load(self, row: Row) -> Plugin:
        found = None
        try:
            found, root = self._find(row)
            unit = self._versions()[0].open(root, found.module) if root else None
            plugin = _plugin(found, unit)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # nothing here awaits, so even a cancellation is the module's own
            problem = self._problem(row, found, error)
            raise CompositionError([problem]) from problem.cause
        if unit:
            if code := getattr(plugin.body, "__code__", None):
                for module in unit.reachable():
                    if module.module_name == plugin.body.__module__:
                        module.bodies.add(code)
            self._versions()[0].use(plugin, unit)
            self._counts[plugin] += 1
            self._held.append(plugin)
        return plugin

    def _problem(self, row: Row, found: Target | None, error: BaseException) -> Problem:
        owner = f" (from {found.entry.owner})" if found and found.entry else ""
        start = f"{row.id!r} cannot load {row.name!r}{owner}"
        if isinstance(error, BadName):
            return Problem(f"{start}: {error}", row.where("name"), row.id, "import")
        self.contents.update((path, read(path)) for path in _files_behind(error) if path not in self.contents)
        message, file = f"{start}: {describe(error)}", None
        if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
            message += f"\nInstall the package that has `{error.name}` with pip, and list it under `requires:`."
        if self._versioned:
            from .restarts import failed_for_a_second_import

            table, changes = self._versioned
            if unit := failed_for_a_second_import(error, lambda unit: table.outdated.get(unit.key)):
                file = changes.cause(unit)
                message = f"restart needed: {file} changed, and it seems that {unit.name} cannot be imported twice. "
                message += f"{start}: {describe(error)}"
        return Problem(message, row.where("name"), row.id, "import", error, restart_for=file)


def _plugin(found: Target, unit: Unit | None) -> Plugin:
    """Import the row's module and pick its plugin."""
    if unit:
        unit.get(unit.name)  # it is now the version that any import gives
    if found.entry and not found.entry.is_own:
        return load_entry(found.entry, found)
    return pick(unit.run() if unit else import_module(found.module), found)


def _files_behind(error: BaseException) -> Iterator[Path]:
    """A library whose import has failed is not in `sys.modules`, and mending it must be noticed all the same."""
    import traceback

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "<module>"]
    names = [frame.f_globals.get("__file__") for frame in frames]
    if isinstance(error, SyntaxError):
        names.append(error.filename)
    return (Path(name) for name in names if name and os.path.isfile(name))


def _problems(restarts: list[Restart]) -> list[Problem]:
    """One for each reason, naming the first file."""
    files: dict[str, list[Path]] = {}
    for file, reason in dict(reversed(restarts)).items():
        files.setdefault(reason, []).append(file)
    problems = []
    for reason, changed in files.items():
        first = min(changed)
        more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
        message = f"restart needed: {first}{more} changed, and {reason}. Restart to use it."
        problems.append(Problem(message, stage="import", restart_for=first))
    return problems
