"""Row `conversation`: the service that every front end drives."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from dsh_agent.seam import AGENTS, Options
from dsh_core import Context, optional, plugin
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS
from dsh_skills.seam import SKILLS

from .seam import CONVERSATIONS, Conversation


class Service:
    def __init__(self, ctx: Context, tasks: TaskGroup) -> None:
        self._ctx = ctx
        self._tasks = tasks

    def open(
        self,
        options: Options,
        *,
        session_id: str | None = None,
        origin: Path | None = None,
        resident: bool = False,
        remote: bool = False,
    ) -> Conversation:
        from .conversation import LiveConversation  # a program that embeds the agent needs none of it

        return LiveConversation(
            self._ctx,
            self._tasks,
            options,
            session_id=session_id,
            origin=origin,
            resident=resident,
            remote=remote,
        )


@asynccontextmanager
async def _tasks() -> AsyncIterator[TaskGroup]:
    """Turns and commands run here, so that they outlast a reload of this row or of their front end's."""
    async with anyio.create_task_group() as tasks:
        yield tasks
        tasks.cancel_scope.cancel()


@plugin(provides=[CONVERSATIONS], uses=[optional(AGENTS), optional(SESSIONS), optional(POLICY), optional(SKILLS)])
async def conversation(ctx: Context) -> None:
    """Take a front end's prompts and commands to the agent, and give it the transcript."""
    ctx.provide(CONVERSATIONS, Service(ctx, await ctx.keep(("conversations", ctx.id), _tasks)))
