"""A stream's tool events, with their parts as attributes."""

from __future__ import annotations

from typing import Any

from pydantic_core import from_json

from dsh_llm.seam import Json, Message
from dsh_sessions.seam import Events, LogEvent
from dsh_tools.seam import ToolResult

from .seam import AgentEvent


class _View(LogEvent):
    """It is still the logged event, and equal to it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LogEvent) and self.to_json() == other.to_json()


class ToolStarted(_View):
    """A `tool/call` event."""

    @property
    def call_id(self) -> str:
        return str(self.data["callId"])

    @property
    def name(self) -> str:
        return str(self.data["name"])

    @property
    def arguments(self) -> Json:
        """Empty if the model did not write a JSON object."""
        try:
            arguments: Any = from_json(self.data["arguments"])
        except ValueError:
            return {}
        return arguments if isinstance(arguments, dict) else {}


class ToolFinished(_View):
    """The `tool/result` event of a call that started."""

    call: ToolStarted

    @property
    def call_id(self) -> str:
        return self.call.call_id

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def result(self) -> ToolResult:
        message = Message.from_json(self.data["message"])
        return ToolResult(message.content, message.is_error, self.data.get("meta"))


def typed(event: AgentEvent, started: dict[str, ToolStarted]) -> AgentEvent:
    """*event*, as one of the types above if it can be. *started* keeps the calls that have no result yet."""
    if not isinstance(event, LogEvent):
        return event
    if call := Events.TOOL_CALL.of(event):
        started[call["callId"]] = ToolStarted(event.type, event.seq, event.time, event.data)
        return started[call["callId"]]
    if (result := Events.TOOL_RESULT.of(event)) and (start := started.pop(result["message"]["toolCallId"], None)):
        finished = ToolFinished(event.type, event.seq, event.time, event.data)
        object.__setattr__(finished, "call", start)
        return finished
    return event
