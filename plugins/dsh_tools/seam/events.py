"""What is logged when one tool calls another, as `run_code` does. The model never sees these."""

from typing import NotRequired, TypedDict

from dsh_llm.seam import Json
from dsh_sessions.seam import EventType


class InnerCall(TypedDict):
    callId: str
    parentCallId: str
    name: str
    arguments: str


class InnerResult(TypedDict):
    callId: str
    parentCallId: str
    isError: bool
    text: str
    meta: NotRequired[Json]


INNER_CALL = EventType[InnerCall]("tool/inner-call")
"""The event that is logged when one tool calls another."""
INNER_RESULT = EventType[InnerResult]("tool/inner-result")
"""The event that holds the result of such a call."""
