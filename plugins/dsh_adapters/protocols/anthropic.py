"""`anthropic-messages`: Anthropic's Messages, also as DeepSeek and Vertex AI serve it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json

from dsh_llm.seam import (
    FinishReason,
    Image,
    Message,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolAddition,
    ToolCall,
    ToolCallDelta,
    ToolRemoval,
    ToolSpec,
    Usage,
)

from .. import claude, schemas
from ..decoding import Decoder, cut_short
from ..errors import from_payload
from ..wire import Call, Obj, added_tool, cache_control, given, images, result_text, turns

KEY_HEADER = "x-api-key"
HEADERS = {"anthropic-version": "2023-06-01"}
MODELS_PATH = "/v1/models?limit=1000"
# With one deferred tool declared from the start, the first real addition does not change the cached prefix.
_DEFERRED = {
    "name": "dsh_reserved",
    "description": "Not a tool.",
    "input_schema": {"type": "object"},
    "defer_loading": True,
}
_REASONS: dict[str, FinishReason] = {
    "max_tokens": "max-tokens",
    "model_context_window_exceeded": "max-tokens",
    "refusal": "content-filter",
    "sensitive": "content-filter",
    "schema_enforcement_failed": "error",
}


def path(call: Call) -> str:
    if call.vertex:
        return f"/publishers/anthropic/models/{quote(call.request.model, safe='@')}:streamRawPredict"
    return "/v1/messages"


def body(call: Call) -> Obj:
    request = call.request
    deepseek = call.compat.thinking_format == "deepseek"
    controls = _deepseek_controls(call) if deepseek else claude.controls(call)
    merged = turns(request.messages, lambda m: _blocks(m, call), lambda part: part["type"] == "tool_result")
    system: list[Obj] = [{"type": "text", "text": request.system}] if request.system.strip() else []
    tools = [_tool(tool, call) for tool in request.tools]
    if tools and "claude" in request.model and not _streams_tool_input(call):
        controls.betas.append(claude.TOOL_STREAMING)
    if call.compat.requires_reasoning_content_on_assistant_messages and call.effort != "off":
        for _, parts in merged:
            kinds = {part["type"] for part in parts}
            if "tool_use" in kinds and "thinking" not in kinds:
                parts.insert(0, {"type": "thinking", "thinking": "", "signature": ""})
    if call.cache != "none" and not deepseek:
        # The turn before last holds the previous request's mark, which the cache looks only 20 blocks back for.
        last_turns = [parts for role, parts in merged if role == "user"][-2:]
        for blocks in (system, tools if call.compat.supports_cache_control_on_tools else [], *last_turns):
            if blocks:
                blocks[-1]["cache_control"] = cache_control(call)
    if request.response_schema is not None:
        form = {"type": "json_schema", "schema": schemas.strict(request.response_schema)}
        controls.fields.setdefault("output_config", {})["format"] = form
    if call.model.tool_changes == "in-history":
        controls.betas.append("inline-tools-2026-09-15")
        tools += [_DEFERRED] if tools else []
        merged = list(_with_system_turns(merged))
    if controls.betas:
        call.headers["anthropic-beta"] = ",".join(controls.betas)
    return given(
        model=None if call.vertex else request.model,
        anthropic_version="vertex-2023-10-16" if call.vertex else None,
        stream=True,
        max_tokens=controls.max_tokens,
        temperature=controls.temperature,
        stop_sequences=request.stop,
        **controls.fields,
        tools=tools,
        tool_choice=_tool_choice(request.tool_choice),
        system=request.system if deepseek else system,
        messages=[{"role": role, "content": parts} for role, parts in merged],
    )


def _tool(tool: ToolSpec, call: Call) -> Obj:
    spelled = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
    return {**spelled, "eager_input_streaming": True} if _streams_tool_input(call) else spelled


def _streams_tool_input(call: Call) -> bool:
    stated = call.compat.supports_eager_tool_input_streaming
    return "claude" in call.request.model if stated is None else stated


def _tool_choice(choice: str | ToolSpec) -> Obj | None:
    if isinstance(choice, ToolSpec):
        return {"type": "tool", "name": choice.name}
    return {"none": {"type": "none"}, "required": {"type": "any"}}.get(choice)


def _with_system_turns(merged: list[tuple[str, list[Obj]]]) -> Iterator[tuple[str, list[Obj]]]:
    """Tool changes form a system turn, behind the user turn that they were written in."""
    for role, parts in merged:
        changes = [part for part in parts if part["type"] in ("tool_addition", "tool_removal")]
        if rest := [part for part in parts if part not in changes]:
            yield role, rest
        if changes:
            yield "system", changes


def _deepseek_controls(call: Call) -> claude.Controls:
    fields = given(
        thinking=call.effort and {"type": "enabled" if call.thinks else "disabled"},
        output_config={"effort": call.effort} if call.thinks else None,
    )
    return claude.Controls(call.required_max_tokens, call.temperature, fields)


def _blocks(message: Message, call: Call) -> Iterator[Obj]:
    if message.role == "tool":
        content = [{"type": "text", "text": result_text(message)}]
        shown = list(map(_image, images(message)))
        result: Obj = {"type": "tool_result", "tool_use_id": message.tool_call_id}
        if message.is_error:  # an error result may hold only text
            yield {**result, "content": content, "is_error": True}
            yield from shown
        else:
            yield {**result, "content": content + shown}
        return
    for block in message.content:
        if isinstance(block, Text) and block.text.strip():
            yield {"type": "text", "text": block.text}
        elif isinstance(block, Image):
            yield _image(block)
        elif isinstance(block, ToolCall):
            yield {"type": "tool_use", "id": block.id, "name": block.name, "input": from_json(block.arguments)}
        elif isinstance(block, ToolAddition) and (tool := added_tool(block, call)):
            yield {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": _tool(tool, call)}}
        elif isinstance(block, ToolRemoval):
            yield {"type": "tool_removal", "tool": {"type": "tool_reference", "name": block.name}}
        elif isinstance(block, Reasoning):
            replay = block.replay or {}
            if "redacted" in replay:
                yield {"type": "redacted_thinking", "data": replay["redacted"]}
            elif "signature" in replay or "claude" not in call.request.model:
                yield {"type": "thinking", "thinking": block.text, "signature": replay.get("signature", "")}


def _image(image: Image) -> Obj:
    return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}


class Reader(Decoder):
    reasons = _REASONS

    def __init__(self) -> None:
        super().__init__()
        self._indexes: dict[int, int] = {}
        self._inputs: dict[int, Obj] = {}
        self._calls: set[int] = set()
        self._counts: Obj = {}

    def event(self, event: Any) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            index, delta = self._indexes.get(event["index"]), event["delta"]
            if index is None:  # a kind of block that we do not know
                return
            if text := delta.get("text"):
                self.out.append(TextDelta(index, text))
            elif text := delta.get("thinking"):
                self.out.append(ReasoningDelta(index, text))
            elif text := delta.get("partial_json"):
                self._inputs.pop(index, None)
                self.out.append(ToolCallDelta(index, text))
            elif text := delta.get("signature"):
                self.open[index]["signature"] = self.open[index].get("signature", "") + text
        elif kind == "content_block_start":
            self._start(event["index"], event["content_block"])
        elif kind == "content_block_stop":
            index = self._indexes.pop(event["index"], -1)
            if whole := self._inputs.pop(index, None):
                self.out.append(ToolCallDelta(index, json.dumps(whole)))
            self.end(index)
        elif kind == "message_start":
            self.response_id = event["message"].get("id")
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self.reason = event["delta"].get("stop_reason") or self.reason
            self._count(event.get("usage"))
        elif kind == "message_stop":
            if self.reason is None and self._calls & self.open.keys():
                raise cut_short()
            self.done, self.reason = True, self.reason or "end_turn"
        elif kind == "error" or event.get("error"):
            raise from_payload(event)

    def _start(self, position: int, block: Obj) -> None:
        kind = block["type"]
        if kind == "tool_use":
            index = self.start("tool-call", block["id"], block["name"])
            self._inputs[index] = block.get("input") or {}
            self._calls.add(index)
        elif kind == "text":
            index = self.start("text")
            if block.get("text"):
                self.out.append(TextDelta(index, block["text"]))
        elif kind in ("thinking", "redacted_thinking"):
            index = self.start("reasoning")
            self.open[index] |= given(redacted=block.get("data"), signature=block.get("signature"))
            if block.get("thinking"):
                self.out.append(ReasoningDelta(index, block["thinking"]))
        else:
            return
        self._indexes[position] = index

    def _count(self, usage: Obj | None) -> None:
        self._counts |= given(**usage or {})
        names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        self.usage = Usage(*(self._counts.get(name, 0) for name in names))
