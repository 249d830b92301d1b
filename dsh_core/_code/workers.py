"""Letting the workers of `multiprocessing` find a plugin's functions and classes."""

from __future__ import annotations

import os
import sys
from collections import Counter
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any

from . import versions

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
    """A pool pickles in a thread of its own, where no caller shows that an old function is meant."""
    pickler = getattr(sys.modules.get("multiprocessing.reduction"), "ForkingPickler", None)
    if pickler and not hasattr(pickler, "reducer_override"):
        pickler.reducer_override = staticmethod(_reduce)


def _reduce(value: Any) -> Any:
    if isinstance(value, FunctionType | type) and len(found := versions.listed.get(value.__module__, ())) > 1:
        for version in found:
            if version.module and _look_up(version.module, value.__qualname__) is value:
                return _find, (version.module_name, version.number, value.__qualname__)
    return NotImplemented


def _find(module_name: str, number: int, name: str) -> object:
    """In the worker. One that was forked has the very version, and one that was spawned has what it imported."""
    for version in versions.listed.get(module_name, ()):
        if version.number == number:
            return _look_up(version.run(), name)
    return reduce(getattr, name.split("."), import_module(module_name))


def _look_up(value: object, name: str) -> object:
    for part in name.split("."):
        value = getattr(value, part, None)
    return value
