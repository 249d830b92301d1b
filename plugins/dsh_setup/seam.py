"""The set-up seam: checks for `dsh doctor`, and the user's trust in what a project would run."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from dsh_core import Generation, Point, Service

if TYPE_CHECKING:
    from dsh_tools.seam import Caller

__all__ = ["DOCTOR", "PROJECTS", "Diagnosis", "Examination", "Projects", "project_root"]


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
"""The checks of `dsh doctor`, each under its row's id."""


class Projects(Protocol):
    """The files in which a project names programs to run."""

    def read(self, file: Path) -> Mapping[str, Any]:
        """The JSON object in *file*. It is empty if there is no file, or a bad one, of which the user is told."""

    async def trusted(self, file: Path, programs: Sequence[str], content: object, caller: Caller | None) -> bool:
        """Whether the user lets *file* run its programs. *caller*'s user is asked once for each *content*.

        *programs* has a line to show for each. A change to a script of the project that one names counts as a change
        of *content*. With nobody to ask, the answer is no, and a warning says what was left out.
        """

    def warn(self, problem: str) -> None:
        """Tell the user, once."""


PROJECTS = Service[Projects]("projects")
"""The service of the row `project-trust`."""


def project_root(cwd: Path, markers: Sequence[str] = (".git",)) -> Path:
    """The nearest folder at or above *cwd* that holds a marker, or else *cwd*."""
    for folder in _lineage(cwd):  # it runs several times a step, and `access` is the cheapest way to ask
        for marker in markers:
            if os.access(f"{folder}/{marker}", os.F_OK):
                return folder
    return cwd


@lru_cache(maxsize=256)
def _lineage(folder: Path) -> tuple[Path, ...]:
    return folder, *folder.parents
