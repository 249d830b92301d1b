"""The skill seam: instructions for one kind of task, listed by name and loaded on demand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dsh_core import Generation, Service

__all__ = ["SKILLS", "Skill", "Skills"]


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str
    path: Path
    when_to_use: str = ""
    model_invocable: bool = True
    user_invocable: bool = True
    """Whether a front end should offer it as `/name`."""

    def render(self) -> str:
        """What the model is given when the skill is loaded, by the `skill` tool or by the user."""
        return f"Skill {self.name}. Its relative paths start from {self.path.parent}.\n\n{self.body}"


class Skills(Protocol):
    async def list(self, gen: Generation, cwd: Path) -> Mapping[str, Skill]:
        """The skills in force in *cwd*, by name, in order of name. Cheap enough to call at every step."""


SKILLS = Service[Skills]("skills")
