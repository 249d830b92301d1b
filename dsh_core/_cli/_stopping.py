"""Ending the process on time, whatever its plugins do."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import NamedTuple

from .._model.brand import command_name

APP = 5.0
"""Seconds for a cancelled app to end, after which the tree closes without it."""
BLOCKED = 10.0
"""From a signal until the tree starts to close. It is reached only if something blocks the event loop."""
TREE = 20.0
"""For the whole tree to close."""
LEFTOVERS = 5.0
"""For the tasks and threads that outlive the tree."""
_POLL = 1.0


class _Limit(NamedTuple):
    at: float
    code: int
    complaint: str


class Watchdog:
    """A thread that exits the process when its time is up. Each limit replaces the one before."""

    def __init__(self) -> None:
        self.hurried = False
        """Set after a signal: from then on, output that nobody reads is thrown away."""
        self._limits: SimpleQueue[_Limit | None] = SimpleQueue()  # a signal handler can use this, unlike a lock
        if os.name == "posix":
            signal.signal(signal.SIGURG, lambda *_: None)
        threading.Thread(target=self._watch, name="dsh watchdog", daemon=True).start()

    def allow(self, seconds: float, code: int, what: str) -> None:
        self._limits.put(_Limit(monotonic() + seconds, code, f"{what} after {seconds:g} s; exiting now"))

    def rest_until_exit(self, code: int) -> None:
        """Let the caller of `main` go on, but not the interpreter wait for ever for its threads."""
        self.hurried = False
        self._limits.put(None)
        # `atexit` would be too late: its functions run once those threads have ended.
        threading._register_atexit(self.allow, LEFTOVERS, code, "a thread is still running")  # type: ignore[attr-defined]

    def _watch(self) -> None:
        limit: _Limit | None = None
        full: set[int] = set()
        while not limit or monotonic() < limit.at:
            try:
                limit = self._limits.get(timeout=_POLL if limit else None)
            except Empty:
                before, full = full, _full_outputs() if self.hurried else set()
                for descriptor in before & full:
                    _discard(descriptor)
        with suppress(OSError):
            if 2 not in _full_outputs():
                os.write(2, f"{command_name()}: {limit.complaint}\n".encode())
        os._exit(limit.code)


def _full_outputs() -> set[int]:
    try:
        return {1, 2} - set(select.select([], [1, 2], [], 0)[1])
    except OSError:  # one is closed, or this is Windows
        return set()


def _discard(descriptor: int) -> None:
    """Send an output nowhere, and interrupt the main thread, so that a write that it is stuck in starts again."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # `main` flushes again, and says what is wrong
            stream.flush()
