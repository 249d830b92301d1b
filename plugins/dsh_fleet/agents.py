"""Row `fleet-agents`: takes the place of `agent-pool` in a client, whose turns then run on workers."""

from __future__ import annotations

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup, TaskStatus
from pydantic import Field

from dsh_agent.seam import AGENT_STATE, AGENTS, RUNNERS, TRACER, Options, Runner, resumed_options
from dsh_approval.seam import Answerer
from dsh_core import Context, Flag, optional, plugin
from dsh_postgres.seam import POSTGRES
from dsh_sessions.seam import SESSIONS, SessionError, SessionInfo, Sessions

from .remote_agent import RemoteAgent
from .remote_session import RemoteSession
from .tables import Tables
from .temporal import TEMPORAL, Settings

REMEMBERED = 256
"""For how many closed agents the options that a log cannot give back are kept, such as the answerer."""
_FAREWELL = 3.0
"""Seconds that a closing client waits to see its last requests in the log. They are carried out in any case."""


class Config(Settings):
    detach: bool = Field(
        False, description="Whether a turn goes on when the task or command that awaits it is stopped."
    )


@dataclass(slots=True, eq=False)
class _Entry:
    agent: RemoteAgent | None = None
    users: int = 0
    opening: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    unused: Flag = field(default_factory=Flag)


@dataclass(slots=True)
class _Kept:
    """What outlives a reload of this row."""

    tasks: TaskGroup
    entries: dict[str, _Entry] = field(default_factory=dict)
    closed: dict[str, Options] = field(default_factory=dict)


class RemoteAgents:
    def __init__(self, ctx: Context, config: Config, kept: _Kept) -> None:
        self._ctx, self._config, self._kept = ctx, config, kept
        self._tables = Tables(ctx[POSTGRES])

    @asynccontextmanager
    async def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AsyncIterator[Runner]:
        id = f"session-{uuid4()}" if id is None else id
        before = self._kept.closed.get(id)
        given = options or before or Options()

        def resume(session: RemoteSession) -> Options:
            if before and before.to_json() == AGENT_STATE.of(session).options:  # it goes on as if it had stayed open
                return options or replace(before, plan=False)
            with self._ctx.lease() as gen:
                resumed, warnings = resumed_options(gen, session, options or replace(given.with_json({}), plan=False))
            session.warnings += warnings
            return resumed

        async with self._use(id, given if create else None, resume) as (agent, fresh):
            home = agent.session.info.cwd if fresh else agent.options.cwd
            if given.cwd.resolve() != home.resolve() and (options or fresh) and home.exists():
                raise SessionError(f"Session {id!r} belongs to {home}. Resume it there, or choose another id.")
            if options and not fresh:
                agent.opened_with(options)
            yield agent

    @asynccontextmanager
    async def attach(self, id: str, *, answerer: Answerer | None = None) -> AsyncIterator[Runner]:
        def as_logged(session: RemoteSession) -> Options:
            return Options(session.info.cwd).with_json(AGENT_STATE.of(session).options)

        async with self._use(id, None, as_logged) as (agent, _):
            if answerer:
                agent.of_session = replace(agent.of_session, answerer=answerer)
            yield agent

    async def release(self, id: str) -> None:
        """A client holds nothing once its blocks have ended, so this only makes the next `open` a resume."""
        self._kept.closed.pop(id, None)

    @asynccontextmanager
    async def _use(
        self, id: str, create_with: Options | None, choose: Callable[[RemoteSession], Options]
    ) -> AsyncIterator[tuple[RemoteAgent, bool]]:
        """The agent of *id*, and whether it was opened just now."""
        kept = self._kept
        entry = kept.entries.setdefault(id, _Entry())
        entry.users += 1
        try:
            async with entry.opening:
                if fresh := entry.agent is None:
                    session = await self._read(id, create_with)
                    entry.agent = await kept.tasks.start(self._live, session, choose(session), entry.unused)
            assert entry.agent
            yield entry.agent, fresh
        finally:
            if entry.agent and entry.users == 1:
                await _settle(entry.agent.session)
            entry.users -= 1
            if not entry.users:
                del kept.entries[id]
                entry.unused.set()
                self._remember(entry.agent)

    def _remember(self, agent: RemoteAgent | None) -> None:
        closed = self._kept.closed
        if agent and agent.session.events:
            closed.pop(agent.id, None)
            closed[agent.id] = agent.of_session
            if len(closed) > REMEMBERED:
                del closed[next(iter(closed))]

    async def _read(self, id: str, create_with: Options | None) -> RemoteSession:
        with self._ctx.lease() as gen:
            store = gen[SESSIONS]
        sessions, warnings = Sessions(store), list[str]()
        if create_with and not await store.find(id):
            now = time.time_ns() // 1_000_000
            try:
                await store.add(SessionInfo(id, create_with.cwd.resolve(), now, now, parent=create_with.parent), [])
            except SessionError:
                if not await store.find(id):  # else another client has just made it
                    raise
        info, events = await sessions.require(id), await store.read(id, warn=warnings.append)
        session = RemoteSession(sessions, info, events, self._tables, self._ctx[TEMPORAL])
        session.warnings += warnings
        return session

    async def _live(
        self, session: RemoteSession, options: Options, unused: Flag, *, task_status: TaskStatus[RemoteAgent]
    ) -> None:
        """The tasks of one agent, for as long as it is in use."""
        try:
            with self._ctx.hold(f"session {session.info.id}"):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(session.keep_up)
                    tasks.start_soon(session.keep_sending)
                    tasks.start_soon(session.hear_progress, self._tables)
                    task_status.started(RemoteAgent(self._ctx, tasks, session, options, self._config.detach))
                    await unused.wait()
                    tasks.cancel_scope.cancel()
        except ExceptionGroup:  # it must not take the other sessions with it
            logging.getLogger("dsh").exception("The client of session %r failed.", session.info.id)
        finally:
            session.close()


async def _settle(session: RemoteSession) -> None:
    await session.send_posted()
    with anyio.move_on_after(_FAREWELL, shield=True):
        await session.settle()


@asynccontextmanager
async def _keep() -> AsyncIterator[_Kept]:
    async with anyio.create_task_group() as tasks:
        yield _Kept(tasks)
        tasks.cancel_scope.cancel()


@plugin(provides=[AGENTS, RUNNERS], inject=[TEMPORAL, POSTGRES], uses=[SESSIONS, optional(TRACER)], config=Config)
async def agents(ctx: Context, config: Config) -> None:
    """Have a fleet's workers run this process's turns."""
    service = RemoteAgents(ctx, config, await ctx.keep(("fleet-agents", ctx.id), _keep))
    ctx.provide(AGENTS, service)
    ctx.provide(RUNNERS, service)
