"""One connection to a server, in either of MCP's two eras."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup

from dsh_core import Flag
from dsh_llm.seam import Json
from dsh_wire.seam import RpcError, RpcPeer, encode_json

from ..seam import ToolError
from ._exchange import Exchange

MAX_MESSAGE_BYTES = 32 << 20
MODERN = "2026-07-28"
"""Each request carries its version, there is no handshake, and a server asks for input in a result."""
EXCHANGE = ContextVar[Exchange | None]("mcp_exchange", default=None)
"""That of the request being carried. A handler inherits it, if its message came on that request's own stream."""
_LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07")
_CLIENT = {"name": "dsh", "version": "1"}
_UNSUPPORTED_VERSION = -32022
_PROBE_SECONDS = 5
_MAX_ROUNDS = 20
_MAX_DETAILS = 2000


class Refusal(ToolError):
    """The server's error in answer to a request. The connection is still good."""

    def __init__(self, message: str, code: object = None) -> None:
        super().__init__(f"The MCP server answered: {message}")
        self.code = code


class TurnedAway(ToolError):
    """The server had forgotten the session, so it did not run the request."""


class SignInNeeded(ToolError):
    """Trying again is of no use until the user has signed in."""


class Connection(RpcPeer):
    """A transport subclasses it with `carry`, and passes what arrives to `receive`."""

    def __init__(self, tasks: TaskGroup) -> None:
        super().__init__(tasks)
        self.version = ""
        self.lost = Flag()
        self.cause = ""
        self.stale = asyncio.Event()
        """Set when the list of tools or of prompts may have changed."""
        self.roots: Collection[Path] | None = None
        """The folders to tell the server of; `None` to offer no roots."""
        self.methods = {
            "ping": self._ping,
            "roots/list": self._list_roots,
            "elicitation/create": self._elicit,
            "notifications/tools/list_changed": self._changed,
            "notifications/prompts/list_changed": self._changed,
            "notifications/subscriptions/acknowledged": self._changed,
        }
        self._tokens = count(1)
        self._exchanges: dict[object, Exchange] = {}

    async def carry(self, message: Json) -> None:
        raise NotImplementedError

    def send(self, message: Json) -> None:
        self.spawn(self.carry, message)

    def refuse(self, id: object, code: int, message: str) -> None:
        if id is not None:  # what has no id is a line of the server's log, and some servers die of an answer to it
            super().refuse(id, code, message)

    def receive(self, message: object) -> None:
        if self.lost:
            return
        for each in message if isinstance(message, list) else [message]:  # 2025-03-26 has batches
            match each:
                # At once, since a task would run only after an answer that came in the same read.
                case {"method": "notifications/progress", "params": {"progressToken": token} as params}:
                    if exchange := self._exchanges.get(_ours(token)):
                        exchange.progressed(dict(params))
                case {"id": id, **rest} if not rest.get("method"):  # some servers leave out a result that is null
                    super().receive({"result": None, **rest, "id": _ours(id)})
                case _:
                    super().receive(each)

    def spawn(self, function: Callable[..., Awaitable[object]], *args: Any) -> None:
        """Run something whose refusal does not matter, for at most as long as the connection lasts."""

        async def run() -> None:
            with suppress(ToolError):
                await function(*args)

        if not self.lost:
            self.tasks.start_soon(run)

    def lose(self, cause: str) -> ToolError:
        """Give the connection up, and fail every request that waits on it."""
        self.cause = self.cause or cause
        self.lost.set()
        error = partial(ToolError, f"The connection to the MCP server was lost: {self.cause}")
        self.end(error)
        return error()

    async def greet(self, protocol: str) -> Json:
        """Agree on a version. Gives the server's `capabilities` and `instructions`."""
        if protocol == "modern":
            return await self._discover()
        if protocol == "auto":
            with suppress(Refusal), anyio.move_on_after(_PROBE_SECONDS):
                return await self._discover()
        self.version = ""
        try:
            hello = {"protocolVersion": _LEGACY[0], "capabilities": self._capabilities(), "clientInfo": _CLIENT}
            result = await self.request("initialize", hello)
        except Refusal as refusal:
            if protocol == "auto" and refusal.code == _UNSUPPORTED_VERSION:  # it was only slow to start
                return await self._discover()
            raise
        if result.get("protocolVersion") not in _LEGACY:
            raise Refusal(f"protocol {result.get('protocolVersion')}, which this client does not speak.")
        self.version = result["protocolVersion"]
        await self.carry({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return result

    async def listen(self) -> None:
        """Receive the server's own notifications, for as long as it sends them."""
        if self.version == MODERN:
            wanted = {"toolsListChanged": True, "promptsListChanged": True}
            await self.request("subscriptions/listen", {"notifications": wanted})

    def roots_changed(self) -> None:
        if self.roots is not None and self.version != MODERN:
            self.notify("notifications/roots/list_changed", {})

    async def request(self, method: str, params: Json, exchange: Exchange | None = None) -> Json:
        """The final result, after as many rounds of input as the server asks for."""
        meta: dict[str, object] = {}
        if self.version == MODERN:
            about = {"protocolVersion": MODERN, "clientInfo": _CLIENT, "clientCapabilities": self._capabilities()}
            meta = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
        token = next(self._tokens)
        if exchange:
            meta["progressToken"], self._exchanges[token] = token, exchange
        params = {**params, "_meta": meta} if meta else params
        inputs: Json = {}
        outer = EXCHANGE.set(exchange)
        try:
            for _ in range(_MAX_ROUNDS):
                result = await self._round(method, {**params, **inputs})
                if result.get("resultType", "complete") == "complete":
                    return result
                inputs = await self._inputs(result)
        except RpcError as error:
            details = f" {encode_json(error.data).decode()[:_MAX_DETAILS]}" if error.data else ""
            raise Refusal(f"{error}{details}", error.code) from None
        finally:
            EXCHANGE.reset(outer)
            self._exchanges.pop(token, None)
        raise Refusal(f"it asked for input {_MAX_ROUNDS} times, and gave no result.")

    async def _round(self, method: str, params: Json) -> Json:
        def withdraw(id: object) -> None:
            if method not in ("initialize", "server/discover"):
                self.notify("notifications/cancelled", {"requestId": id})

        result = await self.ask(method, params, withdraw=withdraw, carry=self.carry)
        if not isinstance(result, dict):
            raise Refusal("a result that is not an object.")
        return result

    async def _inputs(self, result: Json) -> dict[str, Any]:
        if result["resultType"] != "input_required":
            raise Refusal(f"a result of the type {result['resultType']!r}, which this client does not know.")
        responses = {}
        for key, wanted in (result.get("inputRequests") or {}).items():
            if wanted.get("method") not in self.methods:
                raise Refusal(f"it needs {wanted.get('method')}, which this client does not offer.")
            responses[key] = await self.methods[wanted["method"]](wanted.get("params") or {})
        inputs = {"inputResponses": responses or None, "requestState": result.get("requestState")}
        return {key: value for key, value in inputs.items() if value is not None}

    async def _discover(self) -> Json:
        self.version = MODERN
        result = await self.request("server/discover", {})
        if MODERN not in result.get("supportedVersions", ()):
            raise Refusal(f"it does not speak protocol {MODERN}.")
        return result

    def _capabilities(self) -> Json:
        roots = {} if self.roots is None else {"roots": {"listChanged": True}}
        return {"elicitation": {"form": {}, "url": {}}, **roots}

    # What the server may ask of us

    async def _ping(self, params: Json) -> None:
        pass

    async def _changed(self, params: Json) -> None:
        self.stale.set()

    async def _list_roots(self, params: Json) -> Json:
        return {"roots": [{"uri": root.as_uri(), "name": root.name} for root in self.roots or ()]}

    async def _elicit(self, params: Json) -> Json:
        # On standard input and output nothing ties a question to its call, and it must not reach the wrong person.
        under_way = list(self._exchanges.values())
        exchange = EXCHANGE.get() or (under_way[0] if len({each.asker for each in under_way}) == 1 else None)
        return await exchange.elicit(params) if exchange else {"action": "cancel"}


def _ours(id: object) -> int | None:
    """The number that we sent as an id or a token. Some servers give it back as text, or as a fraction."""
    number = re.fullmatch(r"([0-9]{1,15})(\.0)?", str(id))
    return int(number[1]) if number else None
