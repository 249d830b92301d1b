"""The tools that read MCP servers' resources. They are offered only while some server has any."""

from dsh_core import Context, Generation, plugin
from dsh_llm.seam import Json

from ..seam import Caller, Invocation, ToolError, ToolResult, add_tool
from ._registry import servers_in


@plugin
def resources(ctx: Context) -> None:
    """The `list_mcp_resources`, `list_mcp_resource_templates` and `read_mcp_resource` tools."""
    for function in (list_mcp_resources, list_mcp_resource_templates, read_mcp_resource):
        add_tool(ctx, function, kind="read", parallel=True, subject="server", offered=_with_resources)


def _with_resources(gen: Generation, caller: Caller) -> list[str]:
    return [name for name, server in servers_in(gen, caller.cwd).items() if server.offers("resources")]


async def list_mcp_resources(call: Invocation, server: str, cursor: str = "") -> Json:
    """List an MCP server's resources."""
    return await _ask(call, server, "resources/list", {"cursor": cursor} if cursor else {})


async def list_mcp_resource_templates(call: Invocation, server: str, cursor: str = "") -> Json:
    """List an MCP server's URI templates."""
    return await _ask(call, server, "resources/templates/list", {"cursor": cursor} if cursor else {})


async def read_mcp_resource(call: Invocation, server: str, uri: str) -> ToolResult:
    """Read an MCP server's resource."""
    from ._content import to_result

    return to_result(await _ask(call, server, "resources/read", {"uri": uri}))


async def _ask(call: Invocation, server: str, method: str, params: Json) -> Json:
    servers = _with_resources(call.gen, call.caller)
    if server not in servers:
        raise ToolError(f"No server called {server!r} has resources. These do: {', '.join(servers)}.")
    found = servers_in(call.gen, call.caller.cwd)[server]
    answer = await found.request(method, params, found.exchange(call.caller.session.info.id, call.caller.answerer))
    return {key: answer[key] for key in ("resources", "resourceTemplates", "contents", "nextCursor") if key in answer}
