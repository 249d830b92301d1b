"""Which session a conversation is in, and its agent while that is needed."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import fields, replace
from pathlib import Path

import anyio
import anyio.lowlevel

from dsh_agent.seam import AGENT_STATE, AGENTS, Agent, AgentEvent, Agents, Options, Runner, with_logged
from dsh_core import Context
from dsh_llm.seam import Json
from dsh_sessions.seam import SESSIONS, Events, LogEvent, Sessions, reclaim

from .feed import Feed
from .following import follow
from .plain_agent import as_runner
from .seam import Notice


class Tasks:
    """A conversation's own tasks. A row's would end when that is disabled, and the conversation outlasts any row."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[object]] = set()

    def start(self, work: Coroutine[None, None, object]) -> None:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)

    async def wait(self) -> None:
        if self._running:
            await asyncio.wait(self._running)


class Binding:
    """The pool owns the agent. This keeps it open during `using`, or for good if it is *resident*."""

    _agents: Agents
    """The pool that gave the last agent. It can be told to release that even while the tree closes."""

    def __init__(
        self,
        ctx: Context,
        tasks: Tasks,
        feed: Feed,
        options: Options,
        *,
        origin: Path,
        resident: bool,
        follows: bool,
        wake: Callable[[], None] | None,
    ) -> None:
        self.id: str | None = None
        self.agent: Runner | None = None
        """Only while it is kept open."""
        self._ctx, self._tasks, self._feed = ctx, tasks, feed
        self._origin, self._resident, self._follows, self._wake = origin, resident, follows, wake
        self._chosen = replace(options, plan=False)
        """What this user asked for. A session that is resumed has its own say in the rest."""
        self._last = options
        self._plan: bool | None = options.plan or None
        """A change of plan mode that waits for an agent."""
        self._users = 0
        self._lock = anyio.Lock(fast_acquire=True)
        self._open = AsyncExitStack()
        self._heard: Agent | None = None
        self._subscriptions = ExitStack()
        self._stop_feeding: Callable[[], None] | None = None

    @property
    def options(self) -> Options:
        options = self.agent.options if self.agent else replace(self._last, plan=self._feed.state.plan)
        return options if self._plan is None else replace(options, plan=self._plan)

    @options.setter
    def options(self, options: Options) -> None:
        before = self.options
        changes = {
            field.name: value
            for field in fields(options)
            if (value := getattr(options, field.name)) != getattr(before, field.name)
        }
        plan = changes.pop("plan", self._plan)
        self._chosen, self._last = replace(self._chosen, **changes), options
        if self.agent:
            self.agent.options = options
        else:
            self._plan = plan

    @asynccontextmanager
    async def using(self) -> AsyncIterator[None]:
        self._drop_if_closed()
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not (self._users or self._resident):
                await self._let_go()

    async def get(self, id: str | None = None, create: bool = True) -> Runner:
        """The agent of session *id*, or of the present one. If that fails, nothing changes."""
        async with self._lock:
            if self.agent and id in (None, self.id):
                return self.agent
            return await self._enter(self.id if id is None else id, create)

    async def view(self, id: str) -> None:
        with self._ctx.lease() as gen:
            store = gen[SESSIONS]
        events = await store.read(id, self._origin, warn=logging.getLogger("dsh").warning)
        await self.release()
        self.id = id
        self._take_up(id, AGENT_STATE.over(events).options)
        self._feed.load(id, events)
        self._follow()

    def _take_up(self, id: str, logged: Json) -> None:
        """Have the options that opening the session would give, without opening it."""
        with self._ctx.lease() as gen:
            self._last, _ = with_logged(gen, id, logged, self._chosen)

    async def begin_afresh(self) -> None:
        """The next session has this one's options, but for plan mode."""
        options = replace(self.options, plan=False, parent=None)
        async with self._lock:
            await self.release()
            self.id, self._chosen, self._last, self._plan = None, options, options, None
        self._feed.load("", ())

    async def release(self) -> None:
        """Have the pool close the agent, if this has used one."""
        await self._let_go()
        if used := self._heard:
            with anyio.CancelScope(shield=True):
                await self._agents.release(used.id)
        self._heard = None
        self._feed_from(None)
        self._subscriptions.close()

    async def _enter(self, id: str | None, create: bool) -> Runner:
        with self._ctx.lease() as gen:
            agents = gen[AGENTS]
        async with AsyncExitStack() as stack:
            given = self._last if self._heard and id == self.id else self._chosen
            opening = agents.open(id, replace(given, cwd=self._origin, plan=False), create=create)
            opened = await stack.enter_async_context(opening)
            if self.id not in (None, opened.id):
                await self.release()
                self._plan = None
            agent, self._open = as_runner(opened), stack.pop_all()
        self.id, self.agent, self._agents = agent.id, agent, agents
        self._listen(opened, agent)
        if (options := replace(self.options, cwd=self._chosen.cwd)) != agent.options:
            agent.options = options
        self._plan = None
        return agent

    async def _let_go(self) -> None:
        agent, self.agent = self.agent, None
        if not agent:
            return
        self._last = agent.options
        if agent.options.cwd != self._origin:  # the store and the pool know a session by the folder that it began in
            agent.options = replace(agent.options, cwd=self._origin)
        self._follow()
        with anyio.CancelScope(shield=True):
            await self._open.aclose()

    def _drop_if_closed(self) -> None:
        """The log is closed if its pool was disabled or its store lost it. The next `get` opens it again."""
        if (agent := self.agent) and not agent.busy and not reclaim(agent.session):
            self._last, self.agent = agent.options, None
            self._tasks.start(self._open.pop_all().aclose())

    def _listen(self, opened: Agent, agent: Runner) -> None:
        """The subscriptions outlast `using`, so that background work is still heard."""
        feed, session = self._feed, agent.session
        if feed.session_id == agent.id:
            feed.carry_on(session)
        elif session.history:
            feed.load(agent.id, session.events, session)
        else:
            feed.load(agent.id, ())
            feed.carry_on(session)
        self._feed_from(agent.subscribe(feed.take))
        if opened is self._heard:
            return
        self._heard = opened
        self._subscriptions.close()
        self._subscriptions.callback(agent.subscribe_subagents(feed.take_from_subagent))
        self._subscriptions.callback(agent.subscribe(self._wake_if_asked))

    def _wake_if_asked(self, event: AgentEvent) -> None:
        if self._wake and isinstance(event, LogEvent) and event.type == Events.NOTICE and event.data.get("wake"):
            self._wake()

    def _follow(self) -> None:
        async def keep_up(scope: anyio.CancelScope) -> None:
            with scope:
                try:
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    with self._ctx.lease() as gen:
                        sessions = Sessions(gen[SESSIONS])
                    await follow(self._feed, sessions, self._origin, self._hear_of_options)
                except Exception as error:
                    self._feed.emit(Notice(f"This session is no longer followed. {error}", "warning"))

        if self._follows:
            self._feed_from((scope := anyio.CancelScope()).cancel)
            self._tasks.start(keep_up(scope))

    def _hear_of_options(self, logged: Json) -> None:
        """Another process has chosen them. Once this user has had the agent, their own options stand."""
        if self.id and not self._heard:
            self._take_up(self.id, logged)

    def _feed_from(self, stop: Callable[[], None] | None) -> None:
        """The feed has one source at a time, the agent or the store. *stop* ends the new one."""
        if self._stop_feeding:
            self._stop_feeding()
        self._stop_feeding = stop
