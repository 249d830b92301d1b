"""The right to write in a session's folder. It ends with the process, and no child inherits it."""

from __future__ import annotations

import os
import socket
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Self
from weakref import WeakSet

from dsh_core import command_name

from .folder import private
from .seam import SessionError

_FILE = "lock"
_TRIES = 4
"""`is_locked` holds the lock for an instant, which must not turn a writer away."""
_files: WeakSet[FileIO] = WeakSet()

if sys.platform == "win32":
    from filelock import lock_descriptor, unlock_descriptor

    def _try_lock(file: FileIO) -> bool:
        return lock_descriptor(file.fileno(), blocking=False)

    def _unlock(file: FileIO) -> None:
        unlock_descriptor(file.fileno())

else:  # This is the call that filelock makes here. Importing it would add tens of milliseconds to every start.
    import fcntl

    def _try_lock(file: FileIO) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(file: FileIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)

    def _leave_locks_to_the_parent() -> None:
        for file in _files:
            file.close()

    # An exec closes these files, but a bare fork would keep a session locked after its writer had died.
    os.register_at_fork(after_in_child=_leave_locks_to_the_parent)


class Lock:
    """Held from when it is made. Raises `SessionError` if another holder has it."""

    def __init__(self, folder: Path, id: str) -> None:
        self._file = private(folder / _FILE, "a+")
        self.held = False
        if not self.acquire():
            with self._file:
                holder = self._holder() or "another process"
            raise SessionError(
                f"Session {id!r} is open in {holder}. Close it there, "
                f"or work on a copy: `{command_name()} sessions fork`."
            )
        _files.add(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._file.closed

    def acquire(self) -> bool:
        for _ in range(_TRIES):
            if _try_lock(self._file):
                self.held = True
                self._sign()
                break
            time.sleep(0.005)
        return self.held

    def release(self) -> None:
        self.held = False
        _unlock(self._file)

    def close(self) -> None:
        self.held = False
        self._file.close()

    def _sign(self) -> None:
        name = f"process {os.getpid()} on {socket.gethostname()}"
        if self._holder() != name:
            with suppress(OSError):  # a full disk is reported by the first write that matters
                self._file.truncate(0)
                self._file.write(name.encode())

    def _holder(self) -> str:
        try:
            self._file.seek(0)
            return self._file.read(300).decode(errors="replace")
        except OSError:  # Windows does not let others read a locked file
            return ""


def is_locked(folder: Path) -> bool:
    try:
        with FileIO(folder / _FILE) as file:
            return not _try_lock(file)
    except FileNotFoundError:
        return False
