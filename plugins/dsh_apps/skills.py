"""Skills as the user calls them, by `/name`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from dsh_core import Generation
from dsh_llm.seam import Text
from dsh_skills.seam import SKILLS, Skill


async def skills_in(gen: Generation, cwd: Path) -> Mapping[str, Skill]:
    return await skills.list(gen, cwd) if (skills := gen.get(SKILLS)) else {}


async def invocable(gen: Generation, cwd: Path) -> dict[str, Skill]:
    return {name: skill for name, skill in (await skills_in(gen, cwd)).items() if skill.user_invocable}


def using(skill: Skill, task: str) -> tuple[Text, Text]:
    """What was typed is a block of its own, and the first, so that a transcript can show it alone."""
    return Text(f"/{skill.name} {task}".strip()), Text(f"\n\n{skill.render()}")
