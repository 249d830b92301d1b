"""One server over its whole life: started when first wanted, reconnected when lost, kept across reloads."""

import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

import anyio

from dsh_approval.seam import Answerer
from dsh_core import Flag
from dsh_llm.seam import Json

from ..seam import ToolError
from ._connection import Connection, Refusal, SignInNeeded, TurnedAway
from ._exchange import Exchange
from ._oauth import Login
from ._settings import Config

State = Literal["not started", "connecting", "connected", "reconnecting", "needs sign-in", "stopped"]
_CONNECT_SECONDS = 120
_MAX_PAGES = 100


class Server:
    def __init__(self, config: Config, cwd: str | None) -> None:
        self.name = config.server_name
        self.config = config
        self.state: State = "not started"
        self.error = ""
        self.wanted = Flag()
        self.settled = Flag()
        """Set once the first attempt has worked or failed, or has been waited for long enough."""
        self.greeting: Json = {}
        self.tools: list[Json] = []
        self.prompts: list[Json] = []
        self.watchers: list[Callable[[], None]] = []
        """Called when the state, the greeting or the tools change."""
        has_key = "authorization" in map(str.lower, config.headers)
        self.login = Login(self.name, config.url) if config.url and not has_key else None
        self._cwd = cwd
        # A server that is held to folders by its arguments may replace them with our roots. So it is offered none
        # unless the user says so, and then its own folders are roots too.
        self._roots = _folders_among(config.args, cwd)
        self._offers_roots = not self._roots if config.roots is None else config.roots
        self._connection: Connection | None = None
        self._changed = Flag()
        self._life: anyio.CancelScope | None = None

    @property
    def status(self) -> str:
        if self.state == "connected":
            return f"connected, with {len(self.tools)} tools and {len(self.prompts)} prompts"
        return f"{self.state}: {self.error}" if self.error else self.state

    @property
    def is_down(self) -> bool:
        return self.state in ("reconnecting", "needs sign-in", "stopped")

    def offers(self, capability: str) -> bool:
        return capability in (self.greeting.get("capabilities") or ())

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Server"]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.supervise)
            yield self
            tasks.cancel_scope.cancel()

    async def supervise(self) -> None:
        await self.wanted.wait()
        while True:
            with anyio.CancelScope() as self._life:
                self._enter("connecting")
                await self._keep_connected()
                await anyio.sleep_forever()

    def want(self, root: Path) -> None:
        """Start it if need be, and make a session's folder one of its roots."""
        self.wanted.set()
        if root not in self._roots:
            self._roots.append(root)
            if self._connection:
                self._connection.roots_changed()

    async def start(self, config: Config | None = None) -> None:
        """Wait, within the start-up limit, for the first attempt to work or fail."""
        self.wanted.set()
        if self.settled:
            return
        with anyio.move_on_after((config or self.config).startup_timeout_ms / 1000):
            await self.settled.wait()
        if not self.settled:
            self.settled.set()
            _warn("MCP server %r is slow to start. Its tools will appear when it has.", self.name)

    async def restart(self) -> None:
        if self._life:
            self._life.cancel()
            self.settled = Flag()
        await self.start()

    def exchange(self, asker: str = "", answerer: Answerer | None = None, config: Config | None = None) -> Exchange:
        """The clock for one request, with the limits of *config*: a row may have changed them since we started."""
        config = config or self.config
        limits = config.tool_call_timeout_ms / 1000, config.max_tool_call_ms / 1000
        return Exchange(self.name, *limits, asker, answerer)

    async def request(self, method: str, params: Json, exchange: Exchange) -> Json:
        """Ask, after waiting for a reconnection if need be. Only a request that was turned away unrun is sent again."""
        try:
            with exchange.scope:
                with suppress(TurnedAway):
                    return await (await self._connected()).request(method, params, exchange)
                return await (await self._connected()).request(method, params, exchange)
        except ToolError as error:
            raise ToolError(self._masked(str(error))) from None
        finally:
            exchange.close()
        if exchange.overran:
            raise ToolError(
                f"The MCP server {self.name!r} was still at work after maxToolCallMs, and was told to stop."
            )
        silence = f"The MCP server {self.name!r} did not answer within {exchange.patience * 1000:.0f} ms."
        raise ToolError(f"{silence} {self.error}".strip())

    async def _connected(self) -> Connection:
        while not self._connection or self._connection.lost:
            if self.state in ("stopped", "needs sign-in"):
                raise ToolError(f"The MCP server {self.name!r} is not running: {self.error}")
            await self._changed.wait()
        return self._connection

    async def _keep_connected(self) -> None:
        """Returns when there is no point in trying again."""
        policy, failures, protocol = self.config.reconnect, 0, self.config.protocol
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
                self.error = self._masked(_explained(cause))
                if isinstance(cause, SignInNeeded):
                    _warn("MCP server %r: %s", self.name, self.error)
                    return self._give_up("needs sign-in")
            if protocol == "auto" and connection and connection is not self._connection:
                protocol = "legacy"  # some older servers die of a probe
                continue
            if (anyio.current_time() - began) * 1000 > policy.max_delay_ms and connection is self._connection:
                failures, delay = 0, policy.initial_delay_ms
            failures += 1
            if connection is not self._connection:
                protocol = self.config.protocol
            if not policy.enabled or failures > policy.max_attempts:
                _warn("MCP server %r: %s Its tools are withdrawn.", self.name, self.error)
                return self._give_up("stopped")
            if failures == 1:
                _warn("MCP server %r: %s Trying again.", self.name, self.error)
            self._enter("reconnecting")
            await anyio.sleep(min(delay, policy.max_delay_ms) / 1000)
            delay *= 2

    def _connect(self) -> AbstractAsyncContextManager[Connection]:
        config = self.config
        if config.transport == "stdio":
            from . import _stdio

            return _stdio.connect([config.command, *config.args], config.env, self._cwd)
        from . import _http

        return _http.connect(config.url, config.headers, self.login)

    async def _serve(self, connection: Connection, protocol: str) -> None:
        async def lists() -> tuple[list[Json], list[Json]]:
            offered, prompts = greeting.get("capabilities") or (), []
            tools = await _list(connection, "tools") if "tools" in offered else []
            if "prompts" in offered:
                try:
                    prompts = await _list(connection, "prompts")
                except Refusal as refusal:
                    _warn("MCP server %r did not list its prompts. %s", self.name, self._masked(str(refusal)))
            return tools, prompts

        async def follow() -> None:
            while await connection.stale.wait():
                connection.stale.clear()
                try:
                    if (listed := await lists()) != (self.tools, self.prompts):
                        self.tools, self.prompts = listed
                        self._enter("connected")
                except ToolError as error:
                    connection.lose(str(error))

        connection.roots = self._roots if self._offers_roots else None
        with anyio.fail_after(_CONNECT_SECONDS):
            greeting = await connection.greet(protocol)
            self.tools, self.prompts = await lists()
        self._connection, self.greeting, self.error = connection, greeting, ""
        self._enter("connected")
        connection.spawn(follow)
        connection.spawn(connection.listen)
        await connection.lost.wait()
        raise connection.lose("")

    def _give_up(self, state: State) -> None:
        self.greeting, self.tools, self.prompts = {}, [], []
        self._enter(state)

    def _enter(self, state: State) -> None:
        self.state = state
        for watcher in list(self.watchers):
            watcher()
        if state != "connecting":
            self.settled.set()
        self._changed.set()
        self._changed = Flag()

    def _masked(self, text: str) -> str:
        values = (*self.config.env.values(), *self.config.headers.values(), self.login.token if self.login else "")
        for secret in " ".join(values).split():
            text = text.replace(secret, "***") if len(secret) >= 8 else text
        return text


