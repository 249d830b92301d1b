"""What a name after a slash stands for: a contributed command, or a skill."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from dsh_agent.seam import Prompt
from dsh_core import Generation
from dsh_skills.seam import Skill

from ..seam import COMMANDS, Chat, Command
from ..skills import invocable, using


async def offered(gen: Generation, cwd: Path) -> dict[str, Command]:
    """Every command, then each skill that the user may call and whose name is free."""
    found = dict(gen.contributions(COMMANDS))
    for name, skill in (await invocable(gen, cwd)).items():
        found.setdefault(name, Command(partial(_use, skill), skill.description, "[TASK]"))
    return found


async def _use(skill: Skill, chat: Chat, gen: Generation, task: str) -> Prompt:
    return using(skill, task)
