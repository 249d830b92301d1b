"""The skill seam: instructions for one kind of task, listed by name and loaded on demand."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dsh_core import Generation, Service

__all__ = ["SKILLS", "Skill", "Skills"]

_PLACEHOLDER = r"\$ARGUMENTS(?:\[(?P<index>\d{1,3})\]|\b)|\$(?P<number>[1-9])\b|(?P<folder>\$\{CLAUDE_SKILL_DIR\})"


@dataclass(frozen=True, slots=True)
class Skill:
    """Instructions that are listed by name and description, and loaded on demand."""

    name: str
    description: str
    body: str
    path: Path
    when_to_use: str = ""
    model_invocable: bool = True
    user_invocable: bool = True
    """Whether a front end should offer it as `/name`."""

    def render(self, *, arguments: str = "") -> str:
        """What the model is given when the skill is loaded, by the `skill` tool or by the user.

        *arguments* is what the user typed after its name. It replaces `$ARGUMENTS`, and its words `$ARGUMENTS[0]` on.
        In a file of `.claude/commands` they are also `$1` on; elsewhere that is too likely to be a shell's or a price.
        """
        try:
            words = shlex.split(arguments)
        except ValueError:  # an apostrophe
            words = arguments.split()
        is_command = "/.claude/commands/" in self.path.as_posix()

        def value(found: re.Match[str]) -> str:
            if found["folder"]:
                return str(self.path.parent)
            if found["number"]:
                return "".join(words[int(found["number"]) - 1 :][:1]) if is_command and words else found[0]
            return "".join(words[int(found["index"]) :][:1]) if found["index"] else arguments

        body = re.sub(_PLACEHOLDER, value, self.body)
        return f"Skill {self.name}. Its relative paths start from {self.path.parent}.\n\n{body}"


class Skills(Protocol):
    """A source of skills. It is asked at every step."""

    async def list(self, gen: Generation, cwd: Path) -> Mapping[str, Skill]:
        """The skills in force in *cwd*, by name, in order of name. Cheap enough to call at every step."""


SKILLS = Service[Skills]("skills")
"""The service of the row `skill-filesystem`. Replace that row to take skills from somewhere else."""
