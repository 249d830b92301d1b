"""What installed packages offer in the groups `dsh.plugins` and `dsh.compositions`.

stevedore finds and loads plugins. There is one fast path: what only the kernel's own distribution declares is read
straight from its `entry_points.txt`, since importing stevedore and parsing every distribution's entry points
would be a large part of a short command's time. `benchmarks/discovery.py` measures that.
"""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import invalidate_caches
from typing import NamedTuple

PLUGINS = "dsh.plugins"
COMPOSITIONS = "dsh.compositions"
DISTRIBUTION = "dsh-py"
"""The one that the kernel ships in."""
_path_files: dict[tuple[str, str], list[str]] | None = None


class Entry(NamedTuple):
    name: str
    value: str
    """`package.module:attr`, or just a module."""
    distribution: str
    version: str
    file: str
    """The `entry_points.txt` that declares it."""

    @property
    def owner(self) -> str:
        return f"{self.distribution} {self.version}".strip()

    @property
    def is_own(self) -> bool:
        return self.distribution == DISTRIBUTION


class _Declarations(NamedTuple):
    own: dict[str, dict[str, list[Entry]]]
    others: bytes
    """The text of every other distribution's file that mentions dsh."""
    discovered: dict[str, dict[str, list[Entry]]]
    """The groups that have been read from every distribution."""


def installed(group: str) -> dict[str, list[Entry]]:
    """The entries of *group* by name. More than one under a name is a clash between distributions."""
    own, others, discovered = _declarations()
    if f"[{group}]".encode() not in others:
        return own.get(group, {})
    if group not in discovered:
        discovered[group] = _discover(group)
    return discovered[group]


def declared(group: str, name: str) -> list[Entry]:
    """The entries for one name. One that no other distribution mentions stays on the fast path."""
    own, others, _ = _declarations()
    mentioned = name.encode(errors="replace") in (line.partition(b"=")[0].strip() for line in others.splitlines())
    return (installed(group) if mentioned else own.get(group, {})).get(name, [])


def search_path() -> list[str]:
    """`sys.path` without the folders of plugins named by path, which are there only for worker processes."""
    return [folder for folder in sys.path if not folder.endswith(os.sep + os.curdir)]


def notice_installs() -> None:
    """Follow the packages installed and removed since the last call. The first call only takes stock."""
    global _path_files
    before, _path_files = _path_files, dict(read_path_files())
    if before is None:
        return
    # An editable install is a .pth file, and Python reads those only as it starts.
    gone = set().union(*before.values()).difference(*_path_files.values())
    sys.path[:] = [folder for folder in sys.path if folder not in gone]
    for (folder, name), lines in _path_files.items():
        if before.get((folder, name)) != lines:
            site.addpackage(folder, name, None)
    invalidate_caches()
    _scan.cache_clear()


def read_path_files() -> Iterator[tuple[tuple[str, str], list[str]]]:
    for folder in site_folders():
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".pth")):
            with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                yield (folder, name), [os.fsdecode(line) for line in file.read().splitlines() if line]


def site_folders() -> list[str]:
    """Where pip installs."""
    folders = (*site.getsitepackages(), site.getusersitepackages())
    return [folder for folder in folders if folder in sys.path and os.path.isdir(folder)]


def _modified(path: str) -> float:
    try:
        return os.stat(path or ".").st_ctime
    except OSError:
        return 0


def _discover(group: str) -> dict[str, list[Entry]]:
    from .metadata import entry_points, identify

    if group == PLUGINS:
        from .stevedore_driver import discover

        points = discover(group, search_path())
    else:  # a composition is a file, with nothing to load, and `dsh --help` lists them
        points = entry_points(group, search_path())
    found: dict[str, list[Entry]] = {}
    for point in points:
        assert point.dist
        distribution, version, folder = identify(point.dist)
        value = point.value.partition("[")[0].replace(" ", "")  # without its extras
        entry = Entry(point.name, value, distribution, version, os.path.abspath(folder / "entry_points.txt"))
        found.setdefault(entry.name, []).append(entry)
    return found


def _declarations() -> _Declarations:
    return _scan(tuple((folder, _modified(folder)) for folder in search_path()))


@lru_cache(maxsize=1)
def _scan(path: tuple[tuple[str, float], ...]) -> _Declarations:
    own: dict[str, dict[str, list[Entry]]] = {}
    others = b""
    for folder, _ in path:
        for info, file, data in _files_that_mention_dsh(folder):
            name, _, version = info.rpartition(".")[0].partition("-")
            if name.replace("_", "-") != DISTRIBUTION:
                others += data + b"\n"
            elif not own:
                own = _own_entries(data.decode(), version, file)
    return _Declarations(own, others, {})


def _files_that_mention_dsh(folder: str) -> Iterator[tuple[str, str, bytes]]:
    try:
        infos = sorted(name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info")))
    except OSError:
        return
    for info in infos:
        file = os.path.join(folder, info, "entry_points.txt")
        with suppress(OSError), open(file, "rb") as stream:
            if b"[dsh." in (data := stream.read()):
                yield info, os.path.abspath(file), data


def _own_entries(text: str, version: str, file: str) -> dict[str, dict[str, list[Entry]]]:
    """Our own build wrote this file, so it has nothing but `[group]` and `name = value` lines."""
    groups: dict[str, dict[str, list[Entry]]] = {}
    for section in text.split("[")[1:]:
        group, _, lines = section.partition("]")
        pairs = (line.split(" = ") for line in lines.splitlines() if line)
        groups[group] = {name: [Entry(name, value, DISTRIBUTION, version, file)] for name, value in pairs}
    return groups
