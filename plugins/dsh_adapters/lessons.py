"""What a server's refusals teach about the requests that it takes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dsh_llm.seam import LlmError, Message, Request, ToolCall

from .errors import counts_output, stated_output_cap, stated_window
from .wire import Call


class Lessons(NamedTuple):
    """Each only ever tightens, so a request is sent again only so often."""

    max_tokens: int | None = None
    context_window: int | None = None
    takes_turns: bool = False
    one_call_at_a_time: bool = False
    no_system_role: bool = False

    def after(self, refusal: LlmError, call: Call) -> Lessons:
        """These and what *refusal* adds, which is only what may let the same conversation through."""
        words = str(refusal)
        cap, window = stated_output_cap(words), stated_window(refusal)
        if cap and cap < call.required_max_tokens:
            return self._replace(max_tokens=cap)
        if window and window < (self.context_window or call.model.context_window):
            has_room = call.prompt_tokens < window * 0.75  # else the history must be compacted
            return self._replace(context_window=window) if has_room and counts_output(refusal) else self
        if re.search(r"(?i)roles must alternate", words) and not call.takes_turns:
            return self._replace(takes_turns=True)
        if re.search(r"(?i)only supports single tool.calls", words):
            return self._replace(one_call_at_a_time=True)
        if re.search(r"(?i)system role (is )?not supported|developer instruction is not enabled", words):
            return self._replace(no_system_role=True)
        return self

    def reshaped(self, request: Request) -> Request:
        if self.one_call_at_a_time:
            request = replace(request, messages=tuple(_one_call_each(request.messages)))
        if self.no_system_role and request.system:
            request = replace(request, system="", messages=(Message.user(request.system), *request.messages))
        return request


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Each call but a message's first gets a message of its own, just before its result."""
    later: dict[str, ToolCall] = {}
    for message in messages:
        if rest := message.tool_calls[1:]:
            later = {call.id: call for call in rest}
            yield replace(message, content=tuple(block for block in message.content if block not in rest))
            continue
        if call := later.pop(message.tool_call_id, None):
            yield Message("assistant", (call,))
        yield message
