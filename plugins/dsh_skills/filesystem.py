"""Row `skill-filesystem`: the skills in the project's and the user's folders."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from glob import iglob
from pathlib import Path

from pydantic import BaseModel

from dsh_core import Context, Generation, plugin
from dsh_setup.seam import project_root

from ._files import Reader, homes
from .seam import SKILLS, Skill

_MAX_BYTES = 1048576


class Config(BaseModel):
    customSkillDirs: tuple[str, ...] = ()
    """More folders of skills, relative to the YAML file."""
    includeDefaultRoots: bool = True
    """With `false`, only `customSkillDirs` are searched."""
    dshHome: str | None = None
    """The first personal folder; by default `$DSH_HOME`."""
    agentsHome: str | None = None
    """The second personal folder; by default `$DSH_AGENTS_HOME`, or else `~/.agents`."""
    watch: bool = True
    """With `false`, the skills are read once for each working folder, and not before each step."""


class FolderSkills:
    def __init__(self, ctx: Context, config: Config, told: set[str]) -> None:
        self._config = config
        self._custom = [ctx.path(folder, "customSkillDirs") for folder in config.customSkillDirs]
        self._personal = [folder / "skills" for folder in homes(ctx, config.dshHome, config.agentsHome)]
        self._reader = Reader(self._parse, _MAX_BYTES, told)
        self._frozen: dict[Path, Mapping[str, Skill]] = {}

    async def list(self, gen: Generation, cwd: Path) -> Mapping[str, Skill]:
        if cwd in self._frozen:
            return self._frozen[cwd]
        roots = self._custom
        if self._config.includeDefaultRoots:
            project = project_root(cwd)
            roots = [project / ".dsh/skills", project / ".agents/skills", *roots, *self._personal]
            roots += [project / ".claude/skills", project / ".claude/commands"]
        skills: dict[str, Skill] = {}
        for root in roots:
            skills = self._in_root(gen, cwd, root) | skills
        skills = dict(sorted(skills.items()))
        if not self._config.watch:
            self._frozen[cwd] = skills
        return skills

    def _parse(self, path: Path, text: str) -> Skill:
        from ._skill_file import parse

        return parse(path, text, self._reader.tell)

    def _in_root(self, gen: Generation, cwd: Path, root: Path) -> dict[str, Skill]:
        skills: dict[str, Skill] = {}
        for path in self._files(root):
            if (skill := self._reader.read(gen, cwd, path)) and skills.setdefault(skill.name, skill) != skill:
                self._reader.tell(f"Skipped {path}: {skills[skill.name].path} has the same name. Rename one.")
        return skills

    def _files(self, root: Path) -> Iterator[str]:
        try:
            names = sorted(os.listdir(root))
        except OSError as error:
            if root in self._custom or not isinstance(error, FileNotFoundError | NotADirectoryError):
                self._reader.tell(f"Skipped the skill folder {root}: {error.strerror}.")
            return
        for name in names:
            path = f"{root}/{name}"
            if name.startswith(".") or name == "README.md":
                continue
            if name.endswith(".md") and not os.path.isdir(path):
                yield path
            elif root.parts[-2:] == (".claude", "commands"):  # there a folder is a namespace
                yield from (str(file) for file in sorted(Path(path).rglob("*.md")) if file.name != "README.md")
            elif file := next(filter(os.path.lexists, (f"{path}/SKILL.md", f"{path}/skill.md")), None):
                yield file
            elif any(iglob("*/SKILL.md", root_dir=path)):
                if Path(path) not in self._custom:
                    self._reader.tell(f"Skipped the skills inside {path}. Move them up, or add it to customSkillDirs.")
            else:
                yield f"{path}/SKILL.md"  # the reader tells of a folder that cannot be read


@plugin(provides=[SKILLS], config=Config)
async def filesystem(ctx: Context, config: Config) -> None:
    """Find skills in the project's and the user's folders."""
    ctx.provide(SKILLS, FolderSkills(ctx, config, await ctx.keep("skills/told", set[str])))
