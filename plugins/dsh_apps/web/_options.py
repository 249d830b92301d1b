"""The options of a conversation that a page can choose."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from dsh_agent.seam import Options
from dsh_conversation.seam import Conversation
from dsh_llm.seam import Effort
from dsh_sandbox.seam import Mode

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
