"""What each signal means to a running composition, whether it comes directly or through the parent process."""

from __future__ import annotations

import asyncio
import os
import signal
from collections import Counter
from contextlib import suppress

from ._stopping import BLOCKED, Watchdog


class Signals:
    def __init__(self, watchdog: Watchdog) -> None:
        self.stopping = asyncio.Event()
        self.hangup = asyncio.Event()
        self.number = 0
        """The signal that is stopping the process, if one is."""
        self._watchdog = watchdog
        self._loop = asyncio.get_running_loop()
        self._had_terminal = os.isatty(0)
        self._counts = Counter[str]()
        # Python's own handlers, not the loop's, so that a signal gets through a blocked loop.
        signal.signal(signal.SIGINT, self._direct)
        signal.signal(signal.SIGTERM, self._direct)
        if os.name == "posix":
            self._loop.add_signal_handler(signal.SIGHUP, self._hung_up)

    def passed_on(self, number: int) -> None:
        """A signal that the parent got. Zero is its own wish that this process stop."""
        if not number:
            self._stop(signal.SIGTERM)
        elif signal.getsignal(number) == self._direct:
            self._count(number, "parent")
        elif not (number == signal.SIGINT and _in_foreground()):  # then it was Ctrl-C, which came here as well
            os.kill(os.getpid(), number)

    def _direct(self, number: int, _: object) -> None:
        self._count(number, "direct")

    def _count(self, number: int, way: str) -> None:
        """A signal to the whole process group comes both ways, so it takes two by one way to exit at once."""
        self._counts[way] += 1
        if self._counts[way] > 1:
            os._exit(128 + number)
        self._stop(number)

    def _stop(self, number: int) -> None:
        if self.number:
            return
        self.number = number
        self._watchdog.hurried = True
        self._watchdog.allow(BLOCKED, 128 + number, "the event loop is still blocked")
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self.stopping.set)

    def _hung_up(self) -> None:
        if self._had_terminal and not os.isatty(0):  # the terminal has really gone
            self._stop(signal.SIGHUP)
        else:
            self.hangup.set()


def _in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
