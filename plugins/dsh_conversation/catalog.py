"""Which commands there are, and which of them a line names."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dsh_core import Generation
from dsh_llm.seam import Text
from dsh_skills.seam import SKILLS, Skill

from .seam import COMMAND_SOURCES, COMMANDS, Chat, Command

_LINE = re.compile(r"/([\w:.-]+)(?:\s+(.*))?", re.DOTALL)


def split(text: str) -> tuple[str, str] | None:
    """The name and the argument, if *text* has the form of a command. A path such as `/etc/hosts` has not."""
    match = _LINE.fullmatch(text)
    return (match[1], (match[2] or "").strip()) if match else None


async def commands_in(gen: Generation, cwd: Path) -> dict[str, Command]:
    found: dict[str, Command] = {}
    for key, source in gen.contributions(COMMAND_SOURCES).items():
        try:
            offered = await source(gen, cwd)
        except Exception as error:  # one source must not take /help and /reload with it
            logging.getLogger("dsh").warning("The commands of %r are left out: %s", key, error)
            continue
        found |= {name: command for name, command in offered.items() if name not in found}
    found |= gen.contributions(COMMANDS)
    for name, skill in (await skills_in(gen, cwd)).items():
        if skill.user_invocable:
            found.setdefault(name, Command(partial(_use, skill), skill.description, "[TASK]"))
    return found


async def skills_in(gen: Generation, cwd: Path) -> Mapping[str, Skill]:
    return await skills.list(gen, cwd) if (skills := gen.get(SKILLS)) else {}


async def _use(skill: Skill, chat: Chat, gen: Generation, task: str) -> tuple[Text, Text]:
    """What was typed is a block of its own, and the first, so that a transcript can show it alone."""
    return Text(f"/{skill.name} {task}".strip()), Text(skill.render(arguments=task))
