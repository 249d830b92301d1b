"""A JSON-RPC 2.0 peer on standard input and output, one message a line."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import stat
import sys
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from dsh_wire.seam import RpcError, RpcPeer, encode_json

MAX_FRAME = 32 << 20
BEHIND = 1 << 20
"""With this many bytes unsent, `Peer.caught_up` waits."""
MAX_UNSENT = 128 << 20
"""With this many, the other side is given up on."""
FAREWELL = 3
"""Seconds for the last requests to finish, and again for the last bytes to be read."""

Handler = Callable[[dict[str, Any]], Awaitable[object]]


class Peer(RpcPeer):
    """Make one with `stdio`. Messages leave in the order of the calls that send them."""

    def __init__(self, source: int, sink: int, tasks: TaskGroup) -> None:
        super().__init__(tasks, id_prefix="dsh-")
        self.overrun = False
        """Whether the other side was given up on for not reading."""
        self.handed_over = False
        """Whether standard input and output are wanted again after this peer."""
        self._source, self._sink = source, sink
        self._loop = asyncio.get_running_loop()
        self._reading = anyio.CancelScope()
        self._unsent = bytearray()
        self._sent = asyncio.Event()
        self._blocked = self._deaf = self._mid_line = False
        self._requests = 0

    @property
    def at_rest(self) -> bool:
        """Whether all that has been read has been answered, and the answers written."""
        return not (self._mid_line or self._requests or self._unsent)

    async def serve(self, methods: Mapping[str, Handler]) -> None:
        """Start a task for each request, in order, until the other side has gone or `close` is called."""
        self.methods = {name: partial(self._counted, handler) for name, handler in methods.items()}
        with self._reading:
            async for frame in self._frames():
                self._receive(frame)
        self.close()

    def close(self) -> None:
        """Read no more. Requests under way are still answered."""
        self._reading.cancel()
        self.end(lambda: RpcError(RpcError.FAILED, "The connection has closed."))

    async def caught_up(self, slack: int = BEHIND) -> None:
        """Wait until the other side has read all but *slack* bytes. Call it before making more to send."""
        while len(self._unsent) > slack:
            self._sent.clear()
            await self._sent.wait()

    async def _frames(self) -> AsyncIterator[bytes]:
        pieces: list[bytes] = []
        size = 0
        pollable = _is_stream(self._source) or os.isatty(self._source)
        while True:
            await (anyio.wait_readable(self._source) if pollable else anyio.sleep(0))
            if self._reading.cancel_called:
                return
            try:
                data = os.read(self._source, 1 << 16)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            self._mid_line = True
            for index, piece in enumerate((data or b"\n").split(b"\n")):
                if index:
                    yield b"".join(pieces)
                    pieces, size = [], 0
                if size + len(piece) <= MAX_FRAME:
                    pieces.append(piece)
                elif size <= MAX_FRAME:  # the rest of the line is read and dropped
                    pieces = []
                    self.refuse(None, RpcError.INVALID_REQUEST, f"A line is over the limit of {MAX_FRAME >> 20} MiB.")
                size += len(piece)
            if not data:
                return
            await anyio.sleep(0)  # the requests start, and are counted
            self._mid_line = bool(size)

    def _receive(self, frame: bytes) -> None:
        if not frame.removeprefix(BOM_UTF8).strip():
            return
        try:
            message = json.loads(frame.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            return self.refuse(None, RpcError.NOT_JSON, f"A line is not JSON: {error}. Send one UTF-8 object a line.")
        self.receive(message)

    async def _counted(self, handler: Handler, params: dict[str, Any]) -> object:
        self._requests += 1
        try:
            return await handler(params)
        finally:
            self._requests -= 1

    def send(self, message: object) -> None:
        if self._deaf:
            return
        if not self._unsent:
            self._loop.call_soon(self._write)  # one write for all that this turn of the loop sends
        self._unsent += encode_json(message) + b"\n"
        if len(self._unsent) > MAX_UNSENT:
            self.overrun = True
            logging.getLogger("dsh").error("The client left %d MiB unread, and was disconnected.", MAX_UNSENT >> 20)
            self._hang_up()

    def _write(self) -> None:
        try:
            with suppress(BlockingIOError):
                while self._unsent:
                    del self._unsent[: os.write(self._sink, self._unsent)]
        except OSError:
            return self._hang_up()
        if self._unsent and not self._blocked:
            self._loop.add_writer(self._sink, self._write)
        elif self._blocked and not self._unsent:
            self._loop.remove_writer(self._sink)
        self._blocked = bool(self._unsent)
        self._sent.set()

    def _hang_up(self) -> None:
        self._deaf = True
        self._unsent = bytearray()
        self._write()
        self.close()


@asynccontextmanager
async def stdio() -> AsyncIterator[Peer]:
    """A peer with standard input and output to itself.

    From here to the end of the process, whatever else is printed goes to standard error, and
    whatever else reads standard input finds it empty. Child processes inherit that.
    """
    with ExitStack() as files, open(os.devnull) as nothing:
        source, sink = os.dup(0), os.dup(1)
        files.callback(os.close, source)
        files.callback(os.close, sink)
        os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout.flush()
        stdout, sys.stdout = sys.stdout, sys.stderr
        if _is_stream(sink):
            files.callback(os.set_blocking, sink, os.get_blocking(sink))
            os.set_blocking(sink, False)
        tasks = anyio.create_task_group()
        peer = Peer(source, sink, tasks)
        try:
            async with tasks:
                yield peer
                tasks.cancel_scope.deadline = anyio.current_time() + FAREWELL
        finally:
            with anyio.move_on_after(FAREWELL, shield=True):
                await peer.caught_up(0)
            peer._hang_up()
            if peer.handed_over:
                os.dup2(source, 0)
                os.dup2(sink, 1)
                sys.stdout = stdout


def _is_stream(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
