"""What a name after a slash stands for: a contributed command, or a skill."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from dsh_agent.seam import Prompt
from dsh_core import Generation
from dsh_llm.seam import Text
from dsh_skills.seam import SKILLS, Skill

from ..seam import COMMANDS, Chat, Command


async def offered(gen: Generation, cwd: Path) -> dict[str, Command]:
    """Every command, then each skill that the user may call and whose name is free."""
    found = dict(gen.contributions(COMMANDS))
    for skill in await skills_in(gen, cwd):
        if skill.user_invocable:
            found.setdefault(skill.name, Command(partial(_use, skill), skill.description, "[TASK]"))
    return found


async def skills_in(gen: Generation, cwd: Path) -> list[Skill]:
    service = gen.get(SKILLS)
    return list((await service.list(gen, cwd)).values()) if service else []


async def _use(skill: Skill, chat: Chat, gen: Generation, task: str) -> Prompt:
    return Text(f"/{skill.name} {task}".strip()), Text(f"\n\n{skill.render()}")
