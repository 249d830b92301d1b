"""A session's folder: its name, its private files and its lock."""

from __future__ import annotations

import fcntl
import os
import re
from contextlib import suppress
from io import FileIO
from pathlib import Path
from weakref import WeakSet

from .seam import SessionError

LOG = "events.jsonl"
DRAFT = "draft"
TITLE = "title"

_locks: WeakSet[FileIO] = WeakSet()


def _escape(match: re.Match[str]) -> str:
    return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()


def project_name(cwd: Path) -> str:
    """The name that DSH gives the same folder. Two folders can share one, so trust a log's header."""
    name = re.sub(r"[^A-Za-z0-9._-]", _escape, re.sub(r"[/\\:]+", "-", str(cwd)))
    return f"--{(name.lstrip('-') or 'root')[:251]}--"


def session_name(id: str) -> str:
    """One safe path segment for any id. DSH stops working if a name here looks like a log's."""
    name = re.sub(r"[^A-Za-z0-9._-]|^\.|\.(?=jsonl)", _escape, id)
    if len(name) <= 200:
        return name
    from hashlib import sha256

    return f"{name[:160]}~~{sha256(name.encode()).hexdigest()[:32]}"


def make(folder: Path) -> None:
    if not folder.parent.exists():
        make(folder.parent)
    folder.mkdir(0o700, exist_ok=True)


def private(path: Path, mode: str) -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_all(file: FileIO, data: bytes) -> None:
    while data := data[file.write(data) :]:
        pass


def publish(path: Path, data: bytes, *, sync: bool = False) -> None:
    """Make *path* hold *data*, whole or not at all. The caller has the folder's lock."""
    temporary = path.with_name(f"{path.name}.new")
    try:
        with private(temporary, "w") as file:
            write_all(file, data)
            if sync:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise


def lock(folder: Path, id: str) -> FileIO:
    """The right to write in *folder*, until the file is closed or this process ends."""
    file = private(folder / "lock", "a+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with file:
            holder = os.pread(file.fileno(), 300, 0).decode(errors="replace") or "another process"
        raise SessionError(
            f"Session {id!r} is open in {holder}. Close it there, or work on a copy: `dsh sessions fork`."
        ) from None
    _locks.add(file)
    with suppress(OSError):  # a full disk is reported by the first write that matters
        file.truncate(0)
        file.write(f"process {os.getpid()} on {os.uname().nodename}".encode())
    return file


def _leave_locks_to_the_parent() -> None:
    for file in _locks:
        file.close()


# An exec closes these files, but a bare fork would keep a session locked after its writer had died.
os.register_at_fork(after_in_child=_leave_locks_to_the_parent)
