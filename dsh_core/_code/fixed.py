"""Code that was imported in the ordinary way, so that only a new process can take a change to it."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

VERSION = "__dsh_version__"
"""The global by which a reloadable module is told from an ordinary one."""
KERNEL = "the kernel is loaded once in a process"
SEAM = "a seam is loaded once in a process, so that its types keep their identity"
LIBRARY = "a library is loaded once in a process"
COMPILED = "a compiled extension is loaded once in a process"
UNWATCHED = "an installed plugin is reloaded only under --watch"
_UNKNOWN = object()
_BATCH = 20


class Restart(NamedTuple):
    """A change that needs a new process."""

    file: Path
    reason: str


class Loaded:
    """The file behind a module, as it was when the module was imported."""

    def __init__(self, file: str, *, read: bool) -> None:
        self.file = file
        self.stamp: object = _stamp(file)
        self.digest = _digest(file) if read else _UNKNOWN

    def read(self) -> None:
        """Learn its bytes, if they are still those that were imported."""
        digest = _digest(self.file)
        if _stamp(self.file) == self.stamp:
            self.digest = digest

    def differs(self) -> bool:
        stamp = _stamp(self.file)
        if stamp != self.stamp and _digest(self.file) == self.digest:
            self.stamp = stamp
        return stamp != self.stamp


loaded: WeakKeyDictionary[ModuleType, Loaded] = WeakKeyDictionary()
"""Shared by the trees of a process, as the modules are."""


class Fixed:
    def __init__(self, watch: bool) -> None:
        self.plugins: set[str] = set()
        """The top-level name of each installed plugin."""
        self.libraries: set[str] = set()
        """The top-level names that reloadable code imports."""
        self.watch = watch
        self._hosts = set(sys.modules)
        self._seen: set[str] = set()
        self._modules: dict[str, tuple[ModuleType, Loaded]] = {}
        self._put_off: list[tuple[str, int]] = []
        self._unread: list[Loaded] = []

    def note(self) -> None:
        """Take in the modules imported since the last call.

        Most runs without a watcher never reload, so they look at their libraries only if they do.
        """
        names = sys.modules.copy().keys() - self._seen
        self._seen |= names
        now = time.time_ns()
        for name in names:
            top = name.partition(".")[0]
            if top in sys.stdlib_module_names or top == "__main__":
                continue
            if self.watch or is_seam(name):
                self._take(name, read=True, installed_later=not is_seam(name))
            elif top in self.plugins:
                self._take(name, read=False)
            else:
                self._put_off.append((name, now))

    def read_some(self) -> bool:
        """Read a few of the installed libraries' files, which are too many to hold up a start. False once all are."""
        batch, self._unread = self._unread[:_BATCH], self._unread[_BATCH:]
        for record in batch:
            record.read()
        return bool(self._unread)

    @property
    def count(self) -> int:
        return len(self._seen)

    def files(self) -> set[str]:
        return {record.file for _, record in self._in_use()}

    def changes(self) -> list[Restart]:
        """The files whose bytes are not those that were imported."""
        self.note()
        while self._put_off:
            name, noted = self._put_off.pop()
            record = self._take(name, read=False)
            if record and not _older(record.file, noted):
                record.stamp = _UNKNOWN
        changed = {record.file: name for name, record in self._in_use() if record.differs()}
        return [Restart(Path(file), self._reason(name, file)) for file, name in sorted(changed.items())]

    def _take(self, name: str, *, read: bool, installed_later: bool = False) -> Loaded | None:
        module = sys.modules.get(name)
        if module is None or not issubclass(type(module), ModuleType) or VERSION in (names := namespace(module)):
            return None
        file = getattr(names.get("__loader__"), "archive", None) or names.get("__file__")
        if not isinstance(file, str):
            return None
        if module not in loaded:
            later = installed_later and is_installed(file)
            loaded[module] = Loaded(file, read=read and not later)
            if later:
                self._unread.append(loaded[module])
        self._modules[name] = module, loaded[module]
        return loaded[module]

    def _in_use(self) -> Iterator[tuple[str, Loaded]]:
        """The host program's own modules are its own business, unless a plugin imports them."""
        wanted = {"dsh_core", *self.plugins, *self.libraries}
        for name, (module, record) in list(self._modules.items()):
            if sys.modules.get(name) is not module or VERSION in namespace(module):
                del self._modules[name]
            elif name not in self._hosts or name.partition(".")[0] in wanted or is_installed(record.file):
                yield name, record

    def _reason(self, name: str, file: str) -> str:
        top = name.partition(".")[0]
        if top == "dsh_core":
            return KERNEL
        if is_seam(name):
            return SEAM
        if file.endswith((".so", ".pyd")):
            return COMPILED
        return UNWATCHED if top in self.plugins and not self.watch else LIBRARY


def is_seam(name: str) -> bool:
    return "seam" in name.split(".")


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def namespace(module: object) -> dict[str, Any]:
    """Unlike `vars`, it runs no code of the module's, and makes no lazy module load."""
    try:
        names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return names


def _stamp(file: str) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _older(file: str, moment: int) -> bool:
    """uv links files into place. They keep their old time, and any other link to one changes its `ctime`."""
    try:
        status, folder = os.stat(file), os.stat(os.path.dirname(file))
    except OSError:
        return False
    was_linked_in = status.st_ctime_ns > moment and folder.st_mtime_ns > moment
    return status.st_mtime_ns <= moment and not was_linked_in


def _digest(file: str) -> object:
    try:
        with open(file, "rb") as stream:
            return hash(stream.read())
    except OSError:
        return None
