"""Letting the workers of `multiprocessing` find a plugin's functions and classes."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from . import versions
from .registries import is_a
from .unit import Unit

_shared: Counter[str] = Counter()


class _FindsNothing:
    def find_spec(self, name: str, target: object = None) -> None:
        return None


def share(folder: Path) -> None:
    """Put *folder* on the `sys.path` that a spawned worker inherits. This process imports nothing through it."""
    entry = _entry(folder)
    if not _shared[entry]:
        sys.path_importer_cache[entry] = _FindsNothing()
        older = [index for index, other in enumerate(sys.path) if _shared[other]]
        sys.path.insert(older[0] if older else len(sys.path), entry)
    _shared[entry] += 1


def unshare(folder: Path) -> None:
    entry = _entry(folder)
    _shared[entry] -= 1
    if not _shared[entry]:
        del _shared[entry]
        sys.path[:] = [other for other in sys.path if other != entry]
        sys.path_importer_cache.pop(entry, None)


def _entry(folder: Path) -> str:
    """Spelled so that it is not taken for an entry that the program has added, and is not searched for plugins."""
    return os.path.join(folder, os.curdir)


def teach_pickler() -> None:
    """Have a pool say which version of a module it means, wherever the module's name alone does not."""
    pickler = getattr(sys.modules.get("multiprocessing.reduction"), "ForkingPickler", None)
    if pickler and not hasattr(pickler, "reducer_override"):
        pickler.reducer_override = staticmethod(_reduce)


def _reduce(value: Any) -> Any:
    if not is_a(value, FunctionType | type):
        return NotImplemented
    name = value.__qualname__
    found = versions.listed.get(value.__module__, ())
    for unit in found:
        if isinstance(unit, Unit) and _look_up(unit.module, name) is value:
            is_an_ordinary_module = bool(unit.root.package) and unit.name == unit.module_name
            if len(found) > 1 or not is_an_ordinary_module:
                load = partial(unit.linker.load_in_worker, unit.root, unit.name)
                return _find, (unit.module_name, (unit.number, id(unit)), load, name)
    return NotImplemented


def _find(module_name: str, identity: tuple[int, int], load: Callable[[], ModuleType], name: str) -> object:
    """In the other process. One that was forked has the very version, and one that was spawned loads its own."""
    for version in versions.listed.get(module_name, ()):
        if (version.number, id(version)) == identity:
            return _look_up(version.run(), name)
    return attrgetter(name)(load())


def _look_up(value: object, name: str) -> object:
    for part in name.split("."):
        value = getattr(value, part, None)
    return value
