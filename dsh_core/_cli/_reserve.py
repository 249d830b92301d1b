"""A reserve is a successor that is started before it is needed. It imports the kernel, and waits.

It has read no composition and no plugin, so it is as good as a new process until a file that it has imported changes.
"""

from __future__ import annotations

import os
import socket
import sys
from importlib import import_module
from pathlib import Path

from .._code.entry_points import site_folders
from .._code.fixed import namespace
from .._model import brand
from ._parent import Parent

_NEEDED_BY_EVERY_TREE = (
    "anyio._backends._asyncio",
    "dsh_core._cli._run",
    "dsh_core._cli._succession",
    "dsh_core._code.changes",
    "dsh_core._composition._yaml",
    "dsh_core._reload.watcher",
)


def import_kernel() -> None:
    for name in _NEEDED_BY_EVERY_TREE:
        import_module(name)


class Reserve:
    """The serving process's handle on it. Make this before any plugin is imported, while the two are still alike."""

    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._connection: socket.socket | None = None
        self._stamps = {path: _stamp(path) for path in _read_at_start()}

    def start(self) -> None:
        """Call it only while no successor is under way, since the reserve would take its place."""
        if not self._connection and _is_plain_dsh() and self._is_current():
            self._connection = self._parent.start_successor(in_reserve=True)

    def take(self) -> socket.socket | None:
        """A socket to the reserve, unless there is none or its imports are out of date."""
        connection, self._connection = self._connection, None
        if connection and not self._is_current():
            connection.close()
            return None
        return connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())


def _is_plain_dsh() -> bool:
    """Any other program runs code of its own before `main`, and there is no telling what that has read."""
    return os.path.basename(sys.argv[0]) == "dsh" and brand.current == brand.Brand()


def _read_at_start() -> set[str]:
    """The interpreter, each module's file, and what decides where modules are found. An install changes a folder."""
    modules = (namespace(module).get("__file__") for module in sys.modules.copy().values())
    path_files = (str(file) for folder in site_folders() for file in Path(folder).glob("*.pth"))
    settings = os.path.join(sys.prefix, "pyvenv.cfg")
    return {sys.executable, settings, *sys.path, *path_files, *(file for file in modules if isinstance(file, str))}


def _stamp(path: str) -> tuple[int, int] | None:
    """Unlike the time of modification, the time of change cannot be set back."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
