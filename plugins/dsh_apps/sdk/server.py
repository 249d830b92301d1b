"""`dsh --profile sdk`: DSH's JSON-RPC protocol, and the additions that a client can opt into."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import AGENTS, Agent, Options, Turn
from dsh_core import MAIN, Context, optional, plugin
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, Json, LlmError
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS, SessionInfo

from ..jsonrpc import FAILED, INVALID_PARAMS, INVALID_REQUEST, Handler, Peer, RpcError
from ..serving import Connection, session_id
from .client import Client
from .params import Initialize, Prompt, Settings
from .session import Conversation


class Server(Connection):
    _tasks: TaskGroup

    def __init__(self, ctx: Context, peer: Peer) -> None:
        super().__init__(ctx, peer)
        self._client: Client | None = None
        self._defaults = Options()
        self._conversations: dict[str, Conversation] = {}
        # Requests about one session take effect in the order in which they came, and all after `initialize`.
        self._starting = asyncio.Lock()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        methods: dict[str, Handler] = {
            "initialize": self._initialize,
            "model/default": self._default_model,
            "session/open": self._open,
            "session/resume": self._resume,
            "session/prompt": self._prompt,
            "session/steer": partial(self._prompt, steer=True),
            "session/cancel": self._cancel,
            "session/wait": self._wait,
            "session/working-directory/get": self._get_cwd,
            "session/working-directory/set": self._set_cwd,
            "shutdown": self._shutdown,
        }
        async with anyio.create_task_group() as self._tasks:
            await self._peer.serve(methods)
            async with self._starting:
                pass
            for lock in list(self._locks.values()):  # what was asked before the end is still answered
                async with lock:
                    pass
            self._tasks.cancel_scope.cancel()

    def serves(self, session_id: str) -> bool:
        return session_id in self._conversations

    def follow(self, turn: Turn) -> None:
        assert self._client and turn.parent
        self._client.follow(turn, turn.parent.agent.id)

    def warn(self, text: str) -> None:
        if self._client and "warnings" in self._client.wants:
            self._peer.notify("warning", {"message": text})

    async def _initialize(self, params: Json) -> Json:
        given = Initialize.model_validate(params)
        async with self._starting:
            if self._client:
                raise RpcError(INVALID_REQUEST, "This connection is initialized already.")
            defaults = given.over(Options())
            if given.pool:
                async with self._ctx.tree.edit() as edit:
                    edit.update("agent-pool", config=given.pool)
            self._client = client = Client(self._peer, given.capabilities)
            self._defaults = replace(defaults, answerer=client if "approvals" in client.wants else None)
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
                raise RpcError(FAILED, f"{error.code}: {error}") from None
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
                raise RpcError(INVALID_REQUEST, "Send initialize first.")
        async with self._locks.setdefault(id, asyncio.Lock()):
            yield id

    def _known(self, id: str) -> Conversation:
        if id not in self._conversations:
            raise RpcError(FAILED, f"Session {id!r} is not open. Send session/open or session/resume first.")
        return self._conversations[id]

    async def _stored(self, id: str) -> SessionInfo | None:
        with self._ctx.lease() as gen:
            return await gen[SESSIONS].find(id, self._defaults.cwd)

    async def _adopt(self, id: str, stored: SessionInfo | None, settings: Settings) -> Json:
        """Open a session for this connection; or, if it is open, change its settings."""
        assert self._client
        if conversation := self._conversations.get(id):
            conversation.options = settings.over(conversation.options)
        else:
            options = settings.over(self._defaults)
            home = stored.cwd if stored and stored.cwd.is_dir() else options.cwd
            conversation = Conversation(self._ctx, self._client, id, home, options)
        conversation.cwd = settings.cwd or conversation.cwd
        async with conversation.agent() as agent:
            session, fresh = agent.session, id not in self._conversations
            if fresh and not settings.cwd and (moved := session.last("working-directory/change")):
                conversation.cwd = Path(moved.data["cwd"])
            self._conversations[id] = conversation
            last = session.last("turn/start")
            return {
                "sessionId": id,
                "cwd": str(conversation.cwd),
                "created": stored is None,
                "turns": last.data["turn"] if last else 0,
                "warnings": session.warnings if fresh else [],
            }

    async def _conversation(self, id: str) -> Conversation:
        """An open session, or a new one. As in DSH, a stored one is not picked up unasked."""
        if id not in self._conversations:
            if await self._stored(id):
                raise RpcError(FAILED, f"Session {id!r} already exists. Send session/resume first, or use a new id.")
            await self._adopt(id, None, Settings())
        return self._conversations[id]

    async def _open(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            return await self._adopt(id, await self._stored(id), Settings.model_validate(params))

    async def _resume(self, params: Json) -> None:
        async with self._in_order(params) as id:
            if id in self._conversations:
                raise RpcError(FAILED, f"Session {id!r} is open already.")
            if not (stored := await self._stored(id)):
                raise RpcError(FAILED, f"There is no session {id!r}. `dsh sessions list --all` shows the ids.")
            for warning in (await self._adopt(id, stored, Settings()))["warnings"]:
                logging.getLogger("dsh").warning("%s", warning)

    async def _prompt(self, params: Json, steer: bool = False) -> Json:
        async with self._in_order(params) as id:
            message = Prompt.model_validate(params).message
            conversation = await self._conversation(id)
            if not (agent := conversation.running):
                await self._tasks.start(conversation.work, message)
            elif steer and _in_a_turn(agent):
                conversation.acknowledge(agent, message, "next-step")
                agent.steer(message)
            else:
                conversation.enqueue(agent, message)
            return {"messageId": message.id}

    async def _cancel(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            if not (conversation := self._conversations.get(id)) or not conversation.running:
                return {"cancelled": False}
            conversation.cancel()
            await conversation.idle.wait()
            return {"cancelled": True}

    async def _wait(self, params: Json) -> None:
        async with self._in_order(params) as id:
            idle = self._known(id).idle
        await idle.wait()

    async def _get_cwd(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            conversation = await self._conversation(id)
            async with conversation.agent() as agent:
                return {"cwd": str(agent.options.cwd)}

    async def _set_cwd(self, params: Json) -> Json:
        async with self._in_order(params) as id:
            conversation = await self._conversation(id)
            if not isinstance(path := params.get("path"), str) or not (cwd := conversation.cwd / path).is_dir():
                raise RpcError(INVALID_PARAMS, f"The path {path!r} is not a folder, seen from {conversation.cwd}.")
            conversation.cwd = cwd.resolve()
            async with conversation.agent() as agent:
                agent.session.append("working-directory/change", {"cwd": str(conversation.cwd)})
            return {"cwd": str(conversation.cwd)}

    async def _shutdown(self, params: Json) -> None:
        self._peer.close()


def _in_a_turn(agent: Agent) -> bool:
    start, end = agent.session.last("turn/start"), agent.session.last("turn/end")
    return bool(start and not (end and end.seq > start.seq))


@plugin(provides=[MAIN], uses=[AGENTS, SESSIONS, DEFAULT_MODEL, optional(POLICY)])
async def sdk(ctx: Context) -> None:
    """Serve one client on standard input and output."""
    await Server.mount(ctx, "sdk", "Serve JSON-RPC on standard input and output, one message a line.")
