"""Row `agent-pool`: one live agent for each session id. Idle ones are closed, and resume from their logs."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup
from pydantic import Field

from dsh_approval.seam import Answerer
from dsh_core import Context, plugin
from dsh_llm.seam import RETRY, Retry, Usage
from dsh_sessions.seam import SESSIONS, Events, Session, SessionError, Sessions, reclaim

from .agent import LiveAgent
from .config import Settings
from .seam import AGENTS, LOOP, RUNNERS, Options, Runner, Turn
from .seam.resuming import logged_options, resumed_options

REMEMBERED = 256
"""For how many closed agents the pool keeps the options that a log cannot give back, such as the answerer."""


class Config(Settings):
    max_agents: int = Field(8, ge=0, description="Past this many, the least recently used idle agent is closed.")
    idle_ttl_ms: int = Field(900_000, ge=1, description="How long an agent may stay idle.")
    idle_lock_ms: int = Field(2000, ge=0, description="How long an idle agent keeps other processes from its log.")


@dataclass(slots=True, eq=False)
class Entry:
    """One session's place in the pool."""

    agents: LiveAgents
    id: str
    agent: LiveAgent | None = None
    users: int = 0
    since: float = 0.0
    released: bool = False
    timer: asyncio.TimerHandle | None = None
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    """Held while the agent is opened or closed."""

    @property
    def idle(self) -> bool:
        if self.users or self.lock.locked():
            return False
        if not (agent := self.agent):
            return True
        is_held = agent.held and not (self.released or agent.choices.of_session.parent)
        return not (agent.busy or is_held)

    async def leave(self) -> None:
        self.users -= 1
        self.since = anyio.current_time()
        self.agents.by_id[self.id] = self.agents.by_id.pop(self.id)
        self.rest()
        await self.agents.sweep()

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception:
                logging.getLogger("dsh").exception("The agent of session %r failed.", self.id)
            finally:
                await self.leave()

        if self.agent:
            self.users += 1
            self.agents.tasks.start_soon(run)

    def rest(self) -> None:
        """If nobody here uses the session for a moment, let another process have it."""
        if self.timer:
            self.timer.cancel()
        if self.agent and (rest := getattr(self.agent.session, "rest", None)):
            delay = self.agents.limits.idle_lock_ms / 1000
            self.timer = asyncio.get_running_loop().call_later(delay, lambda: self.idle and rest())

    async def close_agent(self) -> None:
        """The caller has `lock`."""
        agent, self.agent = self.agent, None
        if agent is None:
            return
        self.agents.remember(agent, self.released)
        if self.timer:
            self.timer.cancel()
        try:
            with anyio.CancelScope(shield=True):
                await agent.aclose()
        except Exception:  # one agent's clean-up must not fail whoever happened to evict it
            logging.getLogger("dsh").exception("Closing the agent of session %r failed.", agent.id)

    async def vacate(self) -> None:
        with anyio.CancelScope(shield=True):
            async with self.lock:
                await self.close_agent()


@dataclass(slots=True)
class LiveAgents:
    """What outlives a reload of this row."""

    limits: Config
    tasks: TaskGroup
    by_id: dict[str, Entry] = field(default_factory=dict)
    """The least recently used first."""
    closed: dict[str, tuple[Options, bool]] = field(default_factory=dict)
    """The options of the agents that were closed last, each with whether it was released rather than evicted."""

    def remember(self, agent: LiveAgent, released: bool) -> None:
        options = agent.choices.of_session
        is_usual = not (options.answerer or options.tools is not None or options.to_json())
        if not options.parent and not (is_usual and options.cwd == Path.cwd()):
            self.closed[agent.id] = options, released
            if len(self.closed) > REMEMBERED:
                del self.closed[next(iter(self.closed))]

    async def sweep(self) -> None:
        while entry := self._unwanted():
            await entry.vacate()
            if entry.idle and not entry.agent and self.by_id.get(entry.id) is entry:
                del self.by_id[entry.id]

    def _unwanted(self) -> Entry | None:
        idle = [entry for entry in self.by_id.values() if entry.idle]
        expired = anyio.current_time() - self.limits.idle_ttl_ms / 1000
        for entry in idle:
            agent = entry.agent
            if entry.released or not agent or agent.failed or agent.choices.of_session.parent or entry.since <= expired:
                return entry
        live = sum(entry.agent is not None for entry in self.by_id.values())
        return idle[0] if idle and live > self.limits.max_agents else None


