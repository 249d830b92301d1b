"""One server over its whole life: started when first wanted, reconnected when lost, kept across reloads."""

import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import anyio
from pydantic import Field

from dsh_core import Flag
from dsh_llm.seam import Json

from .._config import Settings
from ..seam import ToolError
from ._rpc import Connection, Refusal

Connect = Callable[[], AbstractAsyncContextManager[Connection]]
_CONNECT_SECONDS = 120
_MAX_PAGES = 100


class Reconnect(Settings):
    enabled: bool = True
    initial_delay_ms: float = Field(500, gt=0)
    max_delay_ms: float = Field(30_000, gt=0)
    max_attempts: int = Field(10, ge=0)


class Server:
    def __init__(
        self, name: str, connect: Connect, protocol: str, reconnect: Reconnect, secrets: Collection[str]
    ) -> None:
        self.name = name
        self.wanted = Flag()
        self.settled = Flag()
        """Set once the first attempt has worked or failed, or has been waited for long enough."""
        self.greeting: Json = {}
        self.tools: list[Json] = []
        self.error = ""
        self.watchers: list[Callable[[], None]] = []
        """Called when the greeting or the tools change."""
        self._connect = connect
        self._protocol = protocol
        self._reconnect = reconnect
        self._secrets = secrets
        self._connection: Connection | None = None
        self._changed = Flag()
        self._ended = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Server"]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._supervise)
            yield self
            tasks.cancel_scope.cancel()

    async def request(self, method: str, params: Json, ms: float, mirrored: Mapping[str, object] | None = None) -> Json:
        """Ask once, after waiting for a reconnection if need be. A request is never sent twice."""
        with anyio.move_on_after(ms / 1000):
            while not self._connection or self._connection.lost:
                if self._ended:
                    raise ToolError(f"The MCP server {self.name!r} is not running: {self.error}")
                await self._changed.wait()
            try:
                return await self._connection.request(method, params, mirrored)
            except ToolError as error:
                raise ToolError(self._masked(str(error))) from None
        raise ToolError(f"The MCP server {self.name!r} did not answer within {ms:.0f} ms. {self.error}".strip())

    async def _supervise(self) -> None:
        await self.wanted.wait()
        policy, failures, protocol = self._reconnect, 0, self._protocol
        delay = policy.initial_delay_ms
        while True:
            began, connection = anyio.current_time(), None
            try:
                async with self._connect() as connection:
                    await self._serve(connection, protocol)
            except Exception as error:
                cause: BaseException = error
                while isinstance(cause, BaseExceptionGroup):
                    cause = cause.exceptions[0]
                self.error = self._masked(str(cause) or f"{type(cause).__name__}.")
            if protocol == "auto" and connection and not self.greeting:
                protocol = "legacy"  # some older servers die of a probe
                continue
            if (anyio.current_time() - began) * 1000 > policy.max_delay_ms and connection is self._connection:
                failures, delay = 0, policy.initial_delay_ms
            failures, protocol = failures + 1, protocol if self.greeting else self._protocol
            self._ended = not policy.enabled or failures > policy.max_attempts
            if failures == 1 or self._ended:
                next_step = "Its tools are withdrawn." if self._ended else "Trying again."
                logging.getLogger("dsh").warning("MCP server %r: %s %s", self.name, self.error, next_step)
            if self._ended:
                return self._publish({}, [])
            self.settled.set()
            await anyio.sleep(min(delay, policy.max_delay_ms) / 1000)
            delay *= 2

    async def _serve(self, connection: Connection, protocol: str) -> None:
        with anyio.fail_after(_CONNECT_SECONDS):
            greeting = await connection.greet(protocol)
            offered = greeting.get("capabilities", {}).get("tools")
            tools = [] if offered is None else await _list_tools(connection)
        self._connection, self.error = connection, ""
        self._publish(greeting, tools)

        async def follow() -> None:
            while await connection.stale.wait():
                connection.stale.clear()
                try:
                    self._publish(greeting, await _list_tools(connection))
                except Refusal as refusal:
                    connection.lose(str(refusal))

        if offered is not None:
            connection.spawn(follow)
            connection.spawn(connection.listen)
        await connection.lost.wait()
        raise connection.lose("")

    def _publish(self, greeting: Json, tools: list[Json]) -> None:
        if (greeting, tools) != (self.greeting, self.tools):
            self.greeting, self.tools = greeting, tools
            for watcher in list(self.watchers):
                watcher()
        self.settled.set()
        self._changed.set()
        self._changed = Flag()

    def _masked(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***") if len(secret) >= 8 else text
        return text


async def _list_tools(connection: Connection) -> list[Json]:
    tools: list[Json] = []
    params: Json = {}
    for _ in range(_MAX_PAGES):
        page = await connection.request("tools/list", params)
        tools += (
            tool for tool in page.get("tools") or () if isinstance(tool, dict) and isinstance(tool.get("name"), str)
        )
        if not page.get("nextCursor"):
            return tools
        params = {"cursor": page["nextCursor"]}
    raise Refusal(f"a tool list of over {_MAX_PAGES} pages.")
