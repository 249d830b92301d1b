"""The kernel's rows and reports as frames. Free text is masked again, for secrets that have since become known."""

from __future__ import annotations

from collections.abc import Sequence

from dsh_core import Problem, Report, RowInfo, mask
from dsh_sandbox.seam import HeldChange

from ._hub import Frame
from ._paths import near

_COMMANDS = "apps/commands"
_ROW = ("id", "name", "parent", "group", "generation", "provides", "inject", "uses", "providers", "events")
_REPORT = ("kind", "generation", "started", "stopped", "seconds", "time", "row")


def row(info: RowInfo, slash_commands: Sequence[str] = ()) -> Frame:
    contributions = dict(info.contributions)
    if slash_commands:
        contributions[_COMMANDS] = (*contributions.get(_COMMANDS, ()), *slash_commands)
    return {name: getattr(info, name) for name in _ROW} | {
        "state": "degraded" if info.state == "active" and info.causes else info.state,
        "where": near(info.where),
        "causes": [{"where": near(cause.where), "message": near(cause.message)} for cause in info.causes],
        "contributions": contributions,
        "effects": _masked(info.effects),
        "holders": _masked(info.holders),
    }


def report(past: Report, changes: list[Frame]) -> Frame:
    """*changes* are the values that it edited."""
    return {name: getattr(past, name) for name in _REPORT} | {
        "message": near(mask(past.message)),
        "raisedAt": near(past.raised_at),
        "problems": list(map(_problem, past.problems)),
        "changes": changes,
    }


def held_change(change: HeldChange) -> Frame:
    lines = change.diff.split("\n")[2:]  # less the two that name the file
    return {"path": near(str(change.path)), "lines": lines, "version": change.version, "masked": change.masked}


def _problem(problem: Problem) -> Frame:
    return {
        "where": near(problem.where),
        "raisedAt": near(problem.raised_at),
        "row": problem.row,
        "stage": problem.stage,
        "message": near(mask(problem.message)),
    }


def _masked(labels: tuple[str, ...]) -> list[str]:
    return mask("\0".join(labels)).split("\0") if labels else []  # one call, since each gathers the secrets anew
