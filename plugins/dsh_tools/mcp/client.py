"""Row `mcp-client`, one for each MCP server: its tools become the model's."""

from collections.abc import Callable

from dsh_agent.seam import BEFORE_STEP, PROMPT
from dsh_core import Context, Flag, Generation, plugin

from ..seam import TOOLS, Caller
from ._registry import SERVERS
from ._server import Server
from ._settings import Config
from ._tools import instructions_of, tools_of

_ROW_OPTIONS = {
    "tool_call_timeout_ms",
    "max_tool_call_ms",
    "startup_timeout_ms",
    "fail_on_startup_error",
    "max_instruction_bytes",
}
"""Changing one of these keeps the connection."""


@plugin(config=Config)
async def client(ctx: Context, config: Config) -> None:
    """Offers an MCP server's tools as `mcp__SERVER__TOOL`. The server starts at the first model request."""
    name, cwd = config.server_name, str(ctx.path(config.cwd, "cwd")) if config.cwd else None
    key = "mcp-server", config.model_dump_json(exclude=_ROW_OPTIONS), cwd
    server = await ctx.keep(key, lambda: Server(config, cwd).running())
    in_use = await ctx.keep(("mcp-in-use", name), Flag)
    withdrawals: list[Callable[[], object]] = []

    async def before_step(gen: Generation, caller: Caller) -> None:
        in_use.set()
        for each in gen.contributions(SERVERS).values():  # so that they start side by side
            each.want(caller.cwd)
        await server.start(config)

    def publish() -> None:
        if ctx.retired:
            return
        with ctx.amend():
            while withdrawals:
                withdrawals.pop()()
            withdrawals.extend(ctx.contribute(TOOLS, *named) for named in tools_of(server, config).items())
            if section := instructions_of(server, config):
                withdrawals.append(ctx.contribute(PROMPT, f"mcp-{name}", lambda gen, caller: section))
        withdrawals.append(ctx.effect(lambda: None, f"MCP server {server.status}"))  # the inspector shows the label
        if server.is_down:
            reason = f"The MCP server {name!r} is down ({server.state}): {server.error}"
            withdrawals.append(ctx.degraded(reason, "url" if config.url else "command"))

    # A server that replaces one in use starts before the change commits, so that its tools are never missing.
    if config.fail_on_startup_error or in_use:
        await server.start(config)
    if config.fail_on_startup_error and not server.greeting:
        raise RuntimeError(f"The MCP server {name!r} did not start: {server.error or 'it is not answering.'}")
    ctx.contribute(SERVERS, name, server)
    ctx.on(BEFORE_STEP, before_step)
    publish()
    server.watchers.append(publish)
    ctx.effect(lambda: server.watchers.remove(publish), "following the MCP server's tools")
