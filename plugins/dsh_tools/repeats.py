"""Row `repeat-tool-reminder`: tells a model that keeps making the same call to try something else."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pydantic import Field, PositiveInt

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Context, Generation, plugin
from dsh_llm.seam import Json, Message, Text
from dsh_sessions.seam import Events, Fold

from ._config import Settings
from .seam import Caller

_KIND = "repeat-tool-reminder"


class Config(Settings):
    thresholds: tuple[PositiveInt, ...] = Field((3, 5, 8), min_length=1)
    """After this many identical calls in a row, and again after each multiple of the last."""
    include: tuple[str, ...] = ()
    """If set, only these tools are counted. A name may have `*`."""
    exclude: tuple[str, ...] = ("job_output", "terminal_read")
    """Tools that are not counted."""
    arguments_preview_chars: int = Field(500, ge=0)
    """How much of the arguments the reminder quotes."""


@dataclass
class _Streak:
    name: str = ""
    arguments: str = ""
    length: int = 0
    reminded_at: int = 0


_STREAK = Fold(_Streak)


def _called(streak: _Streak, call: Json) -> None:
    if streak.name != call["name"] or not _same(streak.arguments, call["arguments"]):
        streak.name, streak.arguments, streak.length, streak.reminded_at = call["name"], call["arguments"], 0, 0
    streak.length += 1


def _told(streak: _Streak, data: Json) -> None:
    kind = Message.from_json(data).kind
    if kind == _KIND:
        streak.reminded_at = streak.length
    elif kind == "user":
        streak.name, streak.length = "", 0


def _same(one: str, other: str) -> bool:
    try:
        return one == other or json.loads(one) == json.loads(other)
    except (ValueError, RecursionError):
        return False


_STREAK.on(Events.TOOL_CALL)(_called)
_STREAK.on(Events.USER_MESSAGE)(_told)


@plugin(config=Config)
def repeats(ctx: Context, config: Config) -> None:
    """Reminds the model when it repeats a call."""

    def watches(name: str) -> bool:
        included = not config.include or any(fnmatchcase(name, pattern) for pattern in config.include)
        return included and not any(fnmatchcase(name, pattern) for pattern in config.exclude)

    def remind(gen: Generation, caller: Caller) -> None:
        streak = _STREAK.of(caller.session)
        unremarked = range(streak.reminded_at + 1, streak.length + 1)
        if any(n in config.thresholds or n % max(config.thresholds) == 0 for n in unremarked) and watches(streak.name):
            text = (
                f"You have called {streak.name} {streak.length} times in a row with the same arguments: "
                f"{streak.arguments[: config.arguments_preview_chars]}\n"
                "That is unlikely to help. Use the result that you have, try another way, or say what blocks you."
            )
            Events.USER_MESSAGE.append(caller.session, Message("user", (Text(text),), kind=_KIND).to_json())

    ctx.on(BEFORE_STEP, remind)
