"""The MCP servers that an editor names, as rows of the tree."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count

import anyio

from dsh_core import CompositionError, Context
from dsh_llm.seam import Json
from dsh_tools.seam import TOOLS
from dsh_wire.seam import RpcError

Wanted = tuple[str, Json]
"""The editor's name for a server, and its row's config."""


class Mounts:
    """Sessions that name the same server share one row, which goes with the last of them."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._servers: dict[str, Wanted] = {}
        self._used: dict[str, set[str]] = {}
        self._lock = anyio.Lock()

    async def give(self, session: str, wanted: Sequence[Wanted]) -> None:
        """Make *wanted* the servers of *session*. If one is refused, nothing changes."""
        async with self._lock:
            others = {name for id, names in self._used.items() if id != session for name in names}
            servers = {name: each for name, each in self._servers.items() if name in others or each in wanted}
            for each in wanted:
                if each not in servers.values():
                    servers[self._free_name(each[0], servers)] = each
            if servers != self._servers:
                await self._mount(servers)
            self._servers = servers
            self._used[session] = {name for name, each in servers.items() if each in wanted}

    async def _mount(self, servers: dict[str, Wanted]) -> None:
        try:
            async with self._ctx.tree.edit() as edit:
                for name in self._servers.keys() - servers.keys():
                    edit.remove(f"editor-mcp-{name}")
                for name, each in servers.items():
                    config = {"serverName": name, **each[1]}
                    if name not in self._servers:
                        edit.add(f"editor-mcp-{name}", "mcp-client", config=config)
                    elif each != self._servers[name]:
                        edit.update(f"editor-mcp-{name}", config=config)
        except CompositionError as error:
            raise RpcError(RpcError.INVALID_PARAMS, f"The editor's MCP servers cannot be used. {error}") from None

    def _free_name(self, wish: str, taken: Collection[str]) -> str:
        rows = (row for row in self._ctx.tree.rows() if not row.id.startswith("editor-mcp-"))
        own = [row.config.get("serverName") for row in rows if isinstance(row.config, dict)]
        stem = "_".join(re.findall(r"[A-Za-z0-9-]+", wish))[:28].rstrip("_") or "server"
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        return next(name for name in names if name not in taken and name not in own)

    def allows(self, session: str, tool: str) -> bool:
        foreign = self._servers.keys() - self._used.get(session, set())
        return not any(tool.startswith(f"mcp__{name}__") for name in foreign)


class ToolsOf(Collection[str]):
    """Every tool but those of other sessions' servers. It is a view, since a server's tools come and go."""

    def __init__(self, ctx: Context, mounts: Mounts, session: str) -> None:
        self._ctx, self._mounts, self._session = ctx, mounts, session

    def __contains__(self, tool: object) -> bool:
        return self._mounts.allows(self._session, str(tool))

    def __iter__(self) -> Iterator[str]:
        with self._ctx.lease() as gen:
            return iter([name for name in gen.contributions(TOOLS) if name in self])

    def __len__(self) -> int:
        return sum(1 for _ in self)
