"""Where the MCP rows find each other's servers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dsh_core import Event, Generation, Point

if TYPE_CHECKING:
    from ._server import Server

SERVERS: Point[Server] = Point("mcp/servers")
"""Those that rows name, by name."""
PROJECT_SERVERS: Point[Callable[[Path], Mapping[str, Server]]] = Point("mcp/project-servers")
"""Gives those that are running for a working folder's project."""
START_TRUSTED = Event[Generation, Path]("mcp/start-trusted")
"""Serial, outside any turn: start those of a working folder's project, if the user has trusted them already."""


def servers_in(gen: Generation, cwd: Path) -> dict[str, Server]:
    servers = dict(gen.contributions(SERVERS))
    for find in gen.contributions(PROJECT_SERVERS).values():
        servers = {**find(cwd), **servers}
    return servers
