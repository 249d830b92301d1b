"""Row `conversation`: the service that every front end drives."""

from __future__ import annotations

from pathlib import Path

from dsh_agent.seam import AGENTS, Options
from dsh_core import Context, optional, plugin
from dsh_sandbox.seam import POLICY
from dsh_sessions.seam import SESSIONS
from dsh_skills.seam import SKILLS

from .seam import CONVERSATIONS, Conversation


class Service:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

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
            self._ctx, options, session_id=session_id, origin=origin, resident=resident, remote=remote
        )


@plugin(provides=[CONVERSATIONS], uses=[optional(AGENTS), optional(SESSIONS), optional(POLICY), optional(SKILLS)])
def conversation(ctx: Context) -> None:
    """Take a front end's prompts and commands to the agent, and give it the transcript."""
    ctx.provide(CONVERSATIONS, Service(ctx))
