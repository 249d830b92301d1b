"""The paths to offer for what has been typed after an `@`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

SEARCHED_FILES = 20_000
OFFERED = 100
_SKIPPED = {"node_modules", "__pycache__", "venv", "target"}


def matching(cwd: Path, typed: str) -> list[str]:
    """The entries of the folder that is being typed, then any file below whose path holds the text. It blocks."""
    found = dict.fromkeys(islice(_beside(cwd, typed), OFFERED))
    if typed and not typed.endswith("/") and not typed.startswith(("/", "~", "..")):
        below = (path for path in islice(_below(cwd), SEARCHED_FILES) if typed.lower() in path.lower())
        found |= dict.fromkeys(sorted(below, key=len)[:OFFERED])
    return list(filter(str.isprintable, found))


def _beside(cwd: Path, typed: str) -> Iterator[str]:
    folder, slash, start = typed.rpartition("/")
    with suppress(OSError, ValueError), os.scandir(cwd / os.path.expanduser(folder + slash)) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.lower().startswith(start.lower()) and (start or not entry.name.startswith(".")):
                yield folder + slash + entry.name + ("/" if entry.is_dir() else "")


def _below(cwd: Path) -> Iterator[str]:
    for root, folders, files in os.walk(cwd):
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED]
        prefix = os.path.join(os.path.relpath(root, cwd), "").removeprefix("./")
        yield from (prefix + name for name in files)
