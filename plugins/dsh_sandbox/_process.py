"""A command on a lifeline: a socket that proves that the sandbox started, and whose closing kills the command."""

from __future__ import annotations

import errno
import os
import shlex
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from ._strays import SWEEP_SCRIPT, kill_strays
from .seam import SandboxError

Launch = Callable[[], "subprocess.Popen[bytes]"]

# The first thing to run inside the sandbox, with the lifeline as its input. It reports in, waits for the word,
# leaves a watchdog behind and becomes the command. If it was started with none, the command comes with the word.
_PROLOGUE = f"""\
exec 3<&0 </dev/null; echo >&3; read -r mark words <&3 || exit
[ $# -gt 0 ] || {{ nl='
'; eval "set -- $words"; }}
( (trap '' HUP INT QUIT TERM; read -r _ <&3
{SWEEP_SCRIPT}
kill -9 0) >/dev/null 2>&1 & )
export DSH_COMMAND="$mark"; exec "$@" 3<&-"""


def as_words(argv: Sequence[str]) -> str | None:
    """*argv* as one line for the prologue; `None` if it is long, which `sh` reads slowly, or not plain ASCII."""
    line = " ".join(map(shlex.quote, argv)).replace("\n", "'\"$nl\"'")
    return line if len(line) < 2000 and line.isascii() and line.isprintable() else None


class ConfinedProcess:
    """Implements `Process`. *wrapper* is the sandbox program with its options, and *launch* starts the process.

    A *contained* command has a process namespace of its own, which takes every descendant with it.
    *channel* is our end and its end of what it prints to, by default a new pipe. Both are closed here.
    """

    def __init__(
        self,
        wrapper: Sequence[str],
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        launch: Callable[[Launch], subprocess.Popen[bytes]] = lambda start: start(),
        contained: bool = False,
        channel: tuple[int, int] | None = None,
    ) -> None:
        self._contained = contained
        self._mark = os.urandom(12).hex().encode()
        self._waiting = anyio.Lock(fast_acquire=True)
        self._code: int | None = None
        self._rest: bytes | None = None
        with ExitStack() as ours, ExitStack() as theirs:
            self._output, sink = channel or os.pipe()
            ours.callback(os.close, self._output)
            theirs.callback(os.close, sink)
            self._line, far = socket.socketpair()
            ours.enter_context(self._line).setblocking(False)
            theirs.enter_context(far)
            os.set_blocking(self._output, False)
            self._child = launch(
                lambda: subprocess.Popen(
                    [*wrapper, "/bin/sh", "-c", _PROLOGUE, "sh", *argv],
                    stdin=far.fileno(),
                    stdout=sink,
                    stderr=sink,
                    cwd=cwd,
                    env=env,
                    start_new_session=True,
                )
            )
            self._exited: int | None = None
            with suppress(AttributeError, OSError):  # Linux alone has it
                self._exited = os.pidfd_open(self._child.pid)
                ours.callback(os.close, self._exited)
            self.cleanup = ours.pop_all()

    @property
    def closed(self) -> bool:
        return self._rest is not None

    async def start(self, seconds: float, words: str = "") -> None:
        """Let the command run once its sandbox stands. Raises `SandboxError`, with the sandbox's own words, if not."""
        try:
            with anyio.move_on_after(seconds) as limit, suppress(OSError):
                await anyio.wait_readable(self._line)
                if self._line.recv(1):
                    self._line.send(b"%s %s\n" % (self._mark, words.encode()))
                    return
        except BaseException:
            await self.aclose()
            raise
        await self.aclose()
        said = (await self.read()).decode(errors="replace").strip()[-1000:]
        silent = f"no answer in {seconds:g} s" if limit.cancelled_caught else f"exit code {self._code}"
        raise SandboxError(said or silent)

    async def read(self) -> bytes:
        while self._rest is None:
            with suppress(anyio.ClosedResourceError, BlockingIOError):
                await anyio.wait_readable(self._output)
                if self._rest is None:
                    return self._take(1 << 16)
        rest, self._rest = self._rest, b""
        return rest

    def _take(self, most: int) -> bytes:
        try:
            return os.read(self._output, most)
        except OSError as error:
            if error.errno == errno.EIO:  # how a terminal says that its last writer has gone
                return b""
            raise

    async def wait(self) -> int:
        async with self._waiting:
            while self._code is None:
                if self._exited is not None and self._rest is None:
                    with suppress(anyio.ClosedResourceError):
                        await anyio.wait_readable(self._exited)
                    # Not reaped before aclose, so that no stranger can take the id of its process group.
                    if end := os.waitid(os.P_PID, self._child.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
                        self._code = end.si_status + (0 if end.si_code == os.CLD_EXITED else 128)
                elif (code := self._child.poll()) is not None:
                    self._code = code if code >= 0 else 128 - code
                else:
                    await anyio.sleep(0.005)
            return self._code

    async def aclose(self) -> None:
        if self._rest is not None:
            return
        with suppress(OSError):
            os.killpg(self._child.pid, signal.SIGKILL)
        if not self._contained:
            with anyio.CancelScope(shield=True):
                await kill_strays(self._child.pid, self._mark)
        with anyio.move_on_after(2, shield=True):  # a child that became root cannot be killed
            await self.wait()
        if self._rest is None:
            self._rest = b""
            with suppress(BlockingIOError):
                self._rest = self._take(1 << 20)
            for fd in (self._output, self._exited):
                if fd is not None:
                    anyio.notify_closing(fd)
            self._child.poll()
            self.cleanup.close()
