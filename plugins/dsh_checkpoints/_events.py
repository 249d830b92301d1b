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
SUBAGENT = EventType[Saved]("checkpoint/subagent")
"""What a subagent in the background changed after the turn that started it. It counts with the newest turn."""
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
    saved_before: dict[int, int] = field(default_factory=dict)
    """The same for when each turn began. Restores lie between the two."""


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
    _count_with(timeline, data["turn"])  # if the turn was cut off, its checkpoint is finished late


@TIMELINE.on(SUBAGENT)
def _subagent_saved(timeline: Timeline, data: Saved) -> None:
    timeline.saved.append(data)
    _count_with(timeline, data["turn"])


def _count_with(timeline: Timeline, turn: int) -> None:
    """Make what has just been saved a part of *turn*, though that may have ended."""
    timeline.saved_by.update({ended: len(timeline.saved) for ended in timeline.saved_by if ended >= turn})
    timeline.saved_before.update({began: len(timeline.saved) for began in timeline.saved_before if began > turn})


@TIMELINE.on(RESTORE)
def _restored(timeline: Timeline, data: Saved) -> None:
    timeline.saved.append(data)


@TIMELINE.on(MISSED)
def _missed(timeline: Timeline, data: Missed) -> None:
    timeline.open = None
    timeline.missed[data["turn"]] = data["reason"]


@TIMELINE.on(Events.TURN_START)
def _turn_started(timeline: Timeline, data: Json) -> None:
    timeline.saved_before[data["turn"]] = len(timeline.saved)


@TIMELINE.on(Events.TURN_END)
def _turn_ended(timeline: Timeline, data: Json) -> None:
    timeline.saved_by[data["turn"]] = len(timeline.saved)
