"""What a tree says about itself as it runs."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .errors import Problem
from .keys import Event

Kind = Literal["start", "reload", "change", "refused", "fault", "warning"]
State = Literal["pending", "loading", "active", "failed", "draining", "unloading", "disposed"]


@dataclass(frozen=True, slots=True)
class Report:
    """`start`, `reload` and `change` (from code) are commits; a `fault` is a crashed task or disposer."""

    kind: Kind
    """`start`, `reload` or `change` (from code) for a commit; `refused`; `fault` for a task, disposer or listener
    that failed; or `warning`.
    """
    generation: int
    """The generation that is serving once this has happened."""
    message: str = ""
    """What happened, unless it was a commit."""
    started: tuple[str, ...] = ()
    """The ids of the rows that a commit started."""
    stopped: tuple[str, ...] = ()
    """A row that restarted is in both."""
    seconds: float = 0.0
    """How long a commit took."""
    problems: tuple[Problem, ...] = ()
    """The reasons for a refusal."""
    time: float = field(default_factory=time.time)
    """The Unix time."""
    row: str | None = field(default=None, kw_only=True)
    """For a fault, the row that it happened in."""
    raised_at: str = field(default="", kw_only=True)
    """For a fault, the `file:line` in Python."""

    @property
    def restart_for(self) -> tuple[Path, ...]:
        """For a refusal, the changed files that only a new process can take."""
        return tuple(problem.restart_for for problem in self.problems if problem.restart_for)

    def __str__(self) -> str:
        if self.kind == "refused":
            return f"change refused, generation {self.generation} still serves:\n{self.message}"
        if self.message:
            return self.message
        started, stopped = set(self.started), set(self.stopped)
        groups = {
            "restarted": [id for id in self.started if id in stopped],
            "started": [id for id in self.started if id not in stopped],
            "stopped": [id for id in self.stopped if id not in started],
        }
        parts = [f"{verb} {_some(ids)}" for verb, ids in groups.items() if ids] or ["no row restarted"]
        return f"generation {self.generation}: {'; '.join(parts)} ({self.seconds * 1000:.0f} ms)"


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:6]) + (f" and {len(ids) - 6} more" if len(ids) > 6 else "")


def log(report: Report) -> None:
    """Send what went wrong to the `dsh` logger."""
    if report.message:
        import logging

        logging.getLogger("dsh").warning("%s", report)


REPORT = Event[Report]("tree/report")
"""Emitted with each report. A listener that raises is skipped."""
STATE = Event[str, State]("tree/state")
"""Emitted with a row's id when one of its instances changes state."""
BEFORE_RELOAD = Event[()]("tree/before-reload")
"""Serial, before any file is read. A listener that answers with a reason refuses the reload."""
BEFORE_BUILD = Event[()]("tree/before-build")
"""The same, once a reload has read its files and before any of them runs. A later write cannot be in this reload."""
