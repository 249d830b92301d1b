"""The module versions of one tree: which are current, which an edit outdates, and when each is let go."""

from __future__ import annotations

import ast
import gc
import typing
from collections.abc import Iterable
from pathlib import Path

from .imports import absolute, imports, imports_by_name, lineage
from .roots import Root, is_fixed
from .saving import cut_in_mid_line
from .unit import Unit

MAX_DEAD = 200
"""Old modules are big cycles of few objects, and Python schedules a collection by counting objects."""


class Load:
    """What one plugin needs, kept for as long as an instance or a transaction counts on it."""

    def __init__(self) -> None:
        self.units: list[Unit] = []
        self.count = 0

    def take(self, first: Unit) -> None:
        stack = [first]
        while stack:
            if self not in (unit := stack.pop()).users:
                unit.users.add(self)
                self.units.append(unit)
                stack += filter(None, unit.links.values())


class Library:
    def __init__(self, files: dict[Path, bytes | None]) -> None:
        self.spare: set[Unit] = set()
        """Units that may have no user, to be looked at when the transaction ends."""
        self.seams = Load()
        """The seams that only a path reaches. They stay until the tree closes."""
        self._files = files
        self._current: dict[tuple[Root, str], Unit] = {}
        self._outdated: dict[tuple[Root, str], Unit] = {}
        self._added: list[Unit] = []
        self._dead = 0

    def open(self, root: Root, name: str) -> Unit | None:
        """The current version of a module. All that it may import is read and parsed with it."""
        fresh: list[Unit] = []
        try:
            first = self._read(root, name, fresh)
            for unit in fresh:  # grows as it goes
                for wanted in self._wants(unit):
                    unit.links[wanted] = self._read(root, wanted, fresh)
                self._note_absent(unit)
                self._check_none_lost(unit)
        except BaseException:
            for unit in fresh:
                del self._current[root, unit.name]
            raise
        self._added += fresh
        self.spare.update(fresh)
        for unit in fresh:
            if is_fixed(unit.name):
                self.seams.take(unit)
        return first

    def link(self, importer: Unit, name: str) -> Unit | None:
        """The version of *name* for *importer*; tied now if its source gave no sign of this import."""
        if name not in importer.links:
            unit = importer.links[name] = self.open(importer.root, name)
            for load in list(importer.users) if unit else ():
                load.take(typing.cast(Unit, unit))
        return importer.links[name]

    def refresh(self) -> None:
        """Set aside each module that differs on disk, and those that import it, directly or not."""
        importers: dict[Unit, list[Unit]] = {}
        stack = []
        for unit in self._current.values():
            if not is_fixed(unit.name):
                for other in filter(None, unit.links.values()):
                    importers.setdefault(other, []).append(unit)
                if self._differs(unit):
                    stack.append(unit)
        while stack:
            unit = stack.pop()
            if self._current.pop((unit.root, unit.name), None):
                self._outdated[unit.root, unit.name] = unit
                stack += importers.get(unit, ())

    def end(self, *, keep: bool) -> None:
        if not keep:
            for unit in self._added:
                if not is_fixed(unit.name) or unit.module is None:
                    self._forget(unit)
            self._current.update((key, unit) for key, unit in self._outdated.items() if unit.users)
        self._added, self._outdated = [], {}
        self._evict(list(self.spare))

    def drop(self, load: Load) -> None:
        for unit in load.units:
            unit.users.remove(load)
        self._evict(load.units)

    def _evict(self, units: Iterable[Unit]) -> None:
        unused = [unit for unit in units if not unit.users]
        self.spare.difference_update(units)
        for unit in unused:
            self._forget(unit)
            unit.evict()
        if unused:
            for clear in getattr(typing, "_cleanups", ()):  # `Optional[C]` is cached, and would keep C's module
                clear()
        self._dead += len(unused)
        if self._dead >= MAX_DEAD and gc.isenabled():
            self._dead = 0
            gc.collect()

    def _forget(self, unit: Unit) -> None:
        if self._current.get((unit.root, unit.name)) is unit:
            del self._current[unit.root, unit.name]

    def _read(self, root: Root, name: str, fresh: list[Unit]) -> Unit | None:
        if unit := self._current.get((root, name)):
            return unit
        if not (path := self._locate(root, name)):
            return None
        source = None
        if not path.is_dir():
            self._files[path] = None  # so that it is watched even if it cannot be read
            source = self._files[path] = path.read_bytes()
            if (old := self._outdated.get((root, name))) and old.source:
                _check_whole(path, source, old.source)
        unit = self._current[root, name] = Unit(self, root, name, path, source)
        fresh.append(unit)
        return unit

    def _locate(self, root: Root, name: str) -> Path | None:
        return None if root.shares(name) else root.locate(name)

    def _wants(self, unit: Unit) -> list[str]:
        names = [unit.name]
        if unit.source:
            tree = compile(unit.source, unit.path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            for name, level in imports(tree):
                if level or unit.claims(name):
                    names.append((absolute(name, level, unit.package) if level else name) or "")
            if imports_by_name(unit.source):
                names += unit.root.below(unit.package)
        return list(dict.fromkeys(step for name in names for step in lineage(name)))

    def _differs(self, unit: Unit) -> bool:
        """By content: size and time can both survive an edit."""
        root = unit.root
        self._note_absent(unit)
        if unit.source is not None:
            self._files[unit.path] = read(unit.path)
        return (
            (unit.source is not None and self._files[unit.path] != unit.source)
            or root.locate(unit.name) != unit.path
            or any(root.claims(top) != claimed for top, claimed in unit.claimed.items())
            or any(
                self._current.get((root, name)) is not other if other else self._appeared(unit, name)
                for name, other in unit.links.items()
            )
            or (imports_by_name(unit.source or b"") and not set(root.below(unit.package)) <= unit.links.keys())
        )

    def _appeared(self, unit: Unit, name: str) -> bool:
        parent = unit.links.get(name.rpartition(".")[0])
        return (not parent or parent.is_package) and self._locate(unit.root, name) is not None

    def _note_absent(self, unit: Unit) -> None:
        """Creating a module that *unit* looked for is a change, so those paths are watched too."""
        tops = [top for top, ours in unit.claimed.items() if not ours and unit.root.lacks(top)]
        for name in (*tops, *(name for name, other in unit.links.items() if not other and not is_fixed(name))):
            parent = unit.links.get(name.rpartition(".")[0])
            if "." not in name or (parent and parent.is_package):
                self._files.update((file, read(file)) for file in unit.root.candidates(name))

    def _check_none_lost(self, unit: Unit) -> None:
        """Behind a lazy import, a module that was renamed or removed would load well, and then fail every call."""
        old = self._outdated.get((unit.root, unit.name))
        if old and old.source and old.source == unit.source and not imports_by_name(old.source):
            for name, other in old.links.items():
                if other and other.source and not unit.links.get(name) and not other.path.exists():
                    raise ImportError(
                        f"{other.path} is gone, and {unit.path} imports it. Restore it, or edit that file."
                    )


def _check_whole(path: Path, source: bytes, before: bytes) -> None:
    """Refuse a file that is empty, or is its old self up to the middle of a line. Either may well compile."""
    if not source and path.name != "__init__.py":
        raise ImportError(f"{path} is empty, as if half saved. If that is meant, put a comment in it.")
    if cut_in_mid_line(source, before):
        raise ImportError(f"{path} stops in mid-line, as if half saved. If that is meant, end it with a line break.")


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
