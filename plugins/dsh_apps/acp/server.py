"""`dsh --profile acp`: the Agent Client Protocol, with which editors drive an agent."""

from __future__ import annotations

from collections import deque
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

import anyio

from dsh_agent.seam import AGENTS, Turn
from dsh_core import MAIN, Context, optional, plugin
from dsh_llm.seam import Json
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS
from dsh_skills.seam import SKILLS

from ..jsonrpc import Handler, Peer, RpcError
from ..serving import Connection, session_id
from .mcp import Mounts, ToolsOf
from .params import Listing, Opening, Prompt
from .session import Thread
from .updates import notice

NOT_FOUND = -32002


class Server(Connection):
    def __init__(self, ctx: Context, peer: Peer) -> None:
        super().__init__(ctx, peer)
        self._threads: dict[str, Thread] = {}
        self._mounts = Mounts(ctx)
        self._unshown: deque[str] = deque(maxlen=20)

    async def run(self) -> None:
        methods: dict[str, Handler] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/load": partial(self._load, replay=True),
            "session/resume": partial(self._load, replay=False),
            "session/list": self._list,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
            "session/set_mode": self._set_mode,
            "session/close": self._close,
        }
        try:
            await self._peer.serve(methods)
            await anyio.sleep(0)  # a prompt that came with the last bytes has begun after this
        finally:
            for thread in self._threads.values():
                thread.cancel()

    def serves(self, session_id: str) -> bool:
        return session_id in self._threads

    def follow(self, turn: Turn) -> None:
        self._threads[turn.lineage[-1].agent.id].follow(turn.agent)

    def warn(self, text: str) -> None:
        """Editors show updates only in a turn, so a warning between turns waits for the next."""
        busy = [thread for thread in self._threads.values() if thread.prompts]
        for thread in busy:
            thread.tell([notice(text)])
        if not busy:
            self._unshown.append(text)

    async def _initialize(self, params: Json) -> Json:
        from importlib.metadata import version

        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "dsh", "version": version("dsh-py")},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True, "audio": False},
                "mcpCapabilities": {"http": True, "sse": False},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
            },
        }

    async def _new(self, params: Json) -> Json:
        id = f"session-{uuid4()}"
        return {"sessionId": id, **await self._open(id, Opening.model_validate(params), create=True)}

    async def _load(self, params: Json, replay: bool) -> Json:
        id, opening = session_id(params), Opening.model_validate(params)
        with self._ctx.lease() as gen:
            if not await gen[SESSIONS].find(id, opening.cwd):
                raise RpcError(NOT_FOUND, f"There is no session {id!r}. `dsh sessions list --all` shows the ids.")
        return await self._open(id, opening, replay=replay)

    async def _open(self, id: str, opening: Opening, create: bool = False, replay: bool = False) -> Json:
        thread = self._threads.get(id)
        if not thread or thread.options.cwd != opening.cwd:
            thread = Thread(self._ctx, self._peer, id, opening.cwd, ToolsOf(self._ctx, self._mounts, id))
        wanted = []
        for server in opening.mcp_servers or ():
            if config := server.config(opening.cwd):
                wanted.append((server.name, config))
            else:
                self._unshown.append(
                    f"The MCP server {server.name!r} was left out: dsh has no {server.type} transport."
                )
        if create:  # a refusal is to leave no session behind
            await self._mounts.give(id, wanted)
        async with thread.agent(create) as agent:
            await self._mounts.give(id, wanted)
            self._unshown += agent.session.warnings
            self._threads[id] = thread
            if replay:
                await thread.replay(agent)
        self._peer.tasks.start_soon(thread.offer_commands)  # after the response, from which the editor learns the id
        return {"modes": thread.modes()}

    async def _list(self, params: Json) -> Json:
        with self._ctx.lease() as gen:
            stored = await gen[SESSIONS].list(Listing.model_validate(params).cwd)
        return {
            "sessions": [
                {
                    "sessionId": info.id,
                    "cwd": str(info.cwd),
                    "title": info.title or None,
                    "updatedAt": datetime.fromtimestamp(info.updated / 1000, UTC).isoformat(),
                }
                for info in stored
                if not info.parent
            ]
        }

    def _thread(self, params: Json) -> Thread:
        if (id := session_id(params)) not in self._threads:
            raise RpcError(NOT_FOUND, f"Session {id!r} is not open. Send session/new or session/load first.")
        return self._threads[id]

    async def _prompt(self, params: Json) -> Json:
        thread, blocks = self._thread(params), Prompt.model_validate(params).blocks()
        thread.tell(map(notice, self._unshown))
        self._unshown.clear()
        return await thread.prompt(blocks)

    async def _cancel(self, params: Json) -> None:
        self._thread(params).cancel()

    async def _set_mode(self, params: Json) -> None:
        await self._thread(params).set_mode(params.get("modeId"))

    async def _close(self, params: Json) -> None:
        thread = self._threads.pop(self._thread(params).id)
        thread.cancel()
        with self._ctx.lease() as gen:
            await gen[AGENTS].release(thread.id)
        await self._mounts.give(thread.id, [])


@plugin(provides=[MAIN], uses=[AGENTS, SESSIONS, optional(POLICY), optional(SKILLS)])
async def acp(ctx: Context) -> None:
    """Serve one editor on standard input and output."""
    about = "Serve the Agent Client Protocol on standard input and output. An editor starts this."
    await Server.mount(ctx, "acp", about)
