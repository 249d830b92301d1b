"""Sending the imports of reloadable code to its own versions. All other imports pass straight through.

The hooks are installed once, when a process first has reloadable code. `warnings` and `logging` skip the frames of
a file with this name, so a library's warning still points at the line that imported it.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import _bootstrap
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import FrameType, ModuleType
from typing import Any

from . import versions, workers
from .fixed import VERSION
from .imports import absolute, top_of
from .unit import Unit

exported: set[str] = set()
"""The top-level names of reloadable code that ordinary code has imported."""
_RESOLVERS = ("import_string", "import_from_string", "_import_string_logic")
"""Functions that hand what they import to their caller, and keep nothing."""
_importlib: Any = _bootstrap
_ordinary_import = builtins.__import__
_ordinary_import_module = _importlib._gcd_import


@cache
def install() -> None:
    sys.meta_path.insert(0, _Finder())
    builtins.__import__ = _import
    _importlib._gcd_import = _import_module  # reaches `import_module` also where that was imported by name
    workers.teach_pickler()


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    # An import statement passes its globals. A library that is given a module's name calls `__import__` without.
    unit = globals.get(VERSION) if globals else _on_whose_behalf(sys._getframe().f_back, name)
    if unit is not None and (level or unit.claims(name)):
        module = _import_own(unit, name, fromlist, level)
    else:
        if not level and name in versions.listed:
            _export(name)
        known = len(sys.modules)
        module = _ordinary_import(name, globals, locals, fromlist or (), level)
        if unit is not None and unit.ready and len(sys.modules) != known:
            unit.linker.note_libraries()
        if name.startswith("multiprocessing"):
            workers.teach_pickler()
    if unit is not None and not unit.ready and sys._getframe(1).f_lineno >= unit.outline.last_leading_import:
        unit.registrations.look()
    return module


def _import_own(unit: Unit, name: str, fromlist: Sequence[str] | None, level: int) -> object:
    full = absolute(name, level, unit.package)
    if full is None:
        raise ImportError("attempted relative import beyond top-level package")
    if fromlist:
        return unit.get_from(full, fromlist)
    unit.get(full)
    return unit.get(top_of(full), wait=False)


def _import_module(name: str, package: str | None = None, level: int = 0) -> Any:
    full = absolute(name, level, package or "") if isinstance(name, str) else None
    frame = sys._getframe().f_back
    if full and full.startswith("_dsh"):
        for caller in versions.callers(frame):
            if isinstance(caller, Unit) and top_of(full) == caller.root.alias:
                return caller.get(full.partition(".")[2])
    if full and (unit := _on_whose_behalf(frame, full)):
        module = unit.get(full)
        _note_keeper(frame, versions.owner(module))
        return module
    if full in versions.listed:
        _export(full)
    return _ordinary_import_module(name, package, level)


def _note_keeper(frame: FrameType | None, imported: object) -> None:
    """A library that imports a package, or the module that is calling it, only wants to find its files."""
    while frame and top_of(str(frame.f_globals.get("__name__"))) in ("importlib", "_frozen_importlib"):
        frame = frame.f_back
    if not frame or VERSION in frame.f_globals or not isinstance(imported, Unit) or imported.kept_by:
        return
    importer = str(frame.f_globals.get("__name__"))
    is_library = top_of(importer) not in sys.stdlib_module_names
    wants_files = imported.is_package or imported in versions.callers(frame)
    if is_library and not wants_files and frame.f_code.co_name not in _RESOLVERS:
        imported.kept_by = importer
        imported.linker.pin(imported)


def _on_whose_behalf(frame: FrameType | None, name: str) -> Unit | None:
    """The reloadable code on the stack for which *name* is a module of its own."""
    if not name or top_of(name) in sys.stdlib_module_names:
        return None
    units = [unit for unit in versions.callers(frame) if isinstance(unit, Unit) and unit.claims(name)]
    return next((unit for unit in units if unit.version_of(name)), units[0] if units else None)


def _export(name: str) -> None:
    """Ordinary code gets the newest version, which may not have run yet while an older one is in `sys.modules`."""
    exported.add(top_of(name))
    if name in sys.modules and (found := versions.listed.get(name)) and not found[-1].module:
        found[-1].run()


class _Finder:
    """Gives ordinary code the one copy of a module that a tree has read and not yet run."""

    serves_versions = True

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        found = versions.listed.get(name)
        if not found or target is not None or not isinstance(unit := found[-1], Unit):
            return None
        exported.add(top_of(name))
        spec = unit.spec()
        spec.loader = _Loader(name, str(unit.path))
        return spec


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return versions.listed[self.name][-1].run()

    def exec_module(self, module: ModuleType) -> None:
        """It has run already."""
