"""Under `--watch`, the process that the user started is the parent of those that run the tree.

It runs no plugin and is never replaced, so it stays the user's handle: it passes signals on, and exits as the
serving child does. Children share its terminal, its process group and its descriptors. Each has a socket to it, on
which a message is one byte, and whose closing tells the child that the parent was killed. This is POSIX only.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

_VARIABLE = "DSH_PARENT"
"""The parent's process id, the descriptor of the socket to it and, for a successor, of the one to its predecessor."""

# From the serving child. The bytes must keep their meanings, since an upgraded child meets the old parent.
_START_SUCCESSOR = b"S"
_START_RESERVE = b"W"
_DISMISS_SUCCESSOR = b"D"
_REPLACED = b"R"
# To a child goes the number of a signal, or this, which stops it and never counts as a second signal.
LEAVE = 0


class Parent:
    """A child's end."""

    def __init__(self, channel: socket.socket, predecessor: socket.socket | None = None) -> None:
        self.predecessor = predecessor
        self._channel = channel

    @classmethod
    def find(cls) -> Parent | None:
        pid, *descriptors = os.environ.pop(_VARIABLE, "0").split()
        if not descriptors:
            return None
        if int(pid) != os.getppid():
            if _is_alive(int(pid), int(descriptors[0])):
                return None  # the variable was meant for a process above this one
            os._exit(1)  # the parent was killed as this process started
        sockets = [socket.socket(fileno=int(descriptor)) for descriptor in descriptors]
        for each in sockets:
            each.set_inheritable(False)
        return cls(*sockets)

    def wait_until_needed(self) -> bool:
        """A successor waits here for its predecessor's first word. False if it is told to leave instead.

        Signals that are passed on meanwhile are dropped: they are the predecessor's to act on.
        """
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        while self.predecessor and self._channel in select.select([self._channel, self.predecessor], [], [])[0]:
            if self._channel.recv(1) in (b"", bytes([LEAVE])):
                return False
        return True

    def listen(self, signalled: Callable[[int], None]) -> None:
        """Call *signalled* with each signal that is passed on. It is on a thread, which a blocked loop cannot stop."""

        def read() -> None:
            with suppress(OSError):
                while message := self._channel.recv(1):
                    signalled(message[0])
            os.kill(os.getpid(), signal.SIGKILL)  # as the parent was

        threading.Thread(target=read, name="dsh parent", daemon=True).start()

    def start_successor(self, *, in_reserve: bool = False) -> socket.socket:
        """Have a successor started, in place of any that is starting. Returns a socket to it."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._channel, [_START_RESERVE if in_reserve else _START_SUCCESSOR], [theirs.fileno()])
        return ours

    def dismiss_successor(self) -> None:
        self._channel.sendall(_DISMISS_SUCCESSOR)

    def replaced(self) -> None:
        """The successor serves now, so this process's exit is not the end."""
        self._channel.sendall(_REPLACED)


def _is_alive(parent: int, channel: int) -> bool:
    """One that was killed still has its id until it is waited for, but its end of the socket has closed."""
    try:
        os.kill(parent, 0)
    except OSError:
        return False
    poll = select.poll()
    poll.register(channel, select.POLLHUP)
    return not any(events & select.POLLHUP for _, events in poll.poll(0))


class _Child:
    def __init__(self, command: list[str], predecessor: int | None = None) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            passed = [theirs.fileno()] if predecessor is None else [theirs.fileno(), predecessor]
            for descriptor in passed:
                os.set_inheritable(descriptor, True)
            environment = {**os.environ, _VARIABLE: " ".join(map(str, [os.getpid(), *passed]))}
            self.process = subprocess.Popen(command, env=environment, close_fds=False)
        self.channel.setblocking(False)
        self.listening = True

    def send(self, number: int) -> None:
        with suppress(OSError):  # it has ended
            self.channel.send(bytes([number]))


class _Family:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._serving = _Child(command)
        self._successor: _Child | None = None
        self._children = [self._serving]
        """Those two, and any that are still finishing their work."""

    def run(self, signals: socket.socket) -> int:
        while self._children:
            channels = [self._serving.channel] if self._serving.listening else []
            readable, _, _ = select.select([signals, *channels], [], [])
            numbers = signals.recv(256) if signals in readable else b""
            ended = [child for child in self._children if child.process.poll() is not None]
            self._hear()  # after the poll, so that whatever a child said before it ended is heard
            for child in ended:
                self._children.remove(child)
            for number in numbers:
                self._pass_on(number)
            if self._serving not in self._children:
                for child in self._children:
                    child.send(LEAVE)
        return self._serving.process.returncode

    def _hear(self) -> None:
        while self._serving.listening:
            try:
                message, descriptors, _, _ = socket.recv_fds(self._serving.channel, 1, 1)
            except BlockingIOError:
                return
            except ConnectionError:
                message, descriptors = b"", []
            if not message:
                self._serving.listening = False
            elif message == _REPLACED and self._successor:
                self._serving, self._successor = self._successor, None
            elif self._successor:
                self._successor.send(LEAVE)
                self._successor = None
            if message in (_START_SUCCESSOR, _START_RESERVE):
                self._start_successor(descriptors[0], in_reserve=message == _START_RESERVE)

    def _start_successor(self, predecessor: int, *, in_reserve: bool) -> None:
        """A reserve starts with SIGINT blocked, or Ctrl-C could print a traceback from a process nobody asked for."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT} if in_reserve else ())
        with suppress(OSError):  # the serving child finds its socket closed, and says so
            self._successor = _Child(self._command, predecessor)
            self._children.append(self._successor)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(predecessor)

    def _pass_on(self, number: int) -> None:
        if number in (signal.SIGINT, signal.SIGTERM):
            for child in self._children:
                child.send(number)
        elif number != signal.SIGCHLD:
            self._serving.send(number)
        if number == signal.SIGHUP and self._successor:  # it may have committed, with the news still on its way
            self._successor.send(number)


def supervise(command: list[str]) -> int:
    """Run *command* as the first child, and as each successor. Returns the exit code of the last to serve."""
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    caught = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD)
    with signals, wakeup:
        wakeup_before = signal.set_wakeup_fd(wakeup.fileno())
        before = {number: signal.signal(number, lambda *_: None) for number in caught}
        try:
            code = _Family(command).run(signals)
        finally:
            signal.set_wakeup_fd(wakeup_before)
            for number, handler in before.items():
                signal.signal(number, handler)
    return code if code >= 0 else 128 - code
