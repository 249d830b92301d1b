"""Reading what has been saved, and the signs that a file is only half saved though it may parse."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path


def cut_in_mid_line(data: bytes, before: bytes) -> bool:
    """Whether *data* is *before* up to the middle of one of its lines."""
    rest = before[len(data) :]
    return before.startswith(data) and rest.endswith(b"\n") and rest[:1] not in b"\r\n" and data[-1:] not in b"\n"


def open_for_writing(path: Path) -> bool | None:
    """`None` if there is no telling. Linux tells, by refusing its owner a read lease on such a file."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer arriving now would send SIGIO, which kills
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    return False


def listing(folder: Path, suffix: str) -> Path:
    """A path such as `queries/*.sql`. It reads as the names that match, so adding a file changes it."""
    return folder / f"*{suffix}"


def is_listing(path: Path) -> bool:
    return path.name.startswith("*.")


def _names(folder: Path, suffix: str) -> bytes | None:
    """Hidden files are left out, since editors make them."""
    try:
        names = [name for name in os.listdir(folder) if name.endswith(suffix) and not name.startswith(".")]
    except OSError:
        return None
    return os.fsencode("/".join(sorted(names)))


def read(path: Path) -> bytes | None:
    """`None` for what is missing, unreadable or no plain file. Reading a pipe would block."""
    if is_listing(path):
        return _names(path.parent, path.name.removeprefix("*"))
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None
