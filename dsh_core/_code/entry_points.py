"""What installed packages offer in the groups `dsh.plugins` and `dsh.compositions`.

`importlib.metadata` parses the entry points of every distribution, and stevedore caches them past an
install. This reads each `entry_points.txt` once and parses only those that mention dsh.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

PLUGINS = "dsh.plugins"
COMPOSITIONS = "dsh.compositions"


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
    return _scan(tuple(sys.path)).get(group, {})


def rescan() -> None:
    """Forget the last scan, so that the next sees packages installed, upgraded or removed since."""
    _scan.cache_clear()


@cache
def _scan(path: tuple[str, ...]) -> dict[str, dict[str, list[Entry]]]:
    groups: dict[str, dict[str, list[Entry]]] = {}
    for distribution, version, file, text in _declarations(path):
        group = ""
        for line in map(str.strip, text.splitlines()):
            if line.startswith("["):
                group = line.strip("[]")
            elif group.startswith("dsh.") and "=" in line and not line.startswith(("#", ";")):
                name, _, value = line.partition("=")
                entry = Entry(name.strip(), "".join(value.partition("[")[0].split()), distribution, version, file)
                groups.setdefault(group, {}).setdefault(entry.name, []).append(entry)
    return groups


def _declarations(path: tuple[str, ...]) -> Iterator[tuple[str, str, str, str]]:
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
