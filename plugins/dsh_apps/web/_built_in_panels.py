"""The panels that come with dsh. They use only the seams, as a plugin's would."""

from __future__ import annotations

from dsh_agent.seam import in_force
from dsh_checkpoints.seam import CHECKPOINTS, CheckpointError
from dsh_conversation.seam import CommandError, Conversation, Diff, Table, fenced
from dsh_core import Generation
from dsh_sessions.seam import SessionError
from dsh_tools.seam import JOBS

from ..seam import Action, Panel

Parts = list[str | Table | Diff | Action]
_MEANINGS = {
    "read-only": "Tools change no file unless you allow it.",
    "workspace-write": "Tools may write in these folders, and must ask for more.",
    "danger-full-access": "Tools run with all your rights, in no sandbox.",
}


async def _changes(chat: Conversation, gen: Generation) -> Parts:
    if not (checkpoints := gen.get(CHECKPOINTS)):
        return ["Changes to files are not recorded. Enable the row `checkpoints`."]
    if not chat.id:
        return ["This session has changed no file."]
    try:
        async with chat.use(create=False) as agent:
            diff = await checkpoints.diff(agent.session, None)
            restorable = checkpoints.turns(agent.session)
    except (CheckpointError, SessionError) as error:
        raise CommandError(str(error)) from error
    actions = [Action("Rewind…", "/rewind"), Action("Undo the last restore", "/rewind undo")] if restorable else []
    return [*actions, Diff(diff) if diff else "No file differs from when this session began."]


async def _jobs(chat: Conversation, gen: Generation) -> Parts:
    jobs = service.of(chat.id) if (service := gen.get(JOBS)) and chat.id else {}
    parts: Parts = []
    for id, job in reversed(list(jobs.items())):
        parts.append(f"**{id}** · {job.status}\n\n{fenced(job.label)}")
        if not job.done:
            parts.append(Action(f"Kill {id}", f"/jobs kill {id}"))
    parts += [f"A subagent is at work in session `{id}`." for id in sorted(chat.state.subagents)]
    return parts or ["There are no background jobs."]


async def _rights(chat: Conversation, gen: Generation) -> Parts:
    options = in_force(gen, chat.options)
    if not (mode := options.sandbox):
        return ["This composition has no sandbox policy."]
    parts: Parts = [f"The sandbox is **{mode}**. {_MEANINGS[mode]}"]
    if mode == "workspace-write":
        parts.append(fenced("\n".join(map(str, (options.cwd, *options.folders)))))
        parts.append("`/add-dir PATH` adds a folder.")
    if options.ceiling:
        parts.append(f"This session cannot be looser than **{options.ceiling}**.")
    if options.plan:
        parts.append("**Plan first** is on, so nothing changes until you approve a plan.")
    return [*parts, Action("Change the sandbox…", "/sandbox")]


BUILT_IN = {"changes": Panel("Changes", _changes), "jobs": Panel("Jobs", _jobs), "rights": Panel("Rights", _rights)}
