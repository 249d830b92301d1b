"""Noticing the files that a plugin reads as it loads, such as templates, so that saving one reloads it."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal
from weakref import WeakSet

from . import versions
from .fixed import VERSION, is_installed
from .saving import listing, read
from .templates import environment_reading, maker_of
from .unit import Unit

MAX_BYTES = 2**20
"""A larger file is data to work on, and not a part of the program."""
_trackers: WeakSet[DataFiles] = WeakSet()
_hooked = False
Access = Literal["read", "write", "list"]


class DataFiles:
    def __init__(self, linker: object, contents: dict[Path, bytes | None], *, watch: bool) -> None:
        global _hooked
        self.linker = linker
        self.written: set[Path] = set()
        """What plugins write is their state. Reloading for it would never end."""
        self._listed: set[Path] = set()
        """The folders that a plugin has listed as it loaded."""
        self._contents = contents
        self._watch = watch
        _trackers.add(self)
        if not _hooked:
            _hooked = True
            sys.addaudithook(_audit)

    def note(self, unit: Unit, path: Path, frame: FrameType, access: Access) -> None:
        if access == "list":
            if _is_loading(frame):
                self._listed.add(path)
        elif access == "write":
            for each in (path, listing(path.parent, path.suffix)):
                if each in unit.data or each in self._contents or _is_loading(frame):
                    self.written.add(each)
                    self._contents.pop(each, None)
        elif path in self.written:
            return
        elif (environment := environment_reading(frame)) is not None and _is_small_file(path):
            self._note_template(unit, path, environment)
        else:
            # A web framework compiles a template on first use, and then never looks at the file again.
            is_new_template = path not in unit.data and "templates" in path.relative_to(unit.root.home).parts
            if (is_new_template or _is_loading(frame)) and _is_small_file(path):
                unit.data[path] = self._contents[path] = read(path)
                self._note_others_like(unit, path)

    def _note_others_like(self, unit: Unit, path: Path) -> None:
        """Code that lists a folder and reads one `.sql` file there would read a new one too."""
        others = listing(path.parent, path.suffix)
        if path.suffix and path.parent in self._listed and others not in self.written and others not in unit.data:
            unit.data[others] = self._contents[others] = read(others)

    def _note_template(self, caller: Unit, path: Path, environment: Any) -> None:
        """It is code of the module that made *environment*, so that a save brings a new one with an empty cache."""
        maker = maker_of(environment, caller)
        if maker and self._watch:
            environment.auto_reload = False  # or old calls would get each save, even one that is refused
        unit = maker or caller
        unit.templates[path] = environment
        if path not in unit.data:
            unit.data[path] = self._contents[path] = read(path)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        _accessed(arguments[0], "write" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read")
    elif event == "os.rename":
        _accessed(arguments[1], "write")
    elif event in ("os.listdir", "os.scandir"):
        _accessed(arguments[0], "list")


def _accessed(name: object, access: Access) -> None:
    if not versions.listed or not isinstance(name, str | Path):
        return
    if str(name).endswith((".py", ".pyc")):
        if access == "write" or is_installed(str(name)):  # code is never a plugin's state, and libraries are many
            return
        with suppress(ValueError):
            name = source_from_cache(name)  # a loader that finds bytecode does not open the source
    frame = sys._getframe(1).f_back
    unit = next(versions.callers(frame), None)
    if frame and isinstance(unit, Unit):
        try:
            path = Path(os.path.abspath(name))
        except OSError:  # the working folder is gone
            return
        if path.is_relative_to(unit.root.home) and not is_installed(str(path.relative_to(unit.root.home))):
            for tracker in list(_trackers):
                if tracker.linker is unit.linker:
                    tracker.note(unit, path, frame, access)


def _is_loading(frame: FrameType | None) -> bool:
    """Whether the stack is that of a module being imported or of a plugin's body, and not that of a call."""
    while frame and not versions.in_kernel(frame):
        unit = frame.f_globals.get(VERSION)
        if unit and (frame.f_code.co_name == "<module>" or frame.f_code in unit.bodies):
            return True
        frame = frame.f_back
    return False


def _is_small_file(path: Path) -> bool:
    """One that is missing counts, since creating it is a change."""
    return not os.path.exists(path) or (os.path.isfile(path) and os.path.getsize(path) <= MAX_BYTES)
