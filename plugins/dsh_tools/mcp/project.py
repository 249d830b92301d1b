"""Row `mcp-project`: the servers in a project's `.mcp.json`, for the sessions that work in that project."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dsh_agent.seam import BEFORE_STEP, PROMPT
from dsh_core import Context, Generation, plugin
from dsh_llm.seam import ToolSpec
from dsh_setup.seam import PROJECTS, project_root

from ..seam import OFFER, TOOLS, Caller, Invocation, Tool, ToolResult
from ._registry import PROJECT_SERVERS, SERVERS, START_TRUSTED

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from ._server import Server
    from ._settings import Config


class _Running:
    """The servers of every project that a session has worked in. It outlives reloads."""

    def __init__(self, tasks: TaskGroup) -> None:
        self.servers: dict[Path, dict[str, Server]] = {}
        """By the path of the `.mcp.json` that names them."""
        self.watchers: list[Callable[[], None]] = []
        self._tasks = tasks
        self._lives: dict[Server, anyio.CancelScope] = {}

    def in_folder(self, cwd: Path) -> Mapping[str, Server]:
        return self.servers.get(_file(cwd), {}) if self.servers else {}

    def update(self, file: Path, configs: Mapping[str, Config]) -> None:
        """Make *configs* the servers of *file*. Those that have not changed keep their connections."""
        from ._server import Server

        servers = self.servers.setdefault(file, {})
        for name in [name for name, server in servers.items() if configs.get(name) != server.config]:
            self._lives.pop(servers.pop(name)).cancel()
            self._changed()
        for name in configs:
            if name not in servers:
                server = servers[name] = Server(configs[name], str(file.parent / configs[name].cwd))
                server.watchers.append(self._changed)
                self._lives[server] = anyio.CancelScope()
                self._tasks.start_soon(self._supervise, server, self._lives[server])

    async def _supervise(self, server: Server, life: anyio.CancelScope) -> None:
        with life:
            await server.supervise()

    def _changed(self) -> None:
        for watcher in list(self.watchers):
            watcher()


@asynccontextmanager
async def _running() -> AsyncIterator[_Running]:
    async with anyio.create_task_group() as tasks:
        yield _Running(tasks)
        tasks.cancel_scope.cancel()


class _Offer:
    """The projects' tools. Two projects may each have one of a name, so each call goes to its own project's."""

    def __init__(self, ctx: Context, running: _Running) -> None:
        self._ctx = ctx
        self._running = running
        self._tools: dict[str, dict[Path, Tool]] = {}
        self._withdrawals: list[Callable[[], object]] = []

    def publish(self) -> None:
        if self._ctx.retired or not self._running.servers:
            return
        from ._tools import tools_of

        self._tools, labels, down = {}, [], []
        for file, servers in self._running.servers.items():
            for server in servers.values():
                labels.append(f"MCP server {server.name} of {file}: {server.status}")
                if server.is_down:
                    down.append(f"The MCP server {server.name!r} of {file} is down ({server.state}): {server.error}")
                for name, tool in tools_of(server, server.config).items():
                    self._tools.setdefault(name, {})[file] = tool
        with self._ctx.amend():
            while self._withdrawals:
                self._withdrawals.pop()()
            for name, by_file in self._tools.items():
                self._withdrawals.append(self._ctx.contribute(TOOLS, name, _by_project(by_file)))
        self._withdrawals += (self._ctx.effect(lambda: None, label) for label in labels)  # for the inspector
        self._withdrawals += map(self._ctx.degraded, down)

    def own_specs(
        self, gen: Generation, caller: Caller, specs: Sequence[ToolSpec], next: Callable[..., Sequence[ToolSpec]]
    ) -> Sequence[ToolSpec]:
        if shared := {name: by_file for name, by_file in self._tools.items() if len(by_file) > 1}:
            file = _file(caller.cwd)
            specs = [shared[s.name][file].spec if file in shared.get(s.name, ()) else s for s in specs]
        return next(gen, caller, specs)

    def instructions(self, gen: Generation, caller: Caller) -> str:
        if not (servers := self._running.in_folder(caller.cwd)):
            return ""
        from ._tools import instructions_of

        return "\n\n".join(filter(None, (instructions_of(server, server.config) for server in servers.values())))


def _by_project(by_file: Mapping[Path, Tool]) -> Tool:
    async def run(call: Invocation) -> ToolResult:
        return await by_file[_file(call.caller.cwd)].run(call)

    warier = min(by_file.values(), key=lambda tool: tool.parallel)
    return replace(warier, run=run, offered=lambda gen, caller: _file(caller.cwd) in by_file)


def _file(cwd: Path) -> Path:
    """The working folder's own file, or else the project root's."""
    return (cwd if os.access(f"{cwd}/.mcp.json", os.F_OK) else project_root(cwd)) / ".mcp.json"


@plugin(uses=[PROJECTS])
async def project(ctx: Context) -> None:
    """Starts the MCP servers that a session's project names, once the user trusts them."""
    running = await ctx.keep("mcp-project-servers", _running)
    offer = _Offer(ctx, running)

    async def start(gen: Generation, cwd: Path, caller: Caller | None) -> None:
        projects, file = gen[PROJECTS], _file(cwd)
        written = projects.read(file)
        if not written and file not in running.servers:
            return
        from ._mcp_json import parse

        configs, programs = parse(file, written, gen.contributions(SERVERS), projects.warn)
        running.update(file, configs if configs and await projects.trusted(file, programs, written, caller) else {})
        servers = list(running.servers[file].values())
        for server in servers:
            server.want(cwd)
        for server in servers:
            await server.start()

    ctx.contribute(PROJECT_SERVERS, ctx.id, running.in_folder)
    ctx.contribute(PROMPT, ctx.id, offer.instructions)
    ctx.on(START_TRUSTED, lambda gen, cwd: start(gen, cwd, None))
    ctx.on(BEFORE_STEP, lambda gen, caller: start(gen, caller.cwd, caller))
    ctx.on(OFFER, offer.own_specs, prepend=True)
    offer.publish()
    running.watchers.append(offer.publish)
    ctx.effect(lambda: running.watchers.remove(offer.publish), "following the project's MCP servers")
