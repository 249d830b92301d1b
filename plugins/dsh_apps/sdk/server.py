"""`dsh --profile sdk`: DSH's JSON-RPC protocol, and the additions that a client can opt into."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from dsh_agent.seam import AGENTS, Options
from dsh_conversation.seam import CONVERSATIONS, Conversation, Conversations
from dsh_core import MAIN, Context, optional, plugin
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, Json, LlmError
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS, Events, SessionInfo, no_such_session
from dsh_wire.seam import RpcError

from ..launch import role_fault
from ..serving import Connection, session_id
from ..stdio import Handler, Peer
from .client import Client, item_json
from .params import Fork, Initialize, Prompt, Settings
from .session import MOVED, ClientSession


class Server(Connection):
    def __init__(self, ctx: Context, peer: Peer, service: Conversations) -> None:
        super().__init__(ctx, peer, service)
        self._client: Client | None = None
        self._initialized_with: Json = {}
        self._defaults = Options()
        self._sessions: dict[str, ClientSession] = {}
        # Requests about one session take effect in the order in which they came, and all after `initialize`.
        self._starting = asyncio.Lock()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def methods(self) -> Mapping[str, Handler]:
        return {
            "initialize": self._initialize,
            "model/default": self._default_model,
            "session/open": self._open,
            "session/resume": self._resume,
            "session/fork": self._fork,
            "session/close": self._close,
            "session/prompt": self._prompt,
            "session/steer": partial(self._prompt, steer=True),
            "session/cancel": self._cancel,
            "session/wait": self._wait,
            "session/commands": self._commands,
            "session/transcript": self._transcript,
            "session/working-directory/get": self._get_cwd,
            "session/working-directory/set": self._set_cwd,
            "shutdown": self._shutdown,
        }

    def conversations(self) -> Sequence[Conversation]:
        return [session.conversation for session in self._sessions.values()]

    def warn(self, text: str) -> None:
        if self._client and "warnings" in self._client.wants:
            self._peer.notify("warning", {"message": text})

    async def settle(self) -> None:
        async with self._starting:
            pass
        for lock in list(self._locks.values()):
            async with lock:
                pass

    def save(self) -> Json:
        sessions = [{**session.settings, "at": str(session.cwd)} for session in self._sessions.values()]
        return {"initialize": self._initialized_with if self._client else None, "sessions": sessions}

    async def restore(self, saved: Json) -> None:
        if saved["initialize"] is not None:
            await self._initialize(saved["initialize"])
        for params in saved["sessions"]:
            try:
                await self._open(params)
                self._sessions[params["sessionId"]].move(Path(params["at"]))
            except Exception as error:
                logging.getLogger("dsh").warning("Session %r must be opened again. %s", params["sessionId"], error)

    async def _initialize(self, params: Json) -> Json:
        given = Initialize.model_validate(params)
        async with self._starting:
            if self._client:
                raise RpcError(RpcError.INVALID_REQUEST, "This connection is initialized already.")
            defaults = given.over(Options())
            if given.pool:
                async with self._ctx.tree.edit() as edit:
                    edit.update("agent-pool", config=given.pool)
            self._client = client = Client(self._peer, given.capabilities)
            self._defaults = replace(defaults, answerer=client if "approvals" in client.wants else None)
            self._initialized_with = params
        return {
            "serverInfo": {"name": "deepseek-harness-sdk-runtime", "version": "0.0.1"},
            "extensions": {"name": "dsh-py", "version": 1},
        }

    async def _default_model(self, params: Json) -> Json:
        with self._ctx.lease() as gen:
            try:
                choice = await gen[DEFAULT_MODEL].choose(gen, self._defaults.model)
                info = gen.contributions(ROUTES)[choice.provider].model(choice.model)
            except LlmError as error:
                raise RpcError(RpcError.FAILED, f"{error.code}: {error}") from None
        limits = {"contextWindow": info.context_window, "maxTokens": choice.max_tokens or info.max_tokens}
        return {
            "provider": choice.provider,
            "model": choice.model,
            **limits,
            "vision": info.vision,
            "reasoning": info.reasoning,
        }

    @asynccontextmanager
    async def _in_order(self, params: Json) -> AsyncIterator[str]:
        id = session_id(params)
        async with self._starting:
            if not self._client:
                raise RpcError(RpcError.INVALID_REQUEST, "Send initialize first.")
        async with self._locks.setdefault(id, asyncio.Lock()):
            yield id

    def _known(self, id: str) -> ClientSession:
        if id not in self._sessions:
            raise RpcError(RpcError.FAILED, f"Session {id!r} is not open. Send session/open or session/resume first.")
        return self._sessions[id]

    async def _stored(self, id: str) -> SessionInfo | None:
        with self._ctx.lease() as gen:
            return await gen[SESSIONS].find(id, self._defaults.cwd)

    async def _adopt(self, id: str, stored: SessionInfo | None, settings: Settings) -> Json:
        """Open a session for this connection; or, if it is open, change its settings."""
        assert self._client
        fresh = id not in self._sessions
        if fault := role_fault(self._ctx, settings.role or (self._defaults.role if fresh else None)):
            raise RpcError(RpcError.INVALID_PARAMS, fault)
        if not (session := self._sessions.get(id)):
            origin = stored.cwd if stored and stored.cwd.is_dir() else None
            conversation = self._service.open(settings.over(self._defaults), session_id=id, origin=origin)
            session = ClientSession(self._ctx, self._client, id, conversation)
        async with session.conversation.use() as agent:
            self._sessions[id] = session
            session.configure(settings)
            if fresh and not settings.cwd and (moved := MOVED.last(agent.session)):
                session.move(Path(moved["cwd"]))
            last = Events.TURN_START.last(agent.session)
            if fresh and session.conversation.unfinished:
                session.go_on()
            return {
                "sessionId": id,
                "cwd": str(session.cwd),
                "created": stored is None,
                "turns": last["turn"] if last else 0,
                "warnings": agent.session.warnings if fresh else [],
            }

    async def _session(self, id: str) -> ClientSession:
        """An open session, or a new one. As in DSH, a stored one is not picked up unasked."""
        if id not in self._sessions:
            if await self._stored(id):
                raise RpcError(
                    RpcError.FAILED, f"Session {id!r} already exists. Send session/resume first, or use a new id."
                )
            await self._adopt(id, None, Settings())
        return self._sessions[id]

    async def _open(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            return await self._adopt(id, await self._stored(id), Settings.model_validate(params))

    async def _resume(self, params: Json) -> None:
        async with self._in_order(params) as id:
            if id in self._sessions:
                raise RpcError(RpcError.FAILED, f"Session {id!r} is open already.")
            if not (stored := await self._stored(id)):
                raise RpcError(RpcError.FAILED, str(no_such_session(id)))
            for warning in (await self._adopt(id, stored, Settings()))["warnings"]:
                logging.getLogger("dsh").warning("%s", warning)

    async def _fork(self, params: Json) -> None:
        async with self._in_order(params) as id:
            fork = Fork.model_validate(params)
            with self._ctx.lease() as gen:
                await gen[SESSIONS].fork(fork.source, id, self._defaults.cwd, fork.turn)

    async def _close(self, params: Json) -> None:
        async with self._in_order(params) as id:
            await self._known(id).conversation.aclose()
            del self._sessions[id]

    async def _prompt(self, params: Json, steer: bool = False) -> Json:
        async with self._in_order(params) as id:
            message = Prompt.model_validate(params).message
            await (await self._session(id)).prompt(message, steer)
            return {"messageId": message.id}

    async def _cancel(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            if not (session := self._sessions.get(id)) or not session.conversation.cancel():
                return {"cancelled": False}
            await session.conversation.idle()
            return {"cancelled": True}

    async def _wait(self, params: Json) -> None:
        async with self._in_order(params) as id:
            conversation = self._known(id).conversation
        await conversation.idle()

    async def _commands(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            commands = await self._known(id).conversation.commands()
        return {"commands": [{"name": name, "summary": c.summary, "usage": c.usage} for name, c in commands.items()]}

    async def _transcript(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            return {"items": [item_json(item) for item in self._known(id).conversation.transcript()]}

    async def _get_cwd(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            session = await self._session(id)
            return {"cwd": str(session.cwd if session.cwd.is_dir() else session.workspace)}

    async def _set_cwd(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            session = await self._session(id)
            if not isinstance(path := params.get("path"), str) or not os.path.isdir(cwd := session.cwd / path):
                raise RpcError(RpcError.INVALID_PARAMS, f"The path {path!r} is not a folder, seen from {session.cwd}.")
            async with session.conversation.use() as agent:
                session.move(cwd.resolve())
                MOVED.append(agent.session, {"cwd": str(session.cwd)})
            return {"cwd": str(session.cwd)}

    async def _shutdown(self, params: Json) -> None:
        self._peer.close()


@plugin(provides=[MAIN], uses=[AGENTS, SESSIONS, DEFAULT_MODEL, optional(CONVERSATIONS), optional(POLICY)])
async def sdk(ctx: Context) -> None:
    """Serve one client on standard input and output."""
    await Server.mount(ctx, "sdk", "Serve JSON-RPC on standard input and output, one message a line.")
