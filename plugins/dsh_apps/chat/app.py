"""Profile `chat`: a conversation at a terminal."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Sequence

from pydantic import BaseModel, Field

from dsh_agent.seam import AGENTS
from dsh_conversation.seam import CONVERSATIONS
from dsh_core import (
    MAIN,
    REPORT,
    Context,
    Handover,
    Report,
    command_name,
    optional,
    parse_options,
    plugin,
    resumable,
    say,
)
from dsh_sessions.seam import SessionError, for_terminal

from ..launch import add_agent_flags, add_session_flags, role_fault


class Config(BaseModel):
    history: bool = Field(default=True, description="Whether what you type is kept for later chats.")
    reasoning: bool = Field(default=True, description="Whether the model's reasoning is shown.")
    quiet_ms: int = Field(
        default=600, alias="quietMs", ge=0, description="How long the keyboard must rest before a question takes keys."
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh chat", description="Chat with the agent. Type /help once inside.")
    parser.add_argument("task", nargs="*", help="the first message")
    parser.add_argument("--plan", action="store_true", help="only look and plan, until you approve a plan")
    add_session_flags(parser)
    add_agent_flags(parser)
    return parser


@plugin(provides=[MAIN], uses=[AGENTS, optional(CONVERSATIONS)], config=Config)
async def chat(ctx: Context, config: Config) -> None:
    """Chat at a terminal."""
    # Kept, so that a chat begun by an earlier instance of this row still hears of each change.
    watchers: list[Callable[[Report], None]] = await ctx.keep(("app-chat", ctx.id), list[Callable[[Report], None]])

    def changed(report: Report) -> None:
        for watcher in watchers:
            watcher(report)

    @resumable
    async def main(argv: Sequence[str], handover: Handover) -> int:
        args = parse_options(ctx, _parser(), argv)
        if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
            say(f"the chat needs a terminal with a cursor. Use: {command_name()} --profile headless TASK")
            return 2
        if not handover.state and (fault := role_fault(ctx, args.role)):
            say(fault)
            return 2
        from .terminal import TerminalChat

        terminal = TerminalChat(ctx, config.history, config.reasoning, config.quiet_ms / 1000)
        watchers[:] = [terminal.reported]
        try:
            await terminal.run(args, handover)
        except SessionError as error:
            say(for_terminal(str(error)))
            return 1
        return 0

    ctx.on(REPORT, changed)
    ctx.provide(MAIN, main)
