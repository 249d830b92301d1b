"""Row `chat-commands`: the slash commands that come with the chat."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import get_args

from dsh_core import BEFORE_RELOAD, CompositionError, Context, Generation, Tree, plugin
from dsh_llm.seam import DEFAULT_MODEL, ROUTES, Effort
from dsh_sandbox.seam import APPROVE_RELOAD
from dsh_sessions.seam import SESSIONS, Session

from ..seam import COMMANDS, Chat, Command, CommandError
from ..skills import skills_in
from ..words import unrewound

_KEYS = (
    ("Enter", "Send. During a turn, the message steers it"),
    ("Alt-Enter, Ctrl-J, \\ Enter", "New line"),
    ("Tab", "Complete a /command or an @file"),
    ("Up, Down", "Earlier messages"),
    ("Ctrl-C", "Stop the turn, or clear the input. Twice: leave"),
    ("Ctrl-D", "Leave"),
)


async def _help(chat: Chat, gen: Generation, argument: str) -> None:
    rows = [(f"/{name} {command.usage}", command.summary) for name, command in gen.contributions(COMMANDS).items()]
    chat.table([*rows, ("", ""), *_KEYS])


async def _model(chat: Chat, gen: Generation, spec: str) -> None:
    routes = gen.contributions(ROUTES)
    if "/" not in spec and spec not in routes:
        ready = {name: route for name, route in routes.items() if await route.configured(gen)}
        listed = [f"{name}/{model.id}" for name, route in ready.items() for model in route.models()]
        if not (found := [name for name in listed if spec.lower() in name.lower()]):
            raise CommandError(
                f"No provider that is set up lists {f'a model like {spec!r}' if spec else 'a model'}. "
                "Name one as /model PROVIDER/MODEL, or store a key with `dsh login`."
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


async def _new(chat: Chat, gen: Generation, argument: str) -> None:
    await chat.switch(None)
    chat.show("This is a new session. /resume goes back to an earlier one.")


async def _resume(chat: Chat, gen: Generation, id: str) -> None:
    if not id:
        sessions = [info for info in await gen[SESSIONS].list(chat.options.cwd) if info.title and not info.parent]
        if not sessions:
            raise CommandError("This folder has no session to resume.")
        labels = [f"{time.strftime('%b %d %H:%M', time.localtime(s.updated / 1000))}  {s.title}" for s in sessions]
        if (index := await chat.choose("Resume which session?", labels)) is None:
            return
        id = sessions[index].id
    await chat.switch(id)
    chat.show(f"\nResumed {id}.")


async def _compact(chat: Chat, gen: Generation, argument: str) -> None:
    if not await (await chat.agent()).compact():
        chat.show("Nothing was compacted.")


async def _rewind(chat: Chat, gen: Generation, back: str) -> None:
    session = (await chat.agent()).session
    if not (turns := _turns(session)):
        raise CommandError("There is no turn to take back.")
    if back and back not in map(str, range(1, len(turns) + 1)):
        raise CommandError(f"Give the number of turns to take back, from 1 to {len(turns)}.")
    index = int(back) - 1 if back else await chat.choose("Go back to before which message?", [t for _, t in turns])
    if index is not None:
        before, prompt = turns[index]
        session.rewind(before)
        chat.show(f"Took back {index + 1} turn{'s' * bool(index)}. Files stay as they are.")
        chat.draft(prompt)


def _turns(session: Session) -> list[tuple[int, str]]:
    """For each turn that led here, newest first: the turn that it followed, and its prompt."""
    numbers, prompts = [0], dict[int, str]()
    for event in unrewound(session.events):
        if event.type == "turn/start":
            numbers.append(event.data["turn"])
        elif event.type == "user/message" and event.data.get("source", {}).get("kind") == "user":
            prompts.setdefault(
                numbers[-1], next((part["text"] for part in event.data["content"] if "text" in part), "")
            )
    return [(before, prompts.get(turn, "")) for before, turn in pairwise(numbers)][::-1]


async def _plan(chat: Chat, gen: Generation, task: str) -> str:
    chat.options = replace(chat.options, plan=bool(task) or not chat.options.plan)
    chat.show(
        "Plan mode is on: nothing changes until you approve a plan." if chat.options.plan else "Plan mode is off."
    )
    return task


async def _list_skills(chat: Chat, gen: Generation, argument: str) -> None:
    if skills := (await skills_in(gen, chat.options.cwd)).values():
        chat.table((f"/{s.name}" if s.user_invocable else f"{s.name} (model only)", s.description) for s in skills)
    else:
        chat.show("There are no skills. One is a file such as .agents/skills/NAME/SKILL.md.")


async def _context(chat: Chat, gen: Generation, argument: str) -> None:
    sizes = dict(await (await chat.agent()).context())
    window = sizes.pop("window")
    sizes["free"] = max(0, window - sum(sizes.values()))
    chat.table((part, f"{n:>9,}", f"{n / window:>6.1%}", "█" * round(30 * n / window)) for part, n in sizes.items())
    chat.show(f"Estimated tokens of the next request, in a window of {window:,}.")


async def _tree(tree: Tree, chat: Chat, gen: Generation, argument: str) -> None:
    depths: dict[str | None, int] = {None: -1}
    rows = []
    for row in tree.rows():
        depths[row.id] = depths.get(row.parent, -1) + 1
        since = f"since gen {row.generation}" if row.generation else ""
        rows.append(("  " * depths[row.id] + row.id, row.state, since, ", ".join(row.provides)))
    rows += [(row.id, row.state, f"since gen {row.generation}", ", ".join(row.holders)) for row in tree.draining()]
    chat.table(rows)


async def _reload(tree: Tree, chat: Chat, gen: Generation, argument: str) -> None:
    if reason := await gen.serial(BEFORE_RELOAD):
        chat.show(str(reason))
        if await chat.choose("Accept that, and reload?", ["No", "Yes"]) != 1:
            return
        gen.emit(APPROVE_RELOAD)
    with suppress(CompositionError):  # the tree reports the outcome, either way
        await tree.reload()


async def _exit(chat: Chat, gen: Generation, argument: str) -> None:
    chat.exit()


@plugin
def commands(ctx: Context) -> None:
    """The chat's own slash commands."""
    for name, command in {
        "help": Command(_help, "List commands and keys", anytime=True),
        "model": Command(_model, "Choose the model", "[NAME]", anytime=True),
        "effort": Command(_effort, "Set how hard the model reasons", "LEVEL", anytime=True),
        "new": Command(_new, "Begin a new session"),
        "resume": Command(_resume, "Go back to an earlier session", "[ID]"),
        "compact": Command(_compact, "Replace the older history with a summary"),
        "rewind": Command(_rewind, "Take back the last turns", "[COUNT]"),
        "plan": Command(_plan, "Turn plan mode on or off, or plan a task", "[TASK]", anytime=True),
        "skills": Command(_list_skills, "List the skills", anytime=True),
        "context": Command(_context, "Show what fills the context window", anytime=True),
        "tree": Command(partial(_tree, ctx.tree), "Show the running plugins", anytime=True),
        "reload": Command(partial(_reload, ctx.tree), "Reread the composition and changed plugins", anytime=True),
        "exit": Command(_exit, "Leave", anytime=True),
    }.items():
        ctx.contribute(COMMANDS, name, command)
