"""Row `commands`: the slash commands that come with dsh. They use only the seams, as a plugin's would."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from dsh_core import Context, Generation, plugin

from ..seam import COMMAND_SOURCES, Command


@plugin
def commands(ctx: Context) -> None:
    """The built-in slash commands. A plugin's command of the same name takes the place of one."""

    async def built_in(gen: Generation, cwd: Path) -> Mapping[str, Command]:
        from . import plugins, sessions, settings, undo, work  # most runs never type a command

        return {**work.COMMANDS, **settings.COMMANDS, **undo.COMMANDS, **sessions.COMMANDS, **plugins.of(ctx.tree)}

    ctx.contribute(COMMAND_SOURCES, ctx.id, built_in)
