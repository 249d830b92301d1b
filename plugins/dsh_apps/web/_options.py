"""A conversation's options: those that a page can choose, and those that its next turn will have."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from dsh_agent.seam import AGENT_STATE, CEILINGS, Options, Role
from dsh_conversation.seam import Conversation
from dsh_core import Generation
from dsh_llm.seam import Effort, Json
from dsh_sandbox.seam import MODES, POLICY, Mode
from dsh_sessions.seam import SESSIONS

from ._hub import Frame


class Choices(BaseModel, extra="forbid"):
    """What a page keeps with its draft, since the session's log has it only from the next turn."""

    model: str | None = None
    plan: bool | None = None
    sandbox: Mode | None = None
    reasoning_effort: Effort | None = None
    folders: list[Path] | None = None


def choose(conversation: Conversation, choices: Frame) -> None:
    given = {name: value for name, value in Choices(**choices) if value not in (None, "")}
    conversation.options = replace(conversation.options, **given)


def chosen(before: Options, now: Options) -> Frame:
    """What `choose` takes, to go from *before* to *now*."""
    changes = {name: value for name in Choices.model_fields if (value := getattr(now, name)) != getattr(before, name)}
    return Choices(**changes).model_dump(mode="json", exclude_none=True)


async def logged(gen: Generation, conversation: Conversation) -> Json:
    """The options in the session's log. A conversation that only shows a session has not taken them up yet."""
    if not conversation.id:
        return {}
    return AGENT_STATE.over(await gen[SESSIONS].read(conversation.id, conversation.options.cwd)).options


def in_force(gen: Generation, options: Options, logged: Json) -> Options:
    """*options* as a resume would fill them in, with the model and the sandbox that the role leaves."""
    folders = list(dict.fromkeys([*logged.get("folders", ()), *map(str, options.folders)]))
    resumed = options.with_json({**logged, **options.to_json(), "folders": folders})
    role = Role.of(gen, resumed)
    ceiling = _tightest(resumed.ceiling, role.sandbox, *gen.contributions(CEILINGS).values())
    sandbox = None
    if policies := gen.get(POLICY):
        asked_for = policies.resolve(gen, options.cwd, options.sandbox).mode
        sandbox = _tightest(asked_for, resumed.sandbox, ceiling)  # a resume keeps no mode that is looser
    return replace(resumed, model=resumed.model or role.model, sandbox=sandbox, ceiling=ceiling)


def _tightest(*modes: Mode | None) -> Mode | None:
    return next((mode for mode in MODES if mode in modes), None)
