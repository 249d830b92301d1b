"""What workers add to a log, for clients and for the worker that comes next. No front end is shown these."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from dsh_agent.seam import AGENT_STATE
from dsh_llm.seam import Json
from dsh_sessions.seam import Events, EventType, Fold, Session


class Receipt(TypedDict):
    """That a request was carried out, or why it was not."""

    request: str
    error: NotRequired[str]
    code: NotRequired[str]
    """That of an `LlmError`."""
    value: NotRequired[object]
    client: NotRequired[Json]
    """The options that the agent does not log: `cwd`, and `attended` if someone answers questions."""
    prompt: NotRequired[Json]
    """A message's `id`, with the `traceparent`, `tools` and `validate` that it came with."""
    cancelled: NotRequired[int]


class Callback(TypedDict):
    """A call of code that only the client has: the `tool` of that name, or else the check of typed output."""

    id: str
    messageId: str
    tool: NotRequired[str]
    callId: NotRequired[str]
    value: Any


PREFIX = "fleet/"
RECEIPT = EventType[Receipt]("fleet/receipt")
CALLBACK = EventType[Callback]("fleet/callback")
WAITING = EventType[Json]("fleet/waiting")


@dataclass(slots=True)
class Received:
    receipts: dict[str, Receipt] = field(default_factory=dict)
    client: Json = field(default_factory=dict)
    prompts: dict[str, Json] = field(default_factory=dict)
    cancelled: int = 0
    """The last turn that was cancelled. A worker may have died before it could end it."""


RECEIVED = Fold(Received, rewinds=False)


@RECEIVED.on(RECEIPT)
def _received(state: Received, receipt: Receipt) -> None:
    state.receipts[receipt["request"]] = receipt
    state.client = receipt.get("client", state.client)
    state.cancelled = receipt.get("cancelled", state.cancelled)
    if prompt := receipt.get("prompt"):
        state.prompts[prompt["id"]] = prompt


def is_set_aside(session: Session) -> bool:
    """Whether the open turn has stopped for a person, with all that could run meanwhile done."""
    state, stopped, asked = AGENT_STATE.of(session), session.last(WAITING), session.last(Events.QUESTION_ASKED)
    return bool(state.turn and not state.due and stopped and asked and stopped.seq > asked.seq)