class Pool:
    def __init__(self, ctx: Context, agents: LiveAgents) -> None:
        self._ctx = ctx
        self._agents = agents

    @asynccontextmanager
    async def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AsyncIterator[Runner]:
        id = f"session-{uuid4()}" if id is None else id
        async with self._use(id, partial(self._resume, options, create)) as (agent, fresh):
            if options and not fresh:
                if options.cwd.resolve() != agent.options.cwd.resolve():
                    raise SessionError(f"Session {id!r} works in {agent.options.cwd}. Open it there, or use a new id.")
                agent.opened_with(options)
            yield agent

    @asynccontextmanager
    async def attach(self, id: str, *, answerer: Answerer | None = None) -> AsyncIterator[Runner]:
        async with self._use(id, self._attach) as (agent, _):
            if answerer:
                agent.choices.of_session = replace(agent.choices.of_session, answerer=answerer)
            yield agent

    async def release(self, id: str) -> None:
        if entry := self._agents.by_id.get(id):
            entry.released = True
            await self._agents.sweep()

    @asynccontextmanager
    async def _use(self, id: str, start: Callable[[Entry], Awaitable[None]]) -> AsyncIterator[tuple[LiveAgent, bool]]:
        """The agent of *id*, which *start* makes if there is none; and whether it did."""
        entry = self._agents.by_id.get(id) or self._agents.by_id.setdefault(id, Entry(self._agents, id))
        entry.users, entry.released = entry.users + 1, False
        try:
            async with entry.lock:
                if entry.agent and not reclaim(entry.agent.session):
                    await entry.close_agent()  # another process has used the session meanwhile
                if fresh := entry.agent is None:
                    try:
                        await start(entry)
                    except BaseException:
                        await entry.close_agent()
                        raise
            assert entry.agent
            yield entry.agent, fresh
        finally:
            await entry.leave()

    async def _resume(self, given: Options | None, create: bool, entry: Entry) -> None:
        before, released = self._agents.closed.get(entry.id, (None, False))
        options = given or before or Options()
        with self._ctx.lease() as gen:
            session = await Sessions(gen[SESSIONS]).attach(entry.id, options.cwd, create=create, parent=options.parent)
            agent = self._admit(entry, session, options)
            # After an eviction it goes on as if it had stayed open. Anything else is a resume.
            stayed = before and before.to_json() == agent.state.options and not (given and released)
            if session.events and not stayed:
                asked = given or replace(options.with_json({}), plan=False)
                options, warnings = resumed_options(gen, session, asked)
                agent.choices.cap = asked.sandbox
                if isinstance(session.warnings, list):
                    session.warnings.extend(warnings)
        await agent.recover(continuing=False)
        agent.opened_with(options if given or not options.plan else replace(options, plan=False))

    async def _attach(self, entry: Entry) -> None:
        with self._ctx.lease() as gen:
            sessions = Sessions(gen[SESSIONS])
            cwd = (await sessions.require(entry.id)).cwd
            session = await sessions.attach(entry.id, cwd, create=False)
            before, _ = self._agents.closed.get(entry.id, (Options(cwd), False))
            agent = self._admit(entry, session, before)
        agent.choices.of_session = agent.choices.of_session.with_json(logged_options(session, orphan=True))
        await agent.recover(continuing=True)

    def _admit(self, entry: Entry, session: Session, options: Options) -> LiveAgent:
        self._agents.closed.pop(entry.id, None)
        above = self._agents.by_id.get(options.parent or "")
        parent = above.agent if above else None
        agent = entry.agent = LiveAgent(self._ctx, entry, session, options, _turn_to_work_for(parent, options))
        if parent:
            agent.subscribe(partial(parent.subagent_listeners.tell, agent))
            agent.subscribe_subagents(parent.subagent_listeners.tell)
        return agent

    def note(self, retry: Retry) -> None:
        """Log a retry in its session, which is how a front end learns why nothing is happening."""
        entry = self._agents.by_id.get(retry.request.session_id or "")
        if entry and entry.agent and entry.agent.turn and retry.request.purpose != "session-title":
            entry.agent.turn.log(Events.LLM_RETRY, attempt=retry.attempt, code=retry.error.code, text=str(retry))

    async def watch(self, limits: Config) -> None:
        self._agents.limits = limits
        while True:
            await self._agents.sweep()
            for entry in self._agents.by_id.values():
                entry.rest()  # a late event, such as a title, takes the log back
            await anyio.sleep(max(limits.idle_ttl_ms / 10_000, 0.01))


def _turn_to_work_for(parent: LiveAgent | None, options: Options) -> Turn | None:
    if parent and options.background:
        return _apart(parent.present_turn())
    return parent.turn if parent else None


def _apart(turn: Turn) -> Turn:
    """A copy of *turn* and of those above it, with the same permissions and counts of their own."""
    return replace(turn, parent=turn.parent and _apart(turn.parent), requests=0, usage=Usage())


@asynccontextmanager
async def _live_agents(limits: Config) -> AsyncIterator[LiveAgents]:
    async with anyio.create_task_group() as tasks:
        agents = LiveAgents(limits, tasks)
        try:
            yield agents
        finally:
            async with anyio.create_task_group() as closing:
                for entry in agents.by_id.values():
                    closing.start_soon(entry.vacate)


@plugin(provides=[AGENTS, RUNNERS], uses=[SESSIONS, LOOP], config=Config)
async def pool(ctx: Context, config: Config) -> None:
    """Keep one live agent for each session, and close the idle ones."""
    service = Pool(ctx, await ctx.keep(("agent-pool", ctx.id), lambda: _live_agents(config)))
    ctx.provide(AGENTS, service)
    ctx.provide(RUNNERS, service)
    ctx.on(RETRY, service.note)
    ctx.spawn(service.watch, config)
