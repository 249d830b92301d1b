"""Commands that change the session's model and rights."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import get_args

from dsh_agent.seam import in_force, modes_up_to
from dsh_core import Generation, command_name
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, Effort
from dsh_sandbox.seam import MODES

from ..seam import Chat, Command, CommandError


async def _model(chat: Chat, gen: Generation, spec: str) -> None:
    routes = gen.contributions(ROUTES)
    if "/" not in spec and spec not in routes:
        ready = {name: route for name, route in routes.items() if await route.configured(gen)}
        listed = [f"{name}/{model.id}" for name, route in ready.items() for model in route.models()]
        if not (found := [name for name in listed if spec.lower() in name.lower()]):
            raise CommandError(
                f"No provider that is set up lists {f'a model like {spec!r}' if spec else 'a model'}. "
                f"Name one as /model PROVIDER/MODEL, or store a key with `{command_name()} login`."
            )
        if (index := 0 if spec and len(found) == 1 else await chat.choose("Use which model?", found)) is None:
            return
        spec = found[index]
    choice = await gen[DEFAULT_MODEL].choose(gen, spec)
    chat.options = replace(chat.options, model=f"{choice.provider}/{choice.model}")
    chat.show(f"The model is now {chat.options.model}.")


async def _effort(chat: Chat, gen: Generation, level: str) -> None:
    levels: dict[str, Effort] = {name: name for name in get_args(Effort)}
    if level not in levels:
        raise CommandError(f"Give a level: {', '.join(levels)}.")
    chat.options = replace(chat.options, reasoning_effort=levels[level])
    chat.show(f"The reasoning effort is now {level}.")


async def _plan(chat: Chat, gen: Generation, task: str) -> str:
    chat.options = replace(chat.options, plan=bool(task) or not chat.options.plan)
    chat.show(
        "Plan mode is on: nothing changes until you approve a plan." if chat.options.plan else "Plan mode is off."
    )
    return task


async def _sandbox(chat: Chat, gen: Generation, typed: str) -> None:
    now = in_force(gen, chat.options)
    if not now.sandbox:
        raise CommandError("No row provides a sandbox. Enable the row 'sandbox-policy'.")
    allowed = modes_up_to(now.ceiling)
    if not typed:
        if (index := await chat.choose(f"The sandbox is {now.sandbox}. Use which mode?", allowed)) is None:
            return
        typed = allowed[index]
    if typed not in MODES:
        raise CommandError(f"Give a mode: {', '.join(MODES)}.")
    if typed not in allowed:
        raise CommandError(f"This session cannot be looser than {now.ceiling}.")
    chat.options = replace(chat.options, sandbox=MODES[MODES.index(typed)])
    chat.show(f"The sandbox is now {typed}." + (" Plan mode still keeps it read-only." if chat.options.plan else ""))


async def _add_dir(chat: Chat, gen: Generation, path: str) -> None:
    options = chat.options
    if not path:
        listed = "\n".join(map(str, options.folders))
        chat.show(listed or "No folder has been added. Name one, as in /add-dir ../library.")
        return
    if not os.path.isdir(folder := options.cwd / os.path.expanduser(path)):
        raise CommandError(f"{path} is not a folder, seen from {options.cwd}.")
    chat.options = replace(options, folders=tuple(dict.fromkeys((*options.folders, folder.resolve()))))
    chat.show(f"In workspace-write mode, this session may now write in {folder.resolve()} too.")


COMMANDS = {
    "model": Command(_model, "Choose the model", "[NAME]", anytime=True),
    "effort": Command(_effort, "Set how hard the model reasons", "LEVEL", anytime=True),
    "plan": Command(_plan, "Turn plan mode on or off, or plan a task", "[TASK]", anytime=True),
    "sandbox": Command(_sandbox, "Choose what tools may change", "[MODE]", anytime=True),
    "add-dir": Command(_add_dir, "Let tools write in one more folder", "[PATH]", anytime=True),
}
