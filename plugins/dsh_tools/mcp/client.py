"""One row for each MCP server: its tools become the model's."""

import hashlib
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Literal, Self

import anyio
from pydantic import Field, model_validator

from dsh_agent.seam import BEFORE_STEP, PROMPT
from dsh_core import Context, Flag, Generation, Point, plugin
from dsh_llm.seam import Json, ToolSpec

from .._config import Settings
from ..seam import TOOLS, Caller, Invocation, Tool, ToolResult
from ._content import to_result
from ._rpc import Connection
from ._server import Reconnect, Server
from .resources import RESOURCES

_SERVERS = Point[Server]("mcp/servers")
_ROW_OPTIONS = {"tool_call_timeout_ms", "startup_timeout_ms", "fail_on_startup_error", "max_instruction_bytes"}
"""Changing one of these keeps the connection."""


class Config(Settings):
    server_name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")
    transport: Literal["stdio", "streamable-http"] = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = ""
    url: str = Field("", pattern=r"^https?://")
    headers: dict[str, str] = Field(default_factory=dict)
    protocol: Literal["auto", "modern", "legacy"] = "auto"
    tool_call_timeout_ms: float = Field(60_000, gt=0)
    startup_timeout_ms: float = Field(20_000, gt=0)
    fail_on_startup_error: bool = False
    max_instruction_bytes: int = Field(32_768, ge=0)
    reconnect: Reconnect = Field(default_factory=lambda: Reconnect.model_validate({}))

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if self.transport == "stdio" and (not self.command or self.url or self.headers):
            raise ValueError("transport stdio takes a command. For a url, set transport: streamable-http")
        if self.transport != "stdio" and (not self.url or self.command or self.args or self.env or self.cwd):
            raise ValueError("transport streamable-http takes a url and headers, and no command, args, env or cwd")
        return self


@plugin(config=Config)
async def client(ctx: Context, config: Config) -> None:
    """Offers an MCP server's tools as `mcp__SERVER__TOOL`. The server starts at the first model request."""
    name, cwd = config.server_name, str(ctx.path(config.cwd, "cwd")) if config.cwd else None
    secrets = [word for value in (*config.env.values(), *config.headers.values()) for word in value.split()]
    server = await ctx.keep(
        ("mcp-server", config.model_dump_json(exclude=_ROW_OPTIONS), cwd),
        lambda: Server(name, partial(_connect, config, cwd), config.protocol, config.reconnect, secrets).running(),
    )
    in_use = await ctx.keep(("mcp-in-use", name), Flag)
    withdrawals: list[Callable[[], None]] = []

    async def start() -> None:
        server.wanted.set()
        with anyio.move_on_after(config.startup_timeout_ms / 1000) as waiting:
            await server.settled.wait()
        if waiting.cancelled_caught and not server.settled:
            server.settled.set()
            logging.getLogger("dsh").warning("MCP server %r is slow to start. Its tools will appear when it has.", name)

    async def before_step(gen: Generation, caller: Caller) -> None:
        in_use.set()
        for each in gen.contributions(_SERVERS).values():  # so that they start side by side
            each.wanted.set()
        if not server.settled:
            await start()

    def publish() -> None:
        with ctx.amend():
            while withdrawals:
                withdrawals.pop()()
            withdrawals.extend(_offer(ctx, config, server))

    # A server that replaces one in use starts before the change commits, so that its tools are never missing.
    if config.fail_on_startup_error or in_use:
        await start()
    if config.fail_on_startup_error and not server.greeting:
        raise RuntimeError(f"The MCP server {name!r} did not start: {server.error or 'it is not answering.'}")
    ctx.contribute(_SERVERS, name, server)
    ctx.on(BEFORE_STEP, before_step)
    publish()
    server.watchers.append(publish)
    ctx.effect(lambda: server.watchers.remove(publish))


def _connect(config: Config, cwd: str | None) -> AbstractAsyncContextManager[Connection]:
    if config.transport == "stdio":
        from . import _stdio

        return _stdio.connect([config.command, *config.args], config.env, cwd)
    from . import _http

    return _http.connect(config.url, config.headers)


def _offer(ctx: Context, config: Config, server: Server) -> Iterator[Callable[[], None]]:
    tools = (_tool(server, listed, config.tool_call_timeout_ms) for listed in server.tools)
    for name, tool in {tool.spec.name: tool for tool in tools}.items():
        yield ctx.contribute(TOOLS, name, tool)
    if "resources" in server.greeting.get("capabilities", ()):
        yield ctx.contribute(RESOURCES, server.name, partial(server.request, ms=config.tool_call_timeout_ms))
    notes = str(server.greeting.get("instructions") or "").encode()[: config.max_instruction_bytes]
    if notes:
        section = f"The MCP server {server.name} says of its tools:\n{notes.decode(errors='ignore')}"
        yield ctx.contribute(PROMPT, f"mcp-{server.name}", lambda gen, caller: section)


def _tool(server: Server, listed: Json, ms: float) -> Tool:
    schema = {"type": "object", "properties": {}, **(listed.get("inputSchema") or {})}
    safe = (listed.get("annotations") or {}).get("readOnlyHint") is True

    async def run(call: Invocation) -> ToolResult:
        params = {"name": listed["name"], "arguments": call.arguments}
        return to_result(await server.request("tools/call", params, ms, dict(_mirrored(schema, call.arguments))))

    spec = ToolSpec(_name(server.name, listed["name"]), str(listed.get("description") or ""), schema)
    return Tool(spec, run, "read" if safe else "other", parallel=safe)


def _name(server: str, tool: str) -> str:
    """A name that every provider takes. A hash keeps it apart from others that clean up alike."""
    plain = f"mcp__{server}__{tool}"
    clean = re.sub(r"[^A-Za-z0-9_-]", "_", plain)
    if clean == plain and len(plain) <= 64:
        return plain
    return clean[:51] + "_" + hashlib.sha256(f"{server}\0{tool}".encode()).hexdigest()[:12]


def _mirrored(schema: object, value: object) -> Iterator[tuple[str, object]]:
    """The arguments that the schema marks to be repeated as HTTP headers."""
    if isinstance(schema, dict) and isinstance(value, dict):
        for key, inner in schema.get("properties", {}).items():
            yield from _mirrored(inner, value.get(key))
    elif isinstance(schema, dict) and "x-mcp-header" in schema:
        yield schema["x-mcp-header"], value
