"""`openai-responses`: OpenAI's Responses, used without server-side state."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from zlib import crc32

from dsh_llm.seam import (
    FinishReason,
    Image,
    LlmError,
    Message,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolAddition,
    ToolCall,
    ToolCallDelta,
    ToolSpec,
    Usage,
)

from ..decoding import Decoder
from ..errors import from_payload
from ..wire import Call, Obj, added_tool, cache_key, data_url, given, images, openai_format, result_text

KEY_HEADER = "Authorization"
HEADERS: dict[str, str] = {}
MODELS_PATH = "/models"
_REASONS: dict[str, FinishReason] = {"incomplete": "max-tokens", "content_filter": "content-filter"}


def path(call: Call) -> str:
    return "/responses"


def body(call: Call) -> Obj:
    request, schema = call.request, call.request.response_schema
    can_reason = call.model.reasoning or bool(re.match(r"o\d|gpt-[5-9]", request.model))
    reasons = call.thinks or (can_reason and call.effort is None)
    reasoning = None
    if call.effort and call.compat.supports_reasoning_effort:
        if call.thinks:
            reasoning = {"effort": call.effort, "summary": "auto"}
        elif call.compat.supports_effort_none:
            reasoning = {"effort": "none"}
    return given(
        model=request.model,
        stream=True,
        store=False,
        max_output_tokens=call.max_tokens and max(16, call.max_tokens),
        temperature=None if reasons else call.temperature,
        reasoning=reasoning,
        include=["reasoning.encrypted_content"] if reasons else None,
        **cache_key(call),
        tools=[_tool(tool, call) for tool in request.tools],
        tool_choice=_tool_choice(request.tool_choice),
        text=schema and {"format": {"type": "json_schema", **openai_format(schema)}},
        instructions=request.system,
        input=[item for message in request.messages for item in _items(message, call)],
    )


def _tool_choice(choice: str | ToolSpec) -> str | Obj | None:
    if isinstance(choice, ToolSpec):
        return {"type": "function", "name": choice.name}
    return None if choice == "auto" else choice


def _tool(tool: ToolSpec, call: Call) -> Obj:
    spelled = {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {**spelled, "strict": False} if call.compat.supports_strict_mode else spelled


def _items(message: Message, call: Call) -> Iterator[Obj]:
    if message.role == "tool":
        text, shown = result_text(message), images(message)
        output = [_part(Text(text)), *map(_part, shown)] if shown else text
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": output}
    elif message.role != "assistant":
        role = "developer" if message.role != "user" and call.compat.supports_developer_role else "user"
        if parts := [_part(block) for block in message.content if isinstance(block, Text | Image)]:
            yield {"type": "message", "role": role, "content": parts}
        additions = (added_tool(block, call) for block in message.content if isinstance(block, ToolAddition))
        if added := [_tool(tool, call) for tool in additions if tool]:
            yield {"type": "additional_tools", "role": "developer", "tools": added}
    else:
        yield from _outputs(message, call)


def _outputs(message: Message, call: Call) -> Iterator[Obj]:
    """An assistant's items. Reasoning goes only if an item follows it, and an id only with its reasoning."""
    thoughts = [block for block in message.content if isinstance(block, Reasoning)]
    with_ids = call.compat.replays_item_ids and all(_reasoning(block, True) for block in thoughts)
    waiting: list[Obj] = []
    for place, block in enumerate(message.content):
        if isinstance(block, Reasoning):
            waiting += _reasoning(block, with_ids)
        elif isinstance(block, ToolCall) or (isinstance(block, Text) and block.text):
            yield from waiting
            waiting = []
            item = {**_output(block), **(block.replay or {}), "status": "completed"}
            if not with_ids:
                item.pop("id", None)
            if call.compat.replays_item_ids and isinstance(block, Text):  # OpenAI's types, which vLLM uses, need one
                item.setdefault("id", f"msg_{crc32(message.id.encode(errors='replace')):08x}_{place}")
            yield item


def _output(block: Text | ToolCall) -> Obj:
    if isinstance(block, Text):
        content = [{"type": "output_text", "text": block.text, "annotations": []}]
        return {"type": "message", "role": "assistant", "content": content}
    return {"type": "function_call", "call_id": block.id, "name": block.name, "arguments": block.arguments}


def _reasoning(block: Reasoning, with_id: bool) -> list[Obj]:
    replay = block.replay or {}
    item = {"type": "reasoning", "summary": replay.get("summary", [])}
    id = given(id=replay.get("id"))
    if "encrypted_content" in replay:
        return [{**item, **(id if with_id else {}), "encrypted_content": replay["encrypted_content"]}]
    if replay.get("readable"):
        return [{**item, **id, "content": [{"type": "reasoning_text", "text": block.text}]}]
    return []


