"""Passing a tree's work to a new process, for a change that this one cannot take.

predecessor                              successor
sockets, files as last read    ───▶      imports, and runs every body
                               ◀───      ready (or failed)
the app reaches a good moment,
exclusive sections are left
go, with the app's state       ───▶      enters its sections, and commits
                               ◀───      committed (or failed: the predecessor enters them again)
finishes its calls, and exits            runs the app
"""

from __future__ import annotations

import asyncio
import errno
import json
import os
import socket
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from .._composition import remembered
from .._live.host import Control, Host
from .._model.errors import CompositionError, Problem
from .._model.flag import Flag
from ._parent import Parent
from ._reserve import Reserve

_CLAIM_SECONDS = 10
_MAX_SOCKETS = 250
"""About as many descriptors as one message can carry."""


class Dismissed(Exception):
    """The predecessor no longer wants this successor."""


class _Link:
    """JSON messages between the two processes, one to a line."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = b""
        connection.setblocking(False)

    async def send(self, **message: Any) -> None:
        with suppress(OSError):  # the other has ended, which the next `receive` shows
            await asyncio.get_running_loop().sock_sendall(self._connection, json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any]:
        """The next message, which is empty if the other has ended."""
        with suppress(OSError):
            while b"\n" not in self._buffer:
                if not (piece := await asyncio.get_running_loop().sock_recv(self._connection, 1 << 20)):
                    return {}
                self._buffer += piece
            line, _, self._buffer = self._buffer.partition(b"\n")
            return dict(json.loads(line))
        return {}

    def close(self) -> None:
        self._connection.close()


class Predecessor:
    """The process that this one is to replace."""

    def __init__(self, connection: socket.socket) -> None:
        self.state: Any = None
        self.began = monotonic()
        """When it asked for this process."""
        self._connection = connection
        self._go = False
        _, self._descriptors, _, _ = socket.recv_fds(connection, 1, _MAX_SOCKETS)
        self._link = _Link(connection)

    async def inherit(self) -> dict[str, socket.socket]:
        """Take in what it knows of the composition's files, and return its listening sockets."""
        if not (inherited := await self._link.receive()):
            raise Dismissed
        self.began = inherited["began"]
        remembered.update({Path(path): text for path, text in inherited["texts"].items()})
        addresses = zip(inherited["sockets"], self._descriptors, strict=True)
        sockets = {address: socket.socket(fileno=descriptor) for address, descriptor in addresses}
        for each in sockets.values():
            each.set_inheritable(False)
            each.setblocking(os.get_blocking(each.fileno()))
        return sockets

    async def make_way(self) -> None:
        """Wait until it has stopped its app and left its exclusive sections."""
        if not self._go:
            await self._link.send(step="ready")
            if not (message := await self._link.receive()):
                raise Dismissed
            self._go, self.state = True, message["state"]

    async def committed(self) -> None:
        with closing(self._link):
            await self._link.send(step="committed")

    async def failed(self, error: CompositionError, sources: frozenset[Path]) -> None:
        files = {*map(str, sources), *(file for problem in error.problems for file in _blamed(problem.cause))}
        with closing(self._link):
            await self._link.send(
                step="failed",
                problems=[(_advised(each), each.where, each.row, each.stage) for each in error.problems],
                files=sorted(files),
                stale=any(problem.restart_for for problem in error.problems),
            )


def _advised(problem: Problem) -> str:
    if getattr(problem.cause, "errno", None) != errno.EADDRINUSE or "cannot listen on" in problem.message:
        return problem.message
    return (
        f"{problem.message}\nThe old process has that port. Open it with `await ctx.listen(host, port)` to pass it on."
    )


def _blamed(error: BaseException | None) -> Iterator[str]:
    """The files in which the mistake may be. The predecessor may never have read them."""
    if error:
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        files += [getattr(error, "filename", None) or "", getattr(error, "path", None) or ""]
        yield from (file for file in files if isinstance(file, str) and os.path.isfile(file))