async def _list(connection: Connection, kind: str) -> list[Json]:
    """Every page of the server's `tools` or `prompts`."""
    found: dict[str, Json] = {}
    cursors: list[object] = []
    for _ in range(_MAX_PAGES):
        try:
            page = await connection.request(f"{kind}/list", {"cursor": cursors[-1]} if cursors else {})
        except Refusal:
            if cursors[-1:] != [""]:  # an empty cursor is a cursor, but some servers mean the end by it
                raise
            page = {}
        for each in page.get(kind) or ():
            if isinstance(each, dict) and isinstance(each.get("name"), str):
                found[each["name"]] = each
        if (cursor := page.get("nextCursor")) is None or cursor in cursors:
            return list(found.values())
        cursors.append(cursor)
    raise Refusal(f"a list of {kind} of over {_MAX_PAGES} pages.")


def _explained(cause: BaseException) -> str:
    if isinstance(cause, OSError) and cause.filename:
        return f"{cause.filename} cannot be used: {cause.strerror}."
    if isinstance(cause, TimeoutError):
        return f"It did not finish starting within {_CONNECT_SECONDS} s."
    return str(cause) or f"{type(cause).__name__}."


def _folders_among(args: tuple[str, ...], cwd: str | None) -> list[Path]:
    values = (arg.partition("=")[2] if arg.startswith("-") else arg for arg in args)  # as in --dir=PATH
    paths = (os.path.join(cwd or "", os.path.expanduser(value)) for value in values if value)
    return [Path(os.path.abspath(path)) for path in paths if os.path.isdir(path)]


def _warn(message: str, *args: object) -> None:
    logging.getLogger("dsh").warning(message, *args)
