"""Row `tool-working-directory`: a current folder that the model can move. The sandbox stays where it was."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from dsh_agent.seam import PROMPT
from dsh_core import Context, Generation, plugin
from dsh_sessions.seam import EventType, Fold

from ._config import Settings
from .seam import PRE_EXECUTE, Caller, Invocation, ToolError, add_tool


class Config(Settings):
    default_directory: str = ""
    """Where an agent starts, if not in its working folder."""


class Moved(TypedDict):
    path: str


MOVED = EventType[Moved]("working-directory/change")
_MOVES = Fold(list[Path])


@_MOVES.on(MOVED)
def _moved(moves: list[Path], data: Moved) -> None:
    moves.append(Path(data["path"]))


@plugin(config=Config)
def directory(ctx: Context, config: Config) -> None:
    """The `working_directory` tool."""
    default = ctx.path(config.default_directory, "defaultDirectory") if config.default_directory else None

    def current(caller: Caller) -> Path | None:
        moves = _MOVES.of(caller.session)
        return moves[-1] if moves else default

    async def start_there(call: Invocation, next: Callable[[Invocation], Awaitable[Invocation]]) -> Invocation:
        return await next(replace(call, directory=current(call.caller)))

    def section(gen: Generation, caller: Caller) -> str:
        folder = current(caller)
        return f"Commands and relative paths start in {folder}." if folder else ""

    add_tool(ctx, working_directory, kind="read", subject="cd")
    ctx.on(PRE_EXECUTE, start_there, prepend=True)
    ctx.contribute(PROMPT, "working-directory", section)


async def working_directory(call: Invocation, cd: str = "") -> str:
    """The folder where commands and relative paths start, after moving it to cd if that is given."""
    if not cd:
        return str(call.cwd)
    folder = call.policy().for_reading(call.path(cd))
    if not folder.is_dir():
        raise ToolError(f"{folder} is not a folder. The current one is still {call.cwd}.")
    MOVED.append(call.caller.session, {"path": str(folder)})
    return str(folder)
