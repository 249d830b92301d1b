"""Tell the agent's changes from those that the user made during its turn, by when each file was last changed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dsh_sessions.seam import Events, LogEvent

from ._store import Change, Changes

CLOCK_LAG_MS = 20
"""A file's time comes from a clock that ticks less often than the log's."""


@dataclass
class Activity:
    """What the tools of one turn did."""

    ran_command: bool
    began: int = 0
    spans: list[tuple[int, int]] = field(default_factory=list)
    """When a call was running, and not waiting for a person, in Unix milliseconds."""
    named: set[str] = field(default_factory=set)
    """The paths that results say were changed."""

    def covers(self, time: int) -> bool:
        return any(start - CLOCK_LAG_MS <= time <= end for start, end in self.spans)


def activity(events: Sequence[LogEvent], turn: int, *, ran_command: bool) -> Activity:
    found = Activity(ran_command)
    running: dict[str, int] = {}
    askers: dict[str, str] = {}

    def stop(call_id: str, time: int) -> None:
        if call_id in running:
            found.spans.append((running.pop(call_id), time))

    for event in _of_turn(events, turn):
        if event.type == Events.TURN_START:
            found.began = found.began or event.time
        elif call := Events.TOOL_CALL.of(event):
            running[call["callId"]] = event.time
        elif resumed := Events.TOOL_RESUMED.of(event):
            running[resumed["callId"]] = event.time
        elif question := Events.QUESTION_ASKED.of(event):
            askers[question["id"]] = question["callId"]
            stop(question["callId"], event.time)
        elif (answer := Events.QUESTION_ANSWERED.of(event)) and answer["id"] in askers:
            running[askers[answer["id"]]] = event.time
        elif result := Events.TOOL_RESULT.of(event):
            if result.get("error", {}).get("name") == "Interrupted":
                # It was logged on opening the session again, which may be days after the call stopped.
                found.ran_command = True
                continue
            stop(result["message"]["toolCallId"], event.time)
            if isinstance(path := (result.get("meta") or {}).get("path"), str):
                found.named.add(path)
    return found


def sort_out(changes: Changes, tools: Activity, workspace: Path, cwd: Path) -> tuple[dict[str, Change], list[str]]:
    """The changes that are or may be the agent's, and which of those someone else may have had a hand in."""
    named = {os.path.realpath(cwd / path) for path in tools.named}
    ours, unsure = {}, []
    for path, change in changes.items():
        file = workspace / path
        possible = tools.ran_command or str(file) in named
        try:
            in_a_call = any(map(tools.covers, _times_of_change(workspace, path, tools.began)))
        except OSError:  # a deleted file has no time, and bringing it back overwrites nothing
            in_a_call = possible
        if in_a_call or possible:
            ours[path] = change
            if not in_a_call:
                unsure.append(path)
    return ours, unsure


def _times_of_change(workspace: Path, path: str, began: int) -> list[int]:
    """When *path* may have changed. A file that is older than the turn came with a folder that was moved."""
    own = _ctime(workspace / path)
    return [own] if own >= began else [own, *(_ctime(workspace / folder) for folder in Path(path).parents[:-1])]


def _ctime(path: Path) -> int:
    return path.lstat().st_ctime_ns // 1_000_000


def _of_turn(events: Sequence[LogEvent], turn: int) -> Sequence[LogEvent]:
    for index in reversed(range(len(events))):
        if (start := Events.TURN_START.of(events[index])) and start["turn"] == turn:
            return events[index:]
    return ()