class Succession(Host):
    """This process's place in the line: it may have a predecessor, and it starts a successor when one is needed."""

    control: Control

    def __init__(self, parent: Parent) -> None:
        super().__init__()
        self.predecessor = Predecessor(parent.predecessor) if parent.predecessor else None
        self.texts: dict[Path, str] = {}
        """The composition's files as they were last committed."""
        self._parent = parent
        self._reserve = Reserve(parent)
        self._wanted: Flag | None = None
        """That of the running app. It is `None` for an app that cannot move."""
        self._preparing: asyncio.Task[None] | None = None
        self._ready: _Link | None = None
        self._handing_over = False
        self._saved_meanwhile = False

    def opened(self, control: Control) -> None:
        self.control = control

    async def before_first_commit(self) -> None:
        if self.predecessor:
            await self.predecessor.make_way()

    def take_over(self, problems: Sequence[Problem]) -> bool:
        if self._wanted is None:
            return False
        reason = next(problem.message for problem in problems if problem.restart_for).partition("\n")[0]
        self.control.report("warning", f"{reason.removesuffix(' Restart to use it.')} Starting a new process.")
        if self._handing_over:
            self._saved_meanwhile = True
        else:
            self._start()
        return True

    def close_unclaimed_sockets(self, has_app: bool) -> None:
        """No row listens on these any more. An app gets some time, as it may listen only once it has read its flags."""

        def close() -> None:
            while self.sockets:
                self.sockets.popitem()[1].close()

        asyncio.get_running_loop().call_later(_CLAIM_SECONDS if has_app else 0, close)

    def expect(self, wanted: Flag) -> None:
        """An app that can move is about to run. *wanted* is set when a successor waits for it."""
        self._wanted = wanted
        if self._ready:
            wanted.set()
        self._keep_a_reserve()

    def dismiss(self) -> None:
        """Give up any successor that is starting or waiting."""
        if self._preparing:
            self._preparing.cancel()
            self._preparing = None
            self._parent.dismiss_successor()
        if self._ready:
            self._ready.close()
            self._ready = None

    def end(self) -> None:
        """Start no more successors."""
        self._wanted = None
        self.dismiss()
        self._reserve.close()

    async def hand_over(self, state: Any) -> bool:
        """Let the waiting successor commit, and say whether it has. If not, this process goes on serving."""
        if not (link := self._ready):
            return False
        self._ready = self._preparing = None
        self._handing_over, self._saved_meanwhile = True, False
        with closing(link):
            await self.control.leave_exclusive()
            await link.send(step="go", state=state)
            answer = await link.receive()
        if answer.get("step") == "committed":
            self._parent.replaced()
            return True
        await self.control.enter_exclusive()
        self._handing_over = False
        self._failed(answer)
        if self._saved_meanwhile:
            self._start()
        return False

    def _start(self) -> None:
        self.dismiss()
        self._preparing = asyncio.create_task(self._prepare())

    def _keep_a_reserve(self) -> None:
        if self._wanted is not None and not self._preparing:
            self._reserve.start()

    async def _prepare(self) -> None:
        reserve = self._reserve.take()
        connection = reserve or self._parent.start_successor()
        sockets = self.control.listening()
        with suppress(ConnectionError):
            socket.send_fds(connection, [b"."], [each.fileno() for each in sockets.values()])
        link = _Link(connection)
        try:
            texts = {str(path): text for path, text in self.texts.items()}
            await link.send(sockets=list(sockets), texts=texts, began=monotonic())
            answer = await link.receive()
            if answer.get("step") == "ready":  # a slow call holds up the handover, and the app should run meanwhile
                await self.control.timer_calls_ended()
        except BaseException:
            link.close()
            raise
        if answer.get("step") == "ready" and self._wanted is not None:
            self._ready = link
            self._wanted.set()
            return
        link.close()
        self._preparing = None
        if reserve and not answer:  # a signal may have ended it as it waited
            self._start()
        else:
            self._failed(answer)
            self._keep_a_reserve()

    def _failed(self, answer: dict[str, Any]) -> None:
        if answer.get("stale"):  # a file was saved again while the successor read it
            self._start()
            return
        problems = [Problem(*fields) for fields in answer.get("problems", ())]
        problems = problems or [Problem("the new process ended before it could serve. Its own output says why.")]
        self.control.watch_also(map(Path, answer.get("files", ())))
        self.control.report("refused", "\n".join(map(str, problems)), problems=tuple(problems))
