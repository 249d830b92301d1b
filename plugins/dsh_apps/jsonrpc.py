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
from itertools import count
from typing import Any

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

NOT_JSON, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, FAILED = -32700, -32600, -32601, -32602, -32603
MAX_FRAME = 32 << 20
BEHIND = 1 << 20
"""With this many bytes unsent, `Peer.caught_up` waits."""
MAX_UNSENT = 128 << 20
"""With this many, the other side is given up on."""
FAREWELL = 3
"""Seconds for the last requests to finish, and again for the last bytes to be read."""

Handler = Callable[[dict[str, Any]], Awaitable[object]]
"""Takes a request's params. `None` is sent as `{}`; pydantic's `ValidationError` as invalid params."""


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Peer:
    """Make one with `stdio`. Messages leave in the order of the calls that send them."""

    def __init__(self, source: int, sink: int, tasks: TaskGroup) -> None:
        self.overrun = False
        """Whether the other side was given up on for not reading."""
        self.tasks = tasks
        """Where requests run. Once the other side has gone, they have `FAREWELL` to finish."""
        self._source, self._sink = source, sink
        self._loop = asyncio.get_running_loop()
        self._reading = anyio.CancelScope()
        self._unsent = bytearray()
        self._sent = asyncio.Event()
        self._blocked = self._deaf = False
        self._ids = count(1)
        self._asked: dict[object, asyncio.Future[Mapping[str, Any]]] = {}

    async def serve(self, methods: Mapping[str, Handler]) -> None:
        """Start a task for each request, in order, until the other side has gone or `close` is called."""
        with self._reading:
            async for frame in self._frames():
                self._receive(frame, methods)
        self.close()

    def close(self) -> None:
        """Read no more. Requests under way are still answered."""
        self._reading.cancel()
        for answer in self._asked.values():
            if not answer.done():
                answer.set_result({"error": {"message": "The connection has closed."}})

    def notify(self, method: str, params: object) -> None:
        """Send a notification. It never blocks, and does nothing once the other side has gone."""
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    async def request(self, method: str, params: object, withdrawn: str | None = None) -> Any:
        """The other side's result, or `RpcError`. If this is cancelled, the notification *withdrawn* says so."""
        if self._reading.cancel_called:
            raise RpcError(FAILED, "The connection has closed.")
        id = f"dsh-{next(self._ids)}"
        self._asked[id] = answer = self._loop.create_future()
        self._send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        try:
            response = await answer
        finally:
            del self._asked[id]
            if withdrawn and answer.cancelled():
                self.notify(withdrawn, {"id": id})
        if (error := response.get("error")) is not None:
            raise RpcError(FAILED, str(error.get("message") if isinstance(error, dict) else error))
        return response.get("result")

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
                    self._refuse(None, INVALID_REQUEST, f"A line is over the limit of {MAX_FRAME >> 20} MiB.")
                size += len(piece)
            if not data:
                return

    def _receive(self, frame: bytes, methods: Mapping[str, Handler]) -> None:
        if not frame.removeprefix(BOM_UTF8).strip():
            return
        try:
            message = json.loads(frame.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            return self._refuse(None, NOT_JSON, f"A line is not JSON: {error}. Send one UTF-8 object a line.")
        id = message.get("id") if isinstance(message, dict) else None
        if type(id) not in (str, int, type(None)):
            return self._refuse(None, INVALID_REQUEST, "An id is a string or a whole number.")
        match message:
            case {"method": str(method)}:
                self.tasks.start_soon(self._answer, id, methods, method, message.get("params"))
            case {"result": _} | {"error": _}:
                if (answer := self._asked.get(id)) and not answer.done():  # else it came too late
                    answer.set_result(message)
            case _:
                self._refuse(id, INVALID_REQUEST, "Expected one object, with a method, a result or an error.")

    async def _answer(self, id: object, methods: Mapping[str, Handler], method: str, params: object) -> None:
        try:
            if method not in methods:
                raise RpcError(NO_SUCH_METHOD, f"No method {method[:80]!r}. There are: {', '.join(methods)}.")
            if not isinstance(params, dict | None):
                raise RpcError(INVALID_PARAMS, f"The params of {method} must be an object.")
            result = await methods[method](params or {})
            if id is not None:
                self._send({"jsonrpc": "2.0", "id": id, "result": {} if result is None else result})
        except Exception as error:
            if id is not None:
                self._refuse(id, *_explain(method, error))

    def _refuse(self, id: object, code: int, message: str) -> None:
        self._send({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})

    def _send(self, message: object) -> None:
        if self._deaf:
            return
        if not self._unsent:
            self._loop.call_soon(self._write)  # one write for all that this turn of the loop sends
        self._unsent += _encode(message)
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


def _encode(message: object) -> bytes:
    try:
        line = to_json(message, inf_nan_mode="null", fallback=dict)
    except (PydanticSerializationError, UnicodeError):  # a lone surrogate, or very deep nesting
        line = json.dumps(message, ensure_ascii=False, default=dict).encode(errors="replace")
    if not line.isascii():  # Node's readline ends a line at these
        line = line.replace(b"\xe2\x80\xa8", b"\\u2028").replace(b"\xe2\x80\xa9", b"\\u2029")
    return line + b"\n"


def _explain(method: str, error: Exception) -> tuple[int, str]:
    if isinstance(error, RpcError):
        return error.code, str(error)
    if isinstance(error, ValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        return INVALID_PARAMS, f"Bad params for {method}. {'; '.join(faults)}."
    return FAILED, str(error) or repr(error)
