"""The set-up seam: checks for `dsh doctor`, and the user's trust in what a project would run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from dsh_core import Generation, Point

__all__ = ["DOCTOR", "Diagnosis", "Examination"]


class Diagnosis(NamedTuple):
    """One line of `dsh doctor`. People paste these, so it holds no secret."""

    subject: str
    state: Literal["ok", "warning", "broken"]
    """`warning` is for what the harness can do without. Anything `broken` makes the exit code 1."""
    detail: str
    fix: str = ""


Examination = Callable[[Generation, Path], Awaitable[Iterable[Diagnosis]]]
"""Takes the working folder. Only `dsh doctor` calls it, so it may start programs and import what it needs."""

DOCTOR = Point[Examination]("setup/doctor")
