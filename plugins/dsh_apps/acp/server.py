"""`dsh --profile acp`: the Agent Client Protocol, with which editors drive an agent."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

import anyio

from dsh_agent.seam import AGENTS, Options
from dsh_conversation.seam import CONVERSATIONS, Conversation, Conversations
from dsh_core import MAIN, Context, optional, plugin
from dsh_llm.seam import Json
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS, Events, no_such_session
from dsh_wire.seam import RpcError

from ..serving import Connection, session_id
from ..stdio import Handler, Peer
from .mcp import Mounts, ToolsOf
from .params import Listing, Opening, Prompt
from .session import EditorSession

NOT_FOUND = -32002


class Server(Connection):
    def __init__(self, ctx: Context, peer: Peer, service: Conversations) -> None:
        super().__init__(ctx, peer, service)
        self._sessions: dict[str, EditorSession] = {}
        self._openings: dict[str, Opening] = {}
        self._mounts = Mounts(ctx)
        self._unshown: deque[str] = deque(maxlen=20)
        self._has_forms = False

    def methods(self) -> Mapping[str, Handler]:
        return {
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

    def conversations(self) -> Sequence[Conversation]:
        return [session.conversation for session in self._sessions.values()]

    def warn(self, text: str) -> None:
        """With no turn running, a warning waits for the next, in whichever session."""
        busy = [session for session in self._sessions.values() if session.conversation.busy]
        for session in busy:
            session.warn(text)
        if not busy:
            self._unshown.append(text)

    async def settle(self) -> None:
        await anyio.sleep(0)  # a prompt that came with the last bytes has begun after this

    def save(self) -> Json:
        sessions = [
            {"sessionId": id, "modeId": session.mode(), **self._openings[id].model_dump(mode="json", by_alias=True)}
            for id, session in self._sessions.items()
        ]
        return {"forms": self._has_forms, "sessions": sessions}

    async def restore(self, saved: Json) -> None:
        self._has_forms = saved["forms"]
        for params in saved["sessions"]:
            try:
                await self._load(params, replay=False)
                if params["modeId"] != self._session(params).mode():
                    await self._set_mode(params)
            except Exception as error:
                logging.getLogger("dsh").warning("Session %r must be loaded again. %s", params["sessionId"], error)

    async def _initialize(self, params: Json) -> Json:
        from importlib.metadata import version

        match params:
            case {"clientCapabilities": {"elicitation": {"form": dict()}}}:
                self._has_forms = True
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
                raise RpcError(NOT_FOUND, str(no_such_session(id)))
        return await self._open(id, opening, replay=replay)

    async def _open(self, id: str, opening: Opening, create: bool = False, replay: bool = False) -> Json:
        session = self._sessions.get(id)
        if not session or session.conversation.options.cwd != opening.cwd:
            options = Options(opening.cwd, tools=ToolsOf(self._ctx, self._mounts, id))
            session = EditorSession(self._ctx, self._peer, self._service, id, options, self._has_forms)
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
        async with session.conversation.use(create=create) as agent:
            await self._mounts.give(id, wanted)
            self._unshown += agent.session.warnings
            self._sessions[id], self._openings[id] = session, opening
            if replay:
                await session.replay(agent.session.info.title if agent.session.last(Events.TITLE) else "")
        self._peer.tasks.start_soon(session.offer_commands)  # after the response, from which the editor learns the id
        return {"modes": session.modes()}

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

    def _session(self, params: Json) -> EditorSession:
        if (id := session_id(params)) not in self._sessions:
            raise RpcError(NOT_FOUND, f"Session {id!r} is not open. Send session/new or session/load first.")
        return self._sessions[id]

    async def _prompt(self, params: Json) -> Json:
        session, blocks = self._session(params), Prompt.model_validate(params).blocks()
        while self._unshown:
            session.warn(self._unshown.popleft())
        return await session.prompt(blocks)

    async def _cancel(self, params: Json) -> None:
        self._session(params).conversation.cancel()

    async def _set_mode(self, params: Json) -> None:
        await self._session(params).set_mode(params.get("modeId"))

    async def _close(self, params: Json) -> None:
        session = self._sessions.pop(self._session(params).id)
        session.conversation.cancel()
        await session.conversation.aclose()
        await self._mounts.give(session.id, [])


@plugin(provides=[MAIN], uses=[AGENTS, SESSIONS, optional(CONVERSATIONS), optional(POLICY)])
async def acp(ctx: Context) -> None:
    """Serve one editor on standard input and output."""
    about = "Serve the Agent Client Protocol on standard input and output. An editor starts this."
    await Server.mount(ctx, "acp", about)
