"""Profile `chat`: a conversation at a terminal."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from dsh_agent.seam import AGENTS, Options
from dsh_core import MAIN, REPORT, Context, Report, plugin
from dsh_sandbox.seam import MODES
from dsh_sessions.seam import SessionError

from ..words import as_text


class Config(BaseModel):
    history: bool = Field(default=True, description="Whether what you type is kept for later chats.")
    reasoning: bool = Field(default=True, description="Whether the model's reasoning is shown.")
    quiet_ms: int = Field(
        default=600, alias="quietMs", ge=0, description="How long the keyboard must rest before a question takes keys."
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh chat", description="Chat with the agent. Type /help once inside.")
    parser.add_argument("task", nargs="*", help="the first message")
    parser.add_argument("--session-id", metavar="ID", help="resume this session, or create it")
    parser.add_argument("--model", metavar="PROVIDER/MODEL")
    parser.add_argument("--sandbox", choices=MODES)
    parser.add_argument("--plan", action="store_true", help="only look and plan, until you approve a plan")
    return parser


@plugin(provides=[MAIN], uses=[AGENTS], config=Config)
async def chat(ctx: Context, config: Config) -> None:
    """Chat at a terminal."""
    # Kept, so that a chat begun by an earlier instance of this row still hears of each change.
    watchers: list[Callable[[Report], None]] = await ctx.keep(("app-chat", ctx.id), list[Callable[[Report], None]])

    def changed(report: Report) -> None:
        for watcher in watchers:
            watcher(report)

    async def main(argv: Sequence[str]) -> int:
        args = _parser().parse_intermixed_args(argv)
        if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
            print("dsh: the chat needs a terminal with a cursor. Use: dsh --profile headless TASK", file=sys.stderr)
            return 2
        from .conversation import Conversation

        options = Options(Path.cwd(), args.model, sandbox=args.sandbox, plan=args.plan)
        conversation = Conversation(ctx, options, config.history, config.reasoning, config.quiet_ms / 1000)
        watchers.append(conversation.reported)
        try:
            await conversation.run(args.session_id, " ".join(args.task))
        except SessionError as error:
            print(f"dsh: {as_text(str(error))}", file=sys.stderr)
            return 1
        return 0

    ctx.on(REPORT, changed)
    ctx.provide(MAIN, main)
