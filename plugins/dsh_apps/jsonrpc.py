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
from typing import Any

import anyio
from anyio.abc import TaskGroup

from dsh_wire.seam import RpcError as RpcError
from dsh_wire.seam import RpcPeer, encode_json

INVALID_REQUEST, INVALID_PARAMS, FAILED = RpcError.INVALID_REQUEST, RpcError.INVALID_PARAMS, RpcError.FAILED
MAX_FRAME = 32 << 20
BEHIND = 1 << 20
"""With this many bytes unsent, `Peer.caught_up` waits."""
MAX_UNSENT = 128 << 20
"""With this many, the other side is given up on."""
FAREWELL = 3
"""Seconds for the last requests to finish, and again for the last bytes to be read."""

Handler = Callable[[dict[str, Any]], Awaitable[object]]
"""Takes a request's params. `None` is sent as `{}`; pydantic's `ValidationError` as invalid params."""


class Peer(RpcPeer):
    """Make one with `stdio`. Messages leave in the order of the calls that send them."""

    def __init__(self, source: int, sink: int, tasks: TaskGroup) -> None:
        super().__init__(tasks, id_prefix="dsh-")
        self.overrun = False
        """Whether the other side was given up on for not reading."""
        self._source, self._sink = source, sink
        self._loop = asyncio.get_running_loop()
        self._reading = anyio.CancelScope()
        self._unsent = bytearray()
        self._sent = asyncio.Event()
        self._blocked = self._deaf = False

    async def serve(self, methods: Mapping[str, Handler]) -> None:
        """Start a task for each request, in order, until the other side has gone or `close` is called."""
        self.methods = methods
        with self._reading:
            async for frame in self._frames():
                self._receive_frame(frame)
        self.close()

    def close(self) -> None:
        """Read no more. Requests under way have `FAREWELL` to be answered."""
        self._reading.cancel()
        self.end(lambda: RpcError(FAILED, "The connection has closed."))

    async def request(self, method: str, params: object, withdrawn: str | None = None) -> Any:
        """The other side's result, or `RpcError`. If this is cancelled, the notification *withdrawn* says so."""
        withdraw = (lambda id: self.notify(withdrawn, {"id": id})) if withdrawn else None
        try:
            return await self.ask(method, params, withdraw=withdraw)
        except RpcError as error:  # their code would be wrong in our answer to the request that led to this one
            raise RpcError(FAILED, str(error)) from None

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
            try:
                data = os.read(self._source, 1 << 16)
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            for index, piece in enumerate((data or b"\n").split(b"\n")):
                if index:
                    yield b"".join(pieces)
                    pieces, size = [], 0
                if size + len(piece) <= MAX_FRAME:
                    pieces.append(piece)
                elif size <= MAX_FRAME:  # the rest of the line is read and dropped
                    pieces = []
                    self.refuse(None, INVALID_REQUEST, f"A line is over the limit of {MAX_FRAME >> 20} MiB.")
                size += len(piece)
            if not data:
                return

    def _receive_frame(self, frame: bytes) -> None:
        if not frame.removeprefix(BOM_UTF8).strip():
            return
        try:
            message = json.loads(frame.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            return self.refuse(None, RpcError.NOT_JSON, f"A line is not JSON: {error}. Send one UTF-8 object a line.")
        self.receive(message)

    def send(self, message: dict[str, Any]) -> None:
        """It does nothing once the other side has gone."""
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
        sys.stdout = sys.stderr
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


def _is_stream(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
