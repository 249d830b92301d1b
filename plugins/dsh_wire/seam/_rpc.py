"""JSON-RPC 2.0, for either end of a connection and over any transport."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

Message = dict[str, Any]


class RpcError(Exception):
    """An error response: the other side's, or the one that a handler wants sent."""

    NOT_JSON, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, FAILED = -32700, -32600, -32601, -32602, -32603

    def __init__(self, code: int, message: str, *, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class RpcPeer:
    """Pairs requests with responses. A transport subclasses it with `send`, and passes what arrives to `receive`."""

    def __init__(self, tasks: TaskGroup, *, id_prefix: str = "") -> None:
        self.tasks = tasks
        """Where handlers run. They start in the order of their messages."""
        self.methods: Mapping[str, Callable[[Message], Awaitable[object]]] = {}
        """A handler takes the params. `None` is sent as `{}`, and pydantic's `ValidationError` as invalid params."""
        self._ids = (f"{id_prefix}{number}" if id_prefix else number for number in count(1))
        self._waiting: dict[object, asyncio.Future[Message | Exception]] = {}
        self._ended: Callable[[], Exception] | None = None

    def send(self, message: Message) -> None:
        """Send one message. It must not block or raise."""
        raise NotImplementedError

    def notify(self, method: str, params: object) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params})

    def refuse(self, id: object, code: int, message: str) -> None:
        self.send({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})

    async def ask(
        self,
        method: str,
        params: object,
        *,
        withdraw: Callable[[object], None] | None = None,
        carry: Callable[[Message], Awaitable[None]] | None = None,
    ) -> Any:
        """The other side's result, or its `RpcError`. If this is cancelled, *withdraw* is given the request's id.

        *carry* sends the request in place of `send`, for a transport on which one request can fail alone.
        """
        if self._ended:
            raise self._ended()
        id = next(self._ids)
        self._waiting[id] = answer = asyncio.get_running_loop().create_future()
        request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        try:
            if carry:
                await carry(request)
            else:
                self.send(request)
            response = await answer
        except asyncio.CancelledError:
            if withdraw and (answer.cancelled() or not answer.done()):
                withdraw(id)
            raise
        finally:
            del self._waiting[id]
        if isinstance(response, Exception):
            raise response
        if (error := response.get("error")) is None:
            return response.get("result")
        fields = error if isinstance(error, dict) else {"message": error}
        raise RpcError(fields.get("code", RpcError.FAILED), str(fields.get("message")), data=fields.get("data"))

    def awaits(self, id: object) -> bool:
        """Whether the request with this id is still unanswered."""
        return id in self._waiting and not self._waiting[id].done()

    def end(self, error: Callable[[], Exception]) -> None:
        """Fail every request that waits, and every later one, with what *error* makes."""
        self._ended = error
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(error())

    def receive(self, message: object) -> None:
        """Take one decoded message."""
        id = message.get("id") if isinstance(message, dict) else None
        if type(id) not in (str, int, type(None)):
            return self.refuse(None, RpcError.INVALID_REQUEST, "An id is a string or a whole number.")
        match message:
            case {"method": str(method), **rest}:
                self.tasks.start_soon(self._answer, id, method, rest.get("params"))
            case dict() if "result" in message or "error" in message:
                if self.awaits(id):  # else it came too late
                    self._waiting[id].set_result(message)
            case _:
                self.refuse(id, RpcError.INVALID_REQUEST, "Expected one object, with a method, a result or an error.")

    async def _answer(self, id: object, method: str, params: object) -> None:
        try:
            if method not in self.methods:
                known = ", ".join(self.methods)
                raise RpcError(RpcError.NO_SUCH_METHOD, f"No method {method[:80]!r}. There are: {known}.")
            if not isinstance(params, dict | None):
                raise RpcError(RpcError.INVALID_PARAMS, f"The params of {method} must be an object.")
            result = await self.methods[method](params or {})
            if id is not None:
                self.send({"jsonrpc": "2.0", "id": id, "result": {} if result is None else result})
        except Exception as error:
            if id is not None:
                self.refuse(id, *_explain(method, error))


def _explain(method: str, error: Exception) -> tuple[int, str]:
    if isinstance(error, RpcError):
        return error.code, str(error)
    if isinstance(error, ValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
        return RpcError.INVALID_PARAMS, f"Bad params for {method}. {'; '.join(faults)}."
    return RpcError.FAILED, str(error) or repr(error)
