"""A confined command on a pseudo-terminal."""

from __future__ import annotations

import errno
import os
import subprocess
import termios
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from ._process import ConfinedProcess, Launch

_ROWS, _COLUMNS = 50, 200
# A session's leader gains a controlling terminal by opening it. In a process namespace the command leads no session,
# and the terminal has no name, so util-linux's setsid does both.
_ATTACH = 'exec "$@" <>"$0"'
_ATTACH_CONTAINED = 'exec setsid --wait --ctty "$@" <&1'


class ConfinedTerminal(ConfinedProcess):
    """Implements `Terminal`."""

    def __init__(
        self,
        wrapper: Sequence[str],
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        launch: Callable[[Launch], subprocess.Popen[bytes]] = lambda start: start(),
        contained: bool = False,
    ) -> None:
        ours, theirs = os.openpty()
        termios.tcsetwinsize(ours, (_ROWS, _COLUMNS))
        attach = ["/bin/sh", "-c", _ATTACH_CONTAINED if contained else _ATTACH, os.ttyname(theirs)]
        super().__init__(wrapper, [*attach, *argv], cwd, env, launch, contained, (ours, theirs))

    async def write(self, data: bytes) -> None:
        while data:
            if self.closed:
                raise OSError(errno.EIO, "The terminal has closed")
            with suppress(anyio.ClosedResourceError, BlockingIOError):
                await anyio.wait_writable(self._output)
                if not self.closed:
                    data = data[os.write(self._output, data) :]

    def signal(self, number: int) -> None:
        with suppress(OSError):  # they have just ended
            # With no foreground the group is 0, which would name our own.
            if not self.closed and (group := os.tcgetpgrp(self._output)) > 0:
                os.killpg(group, number)
