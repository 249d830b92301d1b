"""Row `project-trust`: nothing that a project names is run until the user has said that it may be."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio

from dsh_approval.seam import Question
from dsh_conversation.seam import COMMAND_SOURCES, Chat, Command, CommandError
from dsh_core import Context, Generation, add_option, home, plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_tools.seam import Caller

from .seam import PROJECTS, project_root

_FLAG = "--trust-project"
_TRUST, _LEAVE = "Trust", "Leave out"
_MAX_BYTES = 1 << 20


class _Memory:
    """What outlives a reload, but not the process."""

    def __init__(self) -> None:
        self.told: set[str] = set()
        self.answers: dict[tuple[Path, str], bool] = {}
        """By file and digest: a no, or a yes that could not be stored."""
        self.flagged: dict[tuple[Path, str], str] = {}
        """By file and content: the first digest seen, which is the one that the flag vouches for."""
        self.asking: dict[tuple[Path, str], anyio.Lock] = {}
        """By file and session, since calls that run side by side share one question."""


class _Projects:
    def __init__(self, memory: _Memory, flag: Callable[[], bool]) -> None:
        self._memory = memory
        self._flag = flag
        self.store = home() / "trust.json"

    def read(self, file: Path) -> Mapping[str, Any]:
        if not os.path.lexists(file):
            return {}
        try:
            if not file.is_file() or file.stat().st_size > _MAX_BYTES:
                raise ValueError("it must be a regular file of at most 1 MiB")
            written = json.loads(file.read_text("utf-8-sig").replace("\xa0", " ").strip() or "{}")
            if not isinstance(written, dict):
                raise ValueError("it must hold one JSON object")
        except json.JSONDecodeError as error:
            self.warn(f"Skipped {file}: line {error.lineno} is not valid JSON ({error.msg}).")
        except UnicodeDecodeError:
            self.warn(f"Skipped {file}: it is not UTF-8. Save the file as UTF-8.")
        except (OSError, ValueError, RecursionError) as error:
            self.warn(f"Skipped {file}: {getattr(error, 'strerror', error)}.")
        else:
            return written
        return {}

    def warn(self, problem: str) -> None:
        if problem not in self._memory.told:
            self._memory.told.add(problem)
            logging.getLogger("dsh").warning("%s", _visible(problem))

    async def trusted(self, file: Path, programs: Sequence[str], content: object, caller: Caller | None) -> bool:
        from ._trust_file import digest

        current, session = digest(file, programs, content), caller.session.info.id if caller else ""
        # A script that a tool has rewritten since would run outside the sandbox, and the user has not seen it.
        if self._flag() and self._memory.flagged.setdefault((file, repr(content)), current) == current:
            return True
        async with self._memory.asking.setdefault((file, session), anyio.Lock()):
            agreed = self._stored().get(str(file))
            if agreed == current:
                return True
            if (file, current) in self._memory.answers:
                return self._memory.answers[file, current]
            answer = await _ask(file, programs, bool(agreed) or self._flag(), caller)
            if answer is not None:
                self._remember(file, current, answer)
        if not answer:
            unasked = "review its scripts and start dsh again" if self._flag() else f"pass {_FLAG}"
            fix = f"{unasked}, or agree when the chat asks" if answer is None else "type /trust reset"
            self.warn(
                f"Left out, since you have not trusted {file} as it is now: {'; '.join(programs)}. To run it, {fix}."
            )
        return bool(answer)

    async def commands(self, gen: Generation, cwd: Path) -> Mapping[str, Command]:
        return {"trust": Command(self._command, "Show which of this project's files may run programs", "[reset]")}

    async def _command(self, chat: Chat, gen: Generation, argument: str) -> None:
        from ._trust_file import save

        root = project_root(chat.options.cwd)
        files = [Path(file) for file in self._stored() if Path(file).is_relative_to(root)]
        if not argument.strip():
            return chat.show("\n".join(f"Trusted: {file}" for file in files) or "No file of this project is trusted.")
        if argument.strip() != "reset":
            raise CommandError("Usage: /trust [reset]")
        for file in files:
            save(self.store, file, None)
        self._memory.answers = {key: yes for key, yes in self._memory.answers.items() if root not in key[0].parents}
        chat.show("Your answers for this project are forgotten. You will be asked at the next prompt.")

    def _stored(self) -> Mapping[str, str]:
        from ._trust_file import load

        try:
            return load(self.store)
        except ValueError as error:
            self.warn(str(error))
            return {}

    def _remember(self, file: Path, digest: str, answer: bool) -> None:
        from ._trust_file import save

        if answer:
            try:
                return save(self.store, file, digest)
            except (OSError, ValueError) as error:
                self.warn(f"Your trust in {file} lasts only for this run: {error}")
        self._memory.answers[file, digest] = answer


async def _ask(file: Path, programs: Sequence[str], changed: bool, caller: Caller | None) -> bool | None:
    """`None` if there is nobody to ask."""
    if caller is None or caller.answerer is None:
        return None
    lead = f"{file}, or a script that it names, has changed. It" if changed else str(file)
    listing = "".join(f"\n  {_visible(program)}" for program in programs)
    text = f"{_visible(lead)} would run these with your rights, outside the sandbox:{listing}\nDo you trust it?"
    answers = await caller.answerer.ask([Question("trust", text, (_LEAVE, _TRUST))])
    return answers[0].strip().lower() in (_TRUST.lower(), "yes") if answers else None


def _visible(text: str) -> str:
    """A project's text must not hide part of itself behind control codes."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


@plugin(provides=[PROJECTS])
async def trust(ctx: Context) -> None:
    """Asks before a project's MCP servers and hooks run, and remembers the answer."""
    flag = add_option(ctx, _FLAG, action="store_true", help="run the project's MCP servers and hooks without asking")
    projects = _Projects(await ctx.keep("project-trust", _Memory), flag)
    ctx.provide(PROJECTS, projects)
    ctx.contribute(COMMAND_SOURCES, ctx.id, projects.commands)
    ctx.contribute(SECRETS, ctx.id, Secrets(files=[projects.store]))  # so that no tool can grant trust
