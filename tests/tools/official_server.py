"""A server made with the official `mcp` package. Given a listening socket's descriptor, it serves HTTP."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.types import ToolAnnotations
from pydantic import Field

server = MCPServer("peer", instructions="Add before you grow.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def echo(text: str, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return text + region


@server.tool()
def version(ctx: Context) -> str:
    return ctx.request_context.protocol_version


@server.tool()
def picture() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
async def grow(ctx: Context, name: str) -> str:
    server.add_tool(add, name=name)
    await ctx.notify_tools_changed()
    if version(ctx) < "2026":
        await ctx.session.send_tool_list_changed()
    return "grown"


@server.tool()
async def hang(file: str) -> str:
    Path(file).write_text("begun")
    try:
        await anyio.sleep_forever()
    finally:
        Path(file).write_text("cancelled")


@server.resource("note://today")
def today() -> str:
    return "Sunny."


if len(sys.argv) > 1:
    import uvicorn

    listening = socket.socket(fileno=os.dup(int(sys.argv[1])))
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listening])
else:
    server.run()
