"""The module versions of one tree: which are current, and when each is let go."""

from __future__ import annotations

import gc
import os
import sys
import typing
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import RLock
from types import ModuleType

from . import fixed, importlib_bootstrap, versions, workers
from .data_files import DataFiles
from .imports import lineage, top_of
from .neighbours import outside_uses
from .registries import Use
from .restarts import lasting_effect
from .roots import Root
from .saving import cut_in_mid_line, listing, read
from .unit import Unit

MAX_DEAD = 200
"""Old modules are big cycles of few objects, and Python schedules a collection by counting objects."""
Key = tuple[str, Path]


class UnitTable:
    """Whatever uses a unit, which is a plugin or the table itself, uses all that the unit imports."""

    def __init__(self, contents: dict[Path, bytes | None], ordinary: fixed.Fixed) -> None:
        """It adds each file that it reads or looks for to *contents*, and tells *ordinary* of the libraries."""
        importlib_bootstrap.install()
        self.current: dict[Key, Unit] = {}
        self.outdated: dict[Key, Unit] = {}
        """What the open transaction has set aside."""
        self.added: list[Unit] = []
        """What the open transaction has read."""
        self.permanent: set[Unit] = set()
        """The seams, and the modules from which they take names."""
        self.installed: dict[str, Root] = {}
        """The roots of installed plugins, by package. One plugin's imports from another's are versioned too."""
        self.data_files = DataFiles(self, contents, watch=ordinary.watch)
        self.lock = RLock()
        """A lazy import may happen in any thread. No plugin's code runs under it."""
        self._contents = contents
        self._ordinary = ordinary
        self._users: dict[Unit, set[object]] = {}
        self._used: dict[object, list[Unit]] = {}
        self._maybe_unused: set[Unit] = set()
        """To be looked at when the transaction ends."""
        self._shared: set[Unit] = set()
        self._dead = 0

    # Reading

    def open(self, root: Root, name: str) -> Unit | None:
        """The current version of a module. All that it may import is read and parsed with it."""
        with self.lock:
            fresh: list[Unit] = []
            try:
                first = self._read(root, name, fresh)
                for unit in fresh:  # grows as it goes
                    self._link_imports(unit, fresh)
                    self.note_absent(unit)
                    self._check_none_lost(unit)
            except BaseException:
                for unit in fresh:
                    del self.current[unit.key]
                raise
            self.added += fresh
            self._maybe_unused.update(fresh)
            for unit in fresh:
                if fixed.is_seam(unit.name):
                    self._make_permanent(unit)
            self._adopt(fresh)
            for unit in fresh:
                self._enlist(unit)
            return first

    def link(self, importer: Unit, name: str) -> Unit | None:
        with self.lock:
            known = len(self.added)
            unit = importer.version_of(name) or self.open(importer.root, name)
            if importer not in self.added:  # code that serves has asked for it, so no refusal takes it away
                del self.added[known:]
            importer.links[name] = unit
            if unit:
                for user in list(self._users.get(importer, ())):
                    self.use(user, unit)
            return unit

    def revive(self, unit: Unit) -> None:
        with self.lock:
            self._maybe_unused.add(unit)
            self._enlist(unit)

    @staticmethod
    def load_in_worker(root: Root, name: str) -> ModuleType:
        if not root.by_path:
            return import_module(name)
        key = name, root.place(name)
        loaded = [unit for unit in versions.listed.get(root.module_name(name), ()) if isinstance(unit, Unit)]
        unit = next((unit for unit in reversed(loaded) if unit.key == key), None) or _workers_table().open(root, name)
        if not unit:
            raise ModuleNotFoundError(f"No module named {name!r} in {root.folder}", name=name)
        return unit.get(name)

    def note_libraries(self) -> None:
        self._ordinary.note()

    def uses(self, unit: Unit) -> list[Use]:
        return outside_uses(unit, self.permanent)

    def note_absent(self, unit: Unit) -> None:
        """Creating a module that *unit* looked for is a change, so those paths are watched too."""
        tops = [top for top, ours in list(unit.claimed.items()) if not ours and unit.root.lacks(top)]
        for name in (*tops, *(name for name, other in list(unit.links.items()) if not other)):
            parent = unit.links.get(name.rpartition(".")[0])
            if "." not in name or (parent and parent.is_package):
                self._contents.update((file, read(file)) for file in unit.root.candidates(name))
        for package in unit.outline.searched:
            for folder in filter(None, map(unit.root.folder_of, (package, *unit.root.below(package)))):
                modules = listing(folder, ".py")
                self._contents[modules] = read(modules)

    def _read(self, root: Root, name: str, fresh: list[Unit]) -> Unit | None:
        key = name, root.place(name)
        if unit := self.current.get(key):
            return unit
        if not (path := root.locate(name)):
            return None
        source, old = None, self.outdated.get(key)
        if not path.is_dir():
            self._contents[path] = None  # so that it is watched even if it cannot be read
            source = self._contents[path] = path.read_bytes()
            if old and old.source:
                _check_whole(path, source, old.source)
        outline = old.outline if old and (old.path, old.source) == (path, source) else None
        unit = self.current[key] = Unit(self, root, name, path, source, outline)
        fresh.append(unit)
        return unit

    def _link_imports(self, unit: Unit, fresh: list[Unit]) -> None:
        searched = [(name, True) for package in unit.outline.searched for name in unit.root.below(package)]
        for name, relative in ((unit.name, True), *unit.outline.imports, *searched):
            if not (root := unit.root if relative else self._root_for(unit, name)):
                self._ordinary.libraries.add(top_of(name))
                continue
            if root != unit.root:
                unit.borrowed.add(top_of(name))
            for step in lineage(name.removesuffix("*").rstrip(".")):
                if step not in unit.links:
                    found = self._read(root, step, fresh)
                    if found or root == unit.root:
                        unit.links[step] = found

    def _root_for(self, importer: Unit, name: str) -> Root | None:
        """Whose module an absolute import of *name* is. `None` for a library's."""
        own = importer.root if importer.claims_top(top_of(name)) else None
        if own and own.covers(name):
            return own
        return next((self.installed[step] for step in lineage(name) if step in self.installed), own)

    def _check_none_lost(self, unit: Unit) -> None:
        """Behind a lazy import, a module that was renamed or removed would load well, and then fail every call."""
        old = self.outdated.get(unit.key)
        if not old or old.source != unit.source:
            return
        imported = {step for name, _ in old.outline.imports for step in lineage(name)}
        for name in sorted(imported):
            other = old.links.get(name)
            if other and other.source and not unit.links.get(name) and not other.path.exists():
                raise ImportError(f"{other.path} is gone, and {unit.path} imports it. Restore it, or edit that file.")

    def _make_permanent(self, seam: Unit) -> None:
        """The packages above a seam are left out, unless it takes a name from one."""
        stack = [seam]
        while stack:
            if (unit := stack.pop()) not in self.permanent:
                self.permanent.add(unit)
                stack += named_imports(unit)

    def _adopt(self, fresh: list[Unit]) -> None:
        """Take over what the ordinary import has run already, so that each class exists once."""
        found = {unit: module for unit in fresh if (module := self._ordinary_copy(unit))}
        stale = any(module in fixed.loaded and fixed.loaded[module].differs() for module in found.values())
        for unit, module in found.items():
            if not stale or unit.source is None:
                unit.adopt(module)

    def _ordinary_copy(self, unit: Unit) -> ModuleType | None:
        if not (module := sys.modules.get(unit.module_name)):
            return None
        owner = versions.owner(module)
        if isinstance(owner, Unit):  # another tree's seam is this one's too, if both found it on the path
            is_shared = unit in self.permanent and unit.root.is_importable(unit.name) and owner.linker is not self
            return module if is_shared and (owner.key, owner.source) == (unit.key, unit.source) else None
        file = fixed.namespace(module).get("__file__")
        if unit.source is None:
            return module if file is None else None
        return module if file and os.path.realpath(file) == os.path.realpath(unit.path) else None

    def _enlist(self, unit: Unit) -> None:
        versions.enlist(unit)
        if unit.root.by_path and unit not in self._shared:
            self._shared.add(unit)
            workers.share(unit.root.folder)

    # Keeping and letting go

    def use(self, user: object, first: Unit) -> None:
        with self.lock:
            used = self._used.setdefault(user, [])
            for unit in first.reachable():
                if user not in (users := self._users.setdefault(unit, set())):
                    users.add(user)
                    used.append(unit)

    def pin(self, unit: Unit) -> None:
        self.use(self, unit)

    def drop(self, user: object) -> None:
        with self.lock:
            used = self._used.pop(user, [])
            for unit in used:
                self._users[unit].remove(user)
            self._evict(used)

    def set_aside(self, units: Iterable[Unit]) -> None:
        """Have *units* read afresh when they are next opened. What has been read meanwhile is read again too."""
        self._refuse_added()
        for unit in units:
            if self.current.get(unit.key) is unit:
                self.outdated[unit.key] = self.current.pop(unit.key)

    def end(self, *, keep: bool) -> None:
        with self.lock:
            if keep:
                for unit in self.added:
                    if unit in self.permanent or (unit.ready and lasting_effect(unit, self.uses(unit))):
                        self.use(self, unit)
            else:
                self._refuse_added()
                self.current.update((key, unit) for key, unit in self.outdated.items() if self._users.get(unit))
            self.added, self.outdated = [], {}
            self._evict(list(self._maybe_unused))

    def close(self) -> None:
        """What the ordinary import reaches stays imported, as it would in a run without reloading."""
        with self.lock:
            self.end(keep=False)
            current = [unit for unit in self.current.values() if unit.ready]
            staying = {other for unit in current if self._outlives_the_tree(unit) for other in unit.reachable()}
            for unit in staying.intersection(current):
                if unit.module and unit.source is not None:
                    record = fixed.loaded[unit.module] = fixed.Loaded(str(unit.path), read=False)
                    record.stamp, record.digest = None, hash(unit.source)
                self._users.pop(unit, None)
                self._release(unit, leave_module=True)
            units = list(self._users)
            self._users.clear()
            self._used.clear()
            self._evict(units)

    def _outlives_the_tree(self, unit: Unit) -> bool:
        is_shared_seam = unit in self.permanent and unit.root.is_importable(unit.name)
        return unit.adopted or is_shared_seam or not unit.root.by_path

    def _refuse_added(self) -> None:
        for unit in sorted(self.added, key=lambda unit: unit.registrations.turn, reverse=True):
            unit.registrations.undo()
        while self.added:
            unit = self.added.pop()
            if unit.adopted:
                self._release(unit, leave_module=True)
            else:
                unit.retired = True
                versions.enlist(unit)
                self._forget(unit)

    def _evict(self, units: list[Unit]) -> None:
        unused = [unit for unit in units if not self._users.get(unit)]
        self._maybe_unused.difference_update(units)
        for unit in unused:
            self._users.pop(unit, None)
            is_current = self.current.get(unit.key) is unit
            self._release(unit, leave_module=unit.adopted and is_current)
        if unused:
            for clear in getattr(typing, "_cleanups", ()):  # `Optional[C]` is cached, and would keep C's module
                clear()
        self._dead += len(unused)
        if self._dead >= MAX_DEAD and gc.isenabled():
            self._dead = 0
            gc.collect()

    def _release(self, unit: Unit, *, leave_module: bool) -> None:
        self._forget(unit)
        unit.evict(leave_module=leave_module)
        if unit in self._shared:
            self._shared.remove(unit)
            workers.unshare(unit.root.folder)

    def _forget(self, unit: Unit) -> None:
        self.permanent.discard(unit)
        if self.current.get(unit.key) is unit:
            del self.current[unit.key]


@cache
def _workers_table() -> UnitTable:
    return UnitTable({}, fixed.Fixed(watch=False))


def named_imports(unit: Unit) -> list[Unit]:
    """The modules that *unit* imports for their own sake, and not only because they are above others."""
    found = []
    for name, _ in unit.outline.imports:
        steps = [other for step in lineage(name) if (other := unit.links.get(step))]
        found += steps[-1:]
    return found


def _check_whole(path: Path, source: bytes, before: bytes) -> None:
    """Refuse a file that is empty, or is its old self up to the middle of a line. Either may well compile."""
    if not source and path.name != "__init__.py":
        raise ImportError(f"{path} is empty, as if half saved. If that is meant, put a comment in it.")
    if cut_in_mid_line(source, before):
        raise ImportError(f"{path} stops in mid-line, as if half saved. If that is meant, end it with a line break.")
