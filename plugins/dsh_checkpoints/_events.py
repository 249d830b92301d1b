"""What checkpoints add to a session's log. The files themselves are in the store, named here by commit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from dsh_llm.seam import Json
from dsh_sessions.seam import Events, EventType, Fold


class Start(TypedDict):
    turn: int
    workspace: str
    commit: str
    skipped: list[str]
    hidden: list[str]


class Saved(TypedDict):
    workspace: str
    turn: NotRequired[int]
    """Missing from a restore."""
    commit: NotRequired[str]
    """Missing if nothing changed."""
    unsure: NotRequired[list[str]]
    """Files that were last changed while no tool was running."""


class Missed(TypedDict):
    turn: int
    reason: str


START = EventType[Start]("checkpoint/start")
COMMAND = EventType[Json]("checkpoint/command")
"""The turn runs something that may change any file, not only one that it names."""
END = EventType[Saved]("checkpoint/end")
RESTORE = EventType[Saved]("checkpoint/restore")
MISSED = EventType[Missed]("checkpoint/missed")


@dataclass
class Timeline:
    """A rewind of the conversation moves no file, so none of this follows one."""

    open: Start | None = None
    ran_command: bool = False
    saved: list[Saved] = field(default_factory=list)
    missed: dict[int, str] = field(default_factory=dict)
    saved_by: dict[int, int] = field(default_factory=lambda: {0: 0})
    """For each turn that has ended, how many of `saved` there were by then."""


TIMELINE = Fold(Timeline, rewinds=False)


@TIMELINE.on(START)
def _started(timeline: Timeline, data: Start) -> None:
    timeline.open, timeline.ran_command = data, False


@TIMELINE.on(COMMAND)
def _commanded(timeline: Timeline, data: Json) -> None:
    timeline.ran_command = True


@TIMELINE.on(END)
def _ended(timeline: Timeline, data: Saved) -> None:
    timeline.open = None
    if "commit" in data:
        timeline.saved.append(data)
    for turn in timeline.saved_by:
        if turn >= data["turn"]:  # the turn was cut off, and its checkpoint is finished late
            timeline.saved_by[turn] = len(timeline.saved)


@TIMELINE.on(RESTORE)
def _restored(timeline: Timeline, data: Saved) -> None:
    timeline.saved.append(data)


@TIMELINE.on(MISSED)
def _missed(timeline: Timeline, data: Missed) -> None:
    timeline.open = None
    timeline.missed[data["turn"]] = data["reason"]


@TIMELINE.on(Events.TURN_END)
def _turn_ended(timeline: Timeline, data: Json) -> None:
    timeline.saved_by[data["turn"]] = len(timeline.saved)
