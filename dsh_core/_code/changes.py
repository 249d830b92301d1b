"""Deciding how a save is taken: which modules are loaded afresh, or why only a new process will do.

Nothing is imported here. It reads, parses and compares.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .._model.errors import Problem
from .fixed import SEAM, Restart, is_seam
from .neighbours import registered_with
from .restarts import changed_setting, lasting_effect, orphaned_setting, outside_holders
from .roots import Root
from .saving import read
from .table import UnitTable, named_imports
from .templates import mistake_in
from .unit import Unit

Entries = Mapping[str, tuple[Root, str]]
"""The root and module of each row that has reloadable code, by the row's id."""


class Changes:
    def __init__(self, table: UnitTable, contents: dict[Path, bytes | None]) -> None:
        self._table = table
        self._contents = contents
        self._serving: dict[str, Unit] = {}
        """The module of each row, as of the last load that was committed."""
        self._proposed: dict[str, Unit] | None = None
        self._causes: dict[Unit, Path] = {}
        """For each outdated module, the file whose change outdated it."""

    def take(self, entries: Entries) -> list[Restart]:
        """Set aside what is outdated, and read what replaces it. Returns what stands in the way."""
        table = self._table
        with table.lock:
            before = list(table.current.values())
            importers = self._importers(before)
            wave = {unit: file for unit in before if (file := self._changed_file(unit))}
            while True:
                self._outdate(wave, importers)
                table.set_aside(unit for unit in self._causes if unit not in table.permanent)
                opened = self._proposed = self._open(entries)
                wave = self._touched_neighbours(opened) if before and len(opened) == len(entries) else {}
                if not wave:
                    return list(self._restarts(opened, complete=len(opened) == len(entries)))

    def broken_templates(self) -> list[Problem]:
        """Among those that were in use, and have been saved since."""
        saved = {
            path: mistake_in(path, source, environment)
            for unit in self._causes
            for path, environment in unit.templates.copy().items()
            if (source := self._contents.get(path)) and source != unit.data.get(path)
        }
        return [problem for problem in saved.values() if problem]

    def end(self, *, keep: bool) -> None:
        if keep and self._proposed is not None:
            self._serving = self._proposed
        self._proposed, self._causes = None, {}

    def cause(self, unit: Unit) -> Path:
        """The file for whose sake *unit* has been read."""
        old = self._table.outdated.get(unit.key)
        return self._causes.get(old, unit.path) if old else unit.path

    def _open(self, entries: Entries) -> dict[str, Unit]:
        opened = {}
        for id, (root, name) in entries.items():
            with suppress(Exception):  # it is raised again, and reported, when the row is resolved
                if unit := self._table.open(root, name):
                    opened[id] = unit
        return opened

    def _importers(self, units: list[Unit]) -> dict[Unit, list[Unit]]:
        """A seam does not go with the packages above it."""
        importers: dict[Unit, list[Unit]] = {}
        for unit in units:
            imported = named_imports(unit) if unit in self._table.permanent else list(unit.links.values())
            for other in filter(None, imported):
                importers.setdefault(other, []).append(unit)
        return importers

    def _outdate(self, wave: dict[Unit, Path], importers: dict[Unit, list[Unit]]) -> None:
        """Add *wave*, the modules that import those, and the neighbours that any of them has registered with."""
        pending = list(wave.items())
        for unit, cause in pending:  # grows as it goes
            if unit not in self._causes:
                self._causes[unit] = cause
                if unit not in self._table.permanent:
                    neighbours = registered_with(unit, self._table.permanent) if unit.ready else set()
                    pending += [(other, cause) for other in (*importers.get(unit, ()), *neighbours)]

    def _touched_neighbours(self, opened: dict[str, Unit]) -> dict[Unit, Path]:
        """The running modules that new code would register with, or that hold registrations of code that is gone."""
        table = self._table
        fresh = {unit for unit in table.added if not unit.adopted}
        gone = [unit for unit in _reach(self._serving.values()) - _reach(opened.values()) if unit.ready]
        return {
            neighbour: self.cause(unit)
            for unit in (*fresh, *gone)
            for neighbour in registered_with(unit, table.permanent)
            if neighbour not in fresh and neighbour not in self._causes and neighbour not in gone
        }

    def _restarts(self, opened: dict[str, Unit], *, complete: bool) -> Iterator[Restart]:
        table = self._table
        needed = _reach(opened.values())
        for unit, cause in self._causes.items():
            if unit in table.permanent:
                if unit in needed or unit.root.is_importable(unit.name):  # not so in a release that has been retired
                    yield Restart(cause, SEAM if is_seam(unit.name) else "a seam imports it")
            elif complete and (effect := self._lasting_effect(unit)):
                yield _for_effect(cause, unit, effect)
        if not complete:  # the error is the news
            return
        for unit, holder in outside_holders(list(table.outdated.values())):
            what = "it" if unit.path == self._causes[unit] else unit.name
            yield Restart(self._causes[unit], f"the module {holder}, which is not reloaded, imports {what}")
        staying = _reach(unit for id, unit in self._serving.items() if id in opened)
        for unit in staying - needed - self._causes.keys():
            if unit.ready and (effect := self._effect_left_by(unit, needed)):
                yield Restart(unit.path, f"it is no longer imported, but {effect}, which nothing can undo")

    def _effect_left_by(self, gone: Unit, remaining: set[Unit]) -> str | None:
        if effect := lasting_effect(gone, self._table.uses(gone)):
            return effect
        statement = orphaned_setting(gone, remaining, self._table.permanent)
        return f"runs `{statement}`" if statement else None

    def _lasting_effect(self, old: Unit) -> str | None:
        """That of the module as it has run, or else that of the version that would replace it."""
        table = self._table
        new = table.current.get(old.key)
        if not old.ready:
            return None
        if old.kept_by:
            return f"is imported by name by {old.kept_by}, which would keep the old one"
        if effect := lasting_effect(old, table.uses(old)) or (new and lasting_effect(new, table.uses(new))):
            return effect
        statement = changed_setting(old, new, table.permanent) if new else None
        return f"runs `{statement}`" if statement else None

    def _changed_file(self, unit: Unit) -> Path | None:
        """By content: size and time can both survive an edit."""
        table, root = self._table, unit.root
        table.note_absent(unit)
        files = {path: data for path, data in unit.data.copy().items() if path not in table.data_files.written}
        if unit.source is not None:
            files[unit.path] = unit.source
        self._contents.update((path, read(path)) for path in files)
        for path, data in files.items():
            if self._contents[path] != data:
                return path
        if root.locate(unit.name) != unit.path:
            return unit.path
        for top, claimed in list(unit.claimed.items()):
            if root.claims(top) != claimed:
                return root.locate(top) or unit.path
        for name, other in list(unit.links.items()):
            if other is None and (file := _appeared(unit, name)):
                return file
            if other and table.current.get(other.key) is not other and unit not in table.permanent:
                return other.path
        searched = (name for package in unit.outline.searched for name in root.below(package))
        return next((root.locate(name) for name in searched if name not in unit.links), None)


def _for_effect(cause: Path, unit: Unit, effect: str) -> Restart:
    subject = "it" if cause == unit.path else f"{unit.path}, which would be loaded afresh with it,"
    return Restart(cause, f"{subject} cannot be imported twice, since it {effect}")


def _appeared(unit: Unit, name: str) -> Path | None:
    parent = unit.links.get(name.rpartition(".")[0])
    return unit.root.locate(name) if not parent or parent.is_package else None


def _reach(units: Iterable[Unit]) -> set[Unit]:
    found: set[Unit] = set()
    for unit in units:
        if unit not in found:
            found.update(unit.reachable())
    return found
