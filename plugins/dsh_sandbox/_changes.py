"""Telling the user that a command changed what later runs outside the sandbox, where a backend could not stop it."""

from __future__ import annotations

import logging
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

_MAX_FILES = 2000
"""In each watched folder."""
_MAX_CONFIG_BYTES = 1 << 20
_WRITTEN_BY_GIT_INIT = (
    rb"(\[core\]\n|\t(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode) = \w+\n)*"
)

Stamps = dict[str, object]


@contextmanager
def reporting(paths: Sequence[Path]) -> Iterator[None]:
    before = _stamps(paths)
    try:
        yield
    finally:
        after = _stamps(paths)
        changed = [file for file in before.keys() | after.keys() if before.get(file) != after.get(file)]
        if changed := sorted(file for file in changed if file in before or not _is_fresh_config(after[file])):
            more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
            logging.getLogger("dsh").warning(
                "%s%s changed while a command ran, which this sandbox could not prevent. Such a file is protected, "
                "or is run or obeyed outside the sandbox: review it before you go on.",
                ", ".join(changed[:5]),
                more,
            )


def _stamps(paths: Sequence[Path]) -> Stamps:
    stamps: Stamps = {}
    for path in (str(path) for path in paths if os.access(path, os.F_OK, follow_symlinks=False)):
        for file in islice(_files(path), _MAX_FILES):
            with suppress(OSError):
                stamps[file] = _stamp(file)
    return stamps


def _stamp(file: str) -> object:
    status = os.lstat(file)
    if file.endswith("/config") and stat.S_ISREG(status.st_mode) and status.st_size < _MAX_CONFIG_BYTES:
        return Path(file).read_bytes()  # Git often rewrites it with nothing changed
    return status.st_ino, status.st_size, status.st_ctime_ns  # no program can set ctime back


def _files(path: str) -> Iterator[str]:
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    for folder, _, names in os.walk(path):
        yield from (f"{folder}/{name}" for name in sorted(names) if not name.endswith((".sample", ".pyc")))


def _is_fresh_config(stamp: object) -> bool:
    return isinstance(stamp, bytes) and bool(re.fullmatch(_WRITTEN_BY_GIT_INIT, stamp))
