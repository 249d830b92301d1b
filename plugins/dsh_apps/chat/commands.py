"""Row `chat-commands`: the slash commands that only a terminal has a use for."""

from __future__ import annotations

from dsh_conversation.seam import COMMAND_SOURCES, COMMANDS, Chat, Command
from dsh_core import Context, Generation, plugin

_KEYS = (
    ("Enter", "Send. During a turn, the message steers it"),
    ("Alt-Enter, Ctrl-J, \\ Enter", "New line"),
    ("Tab", "Complete a /command or an @file"),
    ("@file, !command", "Attach a file or an image; run a command, whose output the model sees"),
    ("Up, Down", "Earlier messages"),
    ("Ctrl-O", "Show the last shortened result in full. Again: the one before"),
    ("Esc", "Stop the turn"),
    ("Ctrl-C", "Stop the turn, or clear the input. Twice: leave"),
    ("Ctrl-D", "Leave"),
)


async def _help(chat: Chat, gen: Generation, argument: str) -> None:
    """The help that every front end has, then the keys."""
    for source in gen.contributions(COMMAND_SOURCES).values():
        if shared := (await source(gen, chat.options.cwd)).get("help"):
            await shared.run(chat, gen, argument)
            break
    chat.table([("", ""), *_KEYS])


async def _exit(chat: Chat, gen: Generation, argument: str) -> None:
    chat.exit()


@plugin
def commands(ctx: Context) -> None:
    """The terminal's own slash commands."""
    ctx.contribute(COMMANDS, "help", Command(_help, "List commands and keys", anytime=True))
    ctx.contribute(COMMANDS, "exit", Command(_exit, "Leave", anytime=True))
