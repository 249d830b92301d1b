"""What the user has sent that cannot join the agent's queue yet: a command that waits, and whatever follows one.

A command may send a prompt of its own or change the session, so later prompts must not be run before it. They are
logged here, where the agent does not look, and a conversation that finds them after a crash takes them up.
"""

from __future__ import annotations

from typing import TypedDict

from dsh_llm.seam import Json
from dsh_sessions.seam import Events, EventType, Fold


class Held(TypedDict):
    message: Json
    command: bool
    spec: Json


HOLD = EventType[Held]("conversation/held")
HELD = Fold(dict[str, Held], rewinds=False)
"""By message id, oldest first."""


@HELD.on(HOLD)
def _held(held: dict[str, Held], data: Held) -> None:
    held[data["message"]["id"]] = data


@HELD.on(Events.USER_MESSAGE)
def _delivered(held: dict[str, Held], data: Json) -> None:
    held.pop(data["id"], None)


@HELD.on(Events.WITHDRAWN)
def _withdrawn(held: dict[str, Held], data: Json) -> None:
    for id in data["ids"]:
        held.pop(id, None)
