"""Commands that show or start the work."""

from __future__ import annotations

from typing import cast

from dsh_agent.seam import AGENT_STATE, RUNNERS, Runner
from dsh_core import Generation
from dsh_tools.seam import JOBS

from ..catalog import skills_in
from ..seam import Chat, Command, CommandError, Conversation

INIT = """\
Write AGENTS.md at the root of this project, for a coding agent that has never seen it. If there is one, improve it.
First read the README, the build and CI files and a few source files. Then put down only what you have checked and \
what an agent could not guess: the commands to build, lint, test and run one test; how the code is laid out; and \
the conventions that differ from the language's usual ones. Keep it under 60 lines."""


async def _help(chat: Chat, gen: Generation, argument: str) -> None:
    commands, skills = await cast(Conversation, chat).commands(), await skills_in(gen, chat.options.cwd)
    chat.table(
        (f"/{name} {command.usage}", command.summary)
        for name, command in commands.items()
        if not (name in skills and command.summary == skills[name].description)  # /skills lists those
    )


async def _skills(chat: Chat, gen: Generation, argument: str) -> None:
    if skills := (await skills_in(gen, chat.options.cwd)).values():
        chat.table((f"/{s.name}" if s.user_invocable else f"{s.name} (model only)", s.description) for s in skills)
    else:
        chat.show("There are no skills. One is a file such as .agents/skills/NAME/SKILL.md.")


async def _init(chat: Chat, gen: Generation, wishes: str) -> str:
    return f"{INIT}\n\n{wishes}".strip()


async def _context(chat: Chat, gen: Generation, argument: str) -> None:
    sizes = dict(await (await chat.agent()).context())
    window = sizes.pop("window")
    sizes["free"] = max(0, window - sum(sizes.values()))
    chat.table((part, f"{n:>9,}", f"{n / window:>6.1%}", "█" * round(30 * n / window)) for part, n in sizes.items())
    chat.show(f"Estimated tokens of the next request, in a window of {window:,}.")


async def _compact(chat: Chat, gen: Generation, instructions: str) -> None:
    if not cast(Conversation, chat).id:
        raise CommandError("There is nothing to compact yet.")
    if not await cast(Runner, await chat.agent()).compact(instructions):
        chat.show("Nothing to compact.")


async def _jobs(chat: Chat, gen: Generation, argument: str) -> None:
    conversation = cast(Conversation, chat)
    service, session_id = gen.get(JOBS), conversation.id
    jobs = service.of(session_id) if service and session_id else {}
    subagents = dict(AGENT_STATE.of((await chat.agent()).session).subagents) if conversation.state.subagents else {}
    running = [*(id for id, job in jobs.items() if not job.done), *subagents]

    async def end(id: str) -> None:
        if id in jobs:
            await jobs[id].stop("killed by the user")
            return
        async with gen[RUNNERS].open(id, create=False) as subagent:
            subagent.withdraw()
            subagent.cancel()

    match argument.split():
        case [] if jobs or subagents:
            rows = [(id, job.status, job.label) for id, job in jobs.items()]
            rows += [(id, "running", description) for id, description in subagents.items()]
            chat.table((id, status, " ".join(label.split())[:200]) for id, status, label in rows)
        case []:
            chat.show("There are no background jobs.")
        case ["kill", "all"]:
            for id in running:
                await end(id)
            chat.show(f"Ended {', '.join(running)}." if running else "No job is running.")
        case ["kill", id] if id in running:
            await end(id)
            chat.show(f"Ended {id}.")
        case _:
            raise CommandError(f"Write /jobs kill ID, or /jobs kill all. Running: {', '.join(running) or 'none'}.")


COMMANDS = {
    "help": Command(_help, "List the commands", anytime=True),
    "skills": Command(_skills, "List the skills", anytime=True),
    "init": Command(_init, "Have the model write AGENTS.md for this project", "[WISHES]"),
    "context": Command(_context, "Show what fills the context window", anytime=True),
    "compact": Command(_compact, "Replace the older history with a summary", "[WHAT TO KEEP]"),
    "jobs": Command(_jobs, "List the background jobs and subagents, or end one", "[kill ID]", anytime=True),
}