def _part(block: Text | Image) -> Obj:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    return {"type": "input_image", "image_url": data_url(block), "detail": "auto"}


_DELTAS: dict[str, type[TextDelta | ReasoningDelta | ToolCallDelta]] = {
    "response.output_text.delta": TextDelta,
    "response.refusal.delta": TextDelta,
    "response.reasoning_summary_text.delta": ReasoningDelta,
    "response.reasoning_text.delta": ReasoningDelta,
    "response.function_call_arguments.delta": ToolCallDelta,
}


class Reader(Decoder):
    reasons = _REASONS

    def __init__(self) -> None:
        super().__init__()
        self._indexes: dict[int | str | None, int] = {}
        self._silent: set[int] = set()
        self._unfinished_calls: set[int] = set()

    def event(self, event: Any) -> None:
        kind = event.get("type", "")
        if delta := _DELTAS.get(kind):
            position = event.get("output_index", event.get("item_id"))
            if position not in self._indexes and delta is not ToolCallDelta:  # a gateway did not announce the item
                self._indexes[position] = self.start("text" if delta is TextDelta else "reasoning")
            index = self._indexes[position]
            if text := event["delta"]:
                self._silent.discard(index)
                self.out.append(delta(index, text))
        elif kind == "response.output_item.added":
            self._added(event, event["item"])
        elif kind == "response.output_item.done":
            self._done(event, event["item"])
        elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.event({**event, "type": "response.reasoning_summary_text.delta", "delta": "\n\n"})
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._ended(kind, event["response"])
        elif kind == "error" or event.get("error"):
            raise from_payload(event)

    def _added(self, event: Obj, item: Obj) -> int | None:
        if item["type"] == "function_call":
            index = self.start("tool-call", item["call_id"], item["name"])
            self._unfinished_calls.add(index)
        elif item["type"] in ("message", "reasoning"):
            index = self.start("text" if item["type"] == "message" else "reasoning")
        else:
            return None
        self._silent.add(index)
        self._indexes[_position(event, item)] = index
        return index

    def _done(self, event: Obj, item: Obj) -> None:
        index = self._indexes.get(_position(event, item))
        if index is None and (index := self._added(event, item)) is None:
            return
        content, summary = item.get("content") or [], item.get("summary") or []
        whole: TextDelta | ReasoningDelta | ToolCallDelta
        if item["type"] == "function_call":
            self._unfinished_calls.discard(index)
            self.open[index] |= given(id=item.get("id"))
            whole = ToolCallDelta(index, item.get("arguments") or "")
        elif item["type"] == "message":
            self.open[index] |= given(id=item.get("id"), phase=item.get("phase"))
            whole = TextDelta(index, "".join(part.get("text") or part.get("refusal") or "" for part in content))
        else:
            secret = item.get("encrypted_content")
            self.open[index] |= given(
                id=item.get("id"), summary=summary, encrypted_content=secret, readable=bool(content)
            )
            whole = ReasoningDelta(index, "\n\n".join(part["text"] for part in content or summary))
        if index in self._silent and whole.text:
            self.out.append(whole)
        # Azure may give encrypted reasoning only with the finished response.
        if item["type"] != "reasoning" or content or item.get("encrypted_content"):
            self.end(index)

    def _ended(self, kind: str, response: Obj) -> None:
        self.done, self.response_id = True, response.get("id")
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        reasoning = (usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0
        prompt = max(0, (usage.get("input_tokens") or 0) - read - written)
        self.usage = Usage(prompt, usage.get("output_tokens") or 0, read, written, reasoning)
        if kind == "response.failed":
            raise from_payload(response.get("error") or "The response failed.")
        if not self.blocks:  # a gateway may send a reply that was never streamed as one event
            for place, item in enumerate(response.get("output") or ()):
                self._done({"output_index": place}, item)
        if kind == "response.incomplete" or response.get("status") == "incomplete":
            why = (response.get("incomplete_details") or {}).get("reason")
            self.reason = why if why == "content_filter" else "incomplete"
        elif self._unfinished_calls:
            raise LlmError("MALFORMED_RESPONSE", "The response ended inside a tool call.", retryable=True)
        else:
            self.reason = "completed"
        secrets = {item.get("id"): item.get("encrypted_content") for item in response.get("output") or ()}
        for replay in self.open.values():
            replay |= given(encrypted_content=secrets.get(replay.get("id")))


def _position(event: Obj, item: Obj) -> int | str | None:
    """llama.cpp sends no `output_index`; its deltas name the item instead."""
    position: int | str | None = event.get("output_index", item.get("call_id") or item.get("id"))
    return position
