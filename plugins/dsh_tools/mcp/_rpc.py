"""One connection to a server: JSON-RPC, in either of MCP's two eras."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
from anyio.abc import TaskGroup
from pydantic_core import from_json

from dsh_core import Flag
from dsh_llm.seam import Json

from ..seam import ToolError

MAX_MESSAGE_BYTES = 32 << 20
MODERN = "2026-07-28"
"""Each request carries its version, and there is no handshake."""
_LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_CLIENT = {"name": "dsh", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_UNSUPPORTED_VERSION = -32022
_PROBE_SECONDS = 5


class Refusal(ToolError):
    """The server's error in answer to a request. The connection is still good."""

    def __init__(self, message: str, code: object = None) -> None:
        super().__init__(f"The MCP server answered: {message}")
        self.code = code


class Connection:
    """A transport subclasses it with `send`, and passes what arrives to `receive`."""

    def __init__(self, tasks: TaskGroup) -> None:
        self.version = ""
        self.lost = Flag()
        self.cause = ""
        self.stale = asyncio.Event()
        """Set when the tool list may have changed."""
        self._tasks = tasks
        self._ids = count(1)
        self._waiting: dict[object, asyncio.Future[Json]] = {}

    async def send(self, message: Json, mirrored: Mapping[str, object]) -> None:
        """*mirrored* holds the arguments that HTTP must repeat as headers."""
        raise NotImplementedError

    async def listen(self) -> None:
        """Receive the server's own notifications, for as long as it sends them."""
        if self.version == MODERN:
            await self.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})

    def lose(self, cause: str) -> ToolError:
        """Give the connection up, and fail every request that waits on it."""
        self.cause = self.cause or cause
        self.lost.set()
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result({})
        return ToolError(f"The connection to the MCP server was lost: {self.cause}")

    def receive(self, data: bytes) -> None:
        try:
            message = from_json(data)
        except ValueError:
            return  # servers print banners
        if not isinstance(message, dict) or not isinstance(id := message.get("id"), str | int | None):
            return
        method = message.get("method")
        if method in ("notifications/tools/list_changed", "notifications/subscriptions/acknowledged"):
            self.stale.set()
        elif method and id is not None:
            error = {"error": {"code": -32601, "message": "This client offers nothing but ping."}}
            self._post({"id": id, **({"result": {}} if method == "ping" else error)})
        elif (waiting := self._waiting.get(id)) and not waiting.done():
            waiting.set_result(message)

    def answered(self, message: Json) -> bool:
        waiting = self._waiting.get(message.get("id")) if "method" in message else None
        return waiting is None or waiting.done()

    async def request(self, method: str, params: Json, mirrored: Mapping[str, object] | None = None) -> Json:
        if self.lost:
            raise self.lose("")
        id = next(self._ids)
        waiting = self._waiting[id] = asyncio.get_running_loop().create_future()
        params = {**params, "_meta": _ENVELOPE} if self.version == MODERN else params
        try:
            await self.send({"jsonrpc": "2.0", "id": id, "method": method, "params": params}, mirrored or {})
            answer = await waiting
        except asyncio.CancelledError:
            if method not in ("initialize", "server/discover"):
                self._post({"method": "notifications/cancelled", "params": {"requestId": id}})
            raise
        finally:
            del self._waiting[id]
        if not answer:
            raise self.lose("")
        result, error = answer.get("result"), answer.get("error")
        if isinstance(error, dict):
            raise Refusal(str(error.get("message")), error.get("code"))
        if not isinstance(result, dict) or result.get("resultType", "complete") != "complete":
            raise Refusal("no final result. It may want input, which this client cannot give.")
        return result

    async def greet(self, protocol: str) -> Json:
        """Agree on a version. Gives the server's `capabilities` and `instructions`."""
        if protocol == "modern":
            return await self._discover()
        if protocol == "auto":
            with suppress(Refusal), anyio.move_on_after(_PROBE_SECONDS):
                return await self._discover()
        self.version = ""
        try:
            hello = {"protocolVersion": _LEGACY[0], "capabilities": {}, "clientInfo": _CLIENT}
            result = await self.request("initialize", hello)
        except Refusal as refusal:
            if protocol == "auto" and refusal.code == _UNSUPPORTED_VERSION:  # it was only slow to start
                return await self._discover()
            raise
        if result.get("protocolVersion") not in _LEGACY:
            raise Refusal(f"protocol {result.get('protocolVersion')}, which this client does not speak.")
        self.version = result["protocolVersion"]
        await self.send({"jsonrpc": "2.0", "method": "notifications/initialized"}, {})
        return result

    def spawn(self, function: Callable[..., Awaitable[object]], *args: Any) -> None:
        """Run something whose refusal does not matter, for at most as long as the connection lasts."""

        async def run() -> None:
            with suppress(ToolError):
                await function(*args)

        if not self.lost:
            self._tasks.start_soon(run)

    def _post(self, message: Json) -> None:
        self.spawn(self.send, {"jsonrpc": "2.0", **message}, {})

    async def _discover(self) -> Json:
        self.version = MODERN
        result = await self.request("server/discover", {})
        if MODERN not in result.get("supportedVersions", ()):
            raise Refusal(f"it does not speak protocol {MODERN}.")
        return result
