"""What installed packages offer in the groups `dsh.plugins` and `dsh.compositions`.

`importlib.metadata` parses the entry points of every distribution, and stevedore caches them past an
install. This reads each `entry_points.txt` once and parses only those that mention dsh.
"""

from __future__ import annotations

import os
import re
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import invalidate_caches
from typing import NamedTuple

PLUGINS = "dsh.plugins"
COMPOSITIONS = "dsh.compositions"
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


def installed(group: str) -> dict[str, list[Entry]]:
    """The entries of *group* by name. More than one under a name is a clash between distributions."""
    return _scan(tuple((folder, _modified(folder)) for folder in sys.path)).get(group, {})


def notice_installs() -> None:
    """Follow the packages installed and removed since the last call. The first call only takes stock."""
    global _path_files
    before, _path_files = _path_files, dict(_read_path_files())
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


def _read_path_files() -> Iterator[tuple[tuple[str, str], list[str]]]:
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


@lru_cache(maxsize=1)
def _scan(path: tuple[tuple[str, float], ...]) -> dict[str, dict[str, list[Entry]]]:
    groups: dict[str, dict[str, list[Entry]]] = {}
    for distribution, version, file, text in _declarations(folder for folder, _ in path):
        group = ""
        for line in map(str.strip, text.splitlines()):
            if line.startswith("["):
                group = line.strip("[]")
            elif group.startswith("dsh.") and "=" in line and not line.startswith(("#", ";")):
                name, _, value = line.partition("=")
                entry = Entry(name.strip(), "".join(value.partition("[")[0].split()), distribution, version, file)
                groups.setdefault(group, {}).setdefault(entry.name, []).append(entry)
    return groups


def _declarations(path: Iterable[str]) -> Iterator[tuple[str, str, str, str]]:
    """As with imports, the first distribution of a name on the path hides the others."""
    seen = set()
    for folder in path:
        try:
            infos = sorted(name for name in os.listdir(folder or ".") if name.endswith((".dist-info", ".egg-info")))
        except OSError:
            continue
        for info in infos:
            file = os.path.abspath(os.path.join(folder, info, "entry_points.txt"))
            try:
                with open(file, "rb") as stream:
                    data = stream.read()
            except OSError:
                continue
            if b"[dsh." in data and not info.startswith("~"):  # pip renames what it is removing to ~name
                name, version, *_ = [*info.rpartition(".")[0].split("-"), ""]
                if (name := re.sub(r"[_.]+", "-", name).lower()) not in seen:
                    seen.add(name)
                    yield name, version, file, data.decode("utf-8-sig", "replace")
