"""Row `agent-pool`: one live agent for each session id. Idle ones are closed, and resume from their logs."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from uuid import uuid4

import anyio
from pydantic import Field

from dsh_core import Context, plugin
from dsh_llm.seam import RETRY, Retry
from dsh_sessions.seam import SESSIONS, SessionError

from .agent import LiveAgent
from .config import Settings
from .seam import AGENTS, LOOP, Agent, Options


class Config(Settings):
    max_agents: int = Field(8, ge=0, description="Past this many, the least recently used idle agent is closed.")
    idle_ttl_ms: int = Field(900_000, ge=1, description="How long an agent may stay idle.")


@dataclass(slots=True, eq=False)
class Seat:
    agent: LiveAgent | None = None
    users: int = 0
    since: float = 0.0
    released: bool = False
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    """Held while the agent is opened or closed."""

    @property
    def idle(self) -> bool:
        return not (self.users or self.lock.locked() or (self.agent and self.agent.busy))

    async def vacate(self) -> None:
        with anyio.CancelScope(shield=True):
            async with self.lock:
                agent, self.agent = self.agent, None
                if agent:
                    await _close(agent)


@dataclass(slots=True)
class Seats:
    """What outlives a reload of this row."""

    limits: Config
    by_id: dict[str, Seat] = field(default_factory=dict)
    """The least recently used first."""
    evicted: dict[str, Options] = field(default_factory=dict)
    """What each closed agent was allowed, so that an eviction never loosens it."""


class Pool:
    def __init__(self, ctx: Context, seats: Seats) -> None:
        self._ctx = ctx
        self._seats = seats
        self._by_id = seats.by_id

    @asynccontextmanager
    async def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AsyncIterator[Agent]:
        id = f"session-{uuid4()}" if id is None else id
        seat = self._by_id.setdefault(id, Seat())
        seat.users, seat.released = seat.users + 1, False
        try:
            async with seat.lock:
                agent = seat.agent = seat.agent or await self._start(id, options, create)
            if options:
                if options.cwd.resolve() != agent.options.cwd.resolve():
                    raise SessionError(f"Session {id!r} works in {agent.options.cwd}. Open it there, or use a new id.")
                agent.options = replace(options, plan=options.plan or agent.options.plan)
            yield agent
        finally:
            seat.users -= 1
            seat.since = anyio.current_time()
            self._by_id[id] = self._by_id.pop(id)
            await self.sweep()

    async def release(self, id: str) -> None:
        if seat := self._by_id.get(id):
            seat.released = True
            await self.sweep()

    async def _start(self, id: str, options: Options | None, create: bool) -> LiveAgent:
        options = options or self._seats.evicted.get(id) or Options()
        with self._ctx.lease() as gen:
            session = await gen[SESSIONS].open(id, options.cwd, create=create, parent=options.parent)
        above = self._by_id.get(options.parent or "")
        return LiveAgent(self._ctx, session, options, above.agent.turn if above and above.agent else None)

    async def sweep(self) -> None:
        while found := self._unwanted():
            id, seat = found
            if seat.agent and not seat.agent.options.parent:
                self._seats.evicted[id] = seat.agent.options
            await seat.vacate()
            if seat.idle and not seat.agent and self._by_id.get(id) is seat:
                del self._by_id[id]

    def _unwanted(self) -> tuple[str, Seat] | None:
        limits = self._seats.limits
        idle = [(id, seat) for id, seat in self._by_id.items() if seat.idle]
        expired = anyio.current_time() - limits.idle_ttl_ms / 1000
        for id, seat in idle:
            agent = seat.agent
            if seat.released or not agent or agent.failed or agent.options.parent or seat.since <= expired:
                return id, seat
        live = sum(seat.agent is not None for seat in self._by_id.values())
        return idle[0] if idle and live > limits.max_agents else None

    def note(self, retry: Retry) -> None:
        """Log a retry in its session, which is how a front end learns why nothing is happening."""
        seat = self._by_id.get(retry.request.session_id or "")
        if seat and seat.agent and seat.agent.turn and retry.request.purpose != "session-title":
            seat.agent.turn.log("llm/retry", attempt=retry.attempt, code=retry.error.code, text=str(retry))

    async def watch(self, limits: Config) -> None:
        self._seats.limits = limits
        while True:
            await self.sweep()
            await anyio.sleep(max(limits.idle_ttl_ms / 10_000, 0.01))


async def _close(agent: LiveAgent) -> None:
    try:
        await agent.aclose()
    except Exception:  # one agent's clean-up must not fail whoever happened to evict it
        import logging

        logging.getLogger("dsh").exception("Closing the agent of session %r failed.", agent.id)


@asynccontextmanager
async def _seats(limits: Config) -> AsyncIterator[Seats]:
    seats = Seats(limits)
    try:
        yield seats
    finally:
        async with anyio.create_task_group() as tasks:
            for seat in seats.by_id.values():
                tasks.start_soon(seat.vacate)


@plugin(provides=[AGENTS], uses=[SESSIONS, LOOP], config=Config)
async def pool(ctx: Context, config: Config) -> None:
    """Keep one live agent for each session, and close the idle ones."""
    service = Pool(ctx, await ctx.keep(("agent-pool", ctx.id), lambda: _seats(config)))
    ctx.provide(AGENTS, service)
    ctx.on(RETRY, service.note)
    ctx.spawn(service.watch, config)
