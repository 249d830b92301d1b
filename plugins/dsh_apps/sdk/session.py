"""One session of an SDK client: its settings, and its queue of prompts."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from dsh_agent.seam import AGENTS, Agent, Options
from dsh_core import Context
from dsh_llm.seam import Message
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import LogEvent, SessionError

from ..jsonrpc import FAILED, RpcError
from .client import Client

MAX_QUEUED = 100


class Conversation:
    """A session that the client has named. The pool holds its agent, and only while there is work is it pinned."""

    def __init__(self, ctx: Context, client: Client, id: str, home: Path, options: Options) -> None:
        self.id = id
        self.options = options
        self.cwd = options.cwd
        """Where tools work. `options.cwd` is the folder that the client gave for writing in."""
        self.running: Agent | None = None
        self.queue: deque[Message] = deque()
        self.idle = anyio.Event()
        self.idle.set()
        self._ctx, self._client, self._home = ctx, client, home

    @asynccontextmanager
    async def agent(self) -> AsyncIterator[Agent]:
        with self._ctx.lease() as gen:
            agents, policies = gen[AGENTS], gen.get(POLICY)
            self.cwd = self.cwd if self.cwd.is_dir() else self.options.cwd
            options = replace(self.options, cwd=self.cwd)
            # The workspace follows the working folder, and a change of folder must not widen what can be written.
            outside = not self.cwd.is_relative_to(self.options.cwd)
            if outside and policies and policies.resolve(gen, self.cwd, options.sandbox).mode == "workspace-write":
                options = replace(options, sandbox="read-only")
        if agent := self.running:
            agent.options = replace(options, plan=agent.options.plan)
            yield agent
            return
        async with agents.open(self.id, replace(options, cwd=self._home)) as agent:
            agent.options = replace(agent.options, cwd=self.cwd)
            try:
                yield agent
            finally:  # the store and the pool know a session by the folder that it began in
                agent.options = replace(agent.options, cwd=self._home)

    def enqueue(self, agent: Agent, message: Message) -> None:
        if len(self.queue) >= MAX_QUEUED:
            raise RpcError(FAILED, f"Session {self.id!r} has {MAX_QUEUED} prompts waiting. Let it catch up.")
        self.acknowledge(agent, message, "next-turn")
        self.queue.append(message)

    def acknowledge(self, agent: Agent, message: Message, target: str) -> None:
        """The official client waits for this event. The content is logged once, when the model gets it."""
        inserted = [{"id": message.id, "role": "user"}]
        agent.session.append("agent/inbox/spliced", {"target": target, "start": len(self.queue), "inserted": inserted})

    async def work(self, first: Message, *, task_status: TaskStatus[None]) -> None:
        async with self.agent() as agent:
            stop = agent.subscribe(lambda event: self._client.forward(self.id, event))
            try:
                self.enqueue(agent, first)
            except BaseException:
                stop()
                raise
            self.running, self.idle = agent, anyio.Event()
            self._client.status(self.id, "running")
            task_status.started()
            try:
                while self.queue:
                    await self._run(agent, self.queue.popleft())
            except SessionError as error:
                logging.getLogger("dsh").error("%s", error)
            finally:
                stop()
                self.queue.clear()
                self.running = None
                self._client.status(self.id, "idle")
                self.idle.set()

    async def _run(self, agent: Agent, message: Message) -> None:
        before = agent.session.last("turn/end")
        result = await agent.run(message)
        if result.error and agent.session.last("turn/end") is before:  # the log is full; the client must still be told
            reason = {"kind": "error", "error": {"message": str(result.error), "code": result.error.code}}
            self._client.forward(self.id, LogEvent("turn/end", -1, int(time.time() * 1000), {"reason": reason}))

    def cancel(self) -> None:
        self.queue.clear()
        if self.running:
            self.running.cancel()
