"""`bedrock-converse-stream`: Amazon Bedrock's Converse, in AWS's binary event stream."""

from __future__ import annotations

import re
import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote
from zlib import crc32

from pydantic_core import from_json, to_json

from dsh_llm.seam import (
    FinishReason,
    Image,
    Json,
    LlmError,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolCallDelta,
    ToolSpec,
    Usage,
)

from .. import claude, schemas
from ..decoding import Decoder
from ..errors import from_payload
from ..wire import Call, Obj, given, images, past_tools, result_text, turns

KEY_HEADER = "Authorization"
HEADERS: dict[str, str] = {}
MODELS_PATH = ""
_MAX_FRAME = 32 << 20
_REASONS: dict[str, FinishReason] = {
    "max_tokens": "max-tokens",
    "model_context_window_exceeded": "max-tokens",
    "guardrail_intervened": "content-filter",
    "content_filtered": "content-filter",
    "malformed_model_output": "error",
    "malformed_tool_use": "error",
}


def path(call: Call) -> str:
    return f"/model/{quote(call.request.model, safe='')}/converse-stream"


def body(call: Call) -> Obj:
    request = call.request
    is_claude = "claude" in request.model or call.compat.force_adaptive_thinking
    merged = turns(request.messages, lambda m: _blocks(m, call, is_claude), lambda part: "toolResult" in part)
    system: list[Obj] = [{"text": request.system}] if request.system.strip() else []
    release = claude.version(request.model)
    if call.cache != "none" and (release >= (3, 7) or "claude-3-5-haiku" in request.model):
        for blocks in filter(None, (system, *[parts for role, parts in merged if role == "user"][-2:])):
            blocks.append({"cachePoint": given(type="default", ttl="1h" if call.caches_long else None)})
    if is_claude:
        controls = claude.controls(call)
        if request.tools and release >= (4, 0):
            controls.betas.append(claude.TOOL_STREAMING)
        limits = given(maxTokens=controls.max_tokens, temperature=controls.temperature)
        own_fields = controls.fields | given(anthropic_beta=controls.betas)
        if request.tool_choice == "none":
            own_fields["tool_choice"] = {"type": "none"}
    else:
        limits, own_fields = given(maxTokens=call.max_tokens, temperature=call.temperature), _reasoning(call)
    # Converse has no choice of `none`. Claude takes its own, and other models are not offered the tools.
    offered = () if request.tool_choice == "none" and not is_claude else request.tools
    tools = [
        {"toolSpec": given(name=t.name, description=t.description, inputSchema={"json": t.parameters})}
        for t in offered or past_tools(request)
    ]
    return given(
        inferenceConfig=limits | given(stopSequences=request.stop),
        additionalModelRequestFields=own_fields,
        toolConfig=given(tools=tools, toolChoice=_tool_choice(request.tool_choice)),
        outputConfig=request.response_schema and _output_config(request.response_schema),
        system=system,
        messages=[{"role": role, "content": parts} for role, parts in merged],
    )


def _tool_choice(choice: str | ToolSpec) -> Obj | None:
    if isinstance(choice, ToolSpec):
        return {"tool": {"name": choice.name}}
    return {"any": {}} if choice == "required" else None


def _output_config(schema: Json) -> Obj:
    structure = {"jsonSchema": {"name": "answer", "schema": to_json(schemas.strict(schema)).decode()}}
    return {"textFormat": {"type": "json_schema", "structure": structure}}


def _reasoning(call: Call) -> Obj:
    model = call.request.model
    if not call.thinks:
        return {}
    if "gpt" in model and "gpt-oss" not in model:
        return {"reasoning": {"effort": "low" if call.effort == "minimal" else call.effort}}
    level = {"minimal": "low", "xhigh": "high", "max": "high"}.get(call.effort or "", call.effort)
    if "nova" in model:
        return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
    return {"reasoning_effort": level} if re.search("gpt-oss|kimi|glm", model) else {}


def _blocks(message: Message, call: Call, is_claude: bool) -> Iterator[Obj]:
    if message.role == "tool":
        shown = list(map(_image, images(message)))
        # Only Claude and Nova take an image inside a result, and not inside one that failed.
        inside = not message.is_error and (is_claude or "nova" in call.request.model)
        content = [{"text": result_text(message)}, *(shown if inside else ())]
        status = "error" if message.is_error else "success"
        yield {"toolResult": {"toolUseId": message.tool_call_id, "content": content, "status": status}}
        yield from () if inside else shown
        return
    for block in message.content:
        if isinstance(block, Text) and block.text.strip():
            yield {"text": block.text}
        elif isinstance(block, Image):
            yield _image(block)
        elif isinstance(block, ToolCall):
            yield {"toolUse": {"toolUseId": block.id, "name": block.name, "input": from_json(block.arguments)}}
        elif isinstance(block, Reasoning) and call.compat.supports_reasoning_replay:
            replay = block.replay or {}
            if "redacted" in replay:
                yield {"reasoningContent": {"redactedContent": replay["redacted"]}}
            elif is_claude and "signature" in replay:
                yield {"reasoningContent": {"reasoningText": {"text": block.text, "signature": replay["signature"]}}}
            elif not is_claude and block.text:
                yield {"reasoningContent": {"reasoningText": {"text": block.text}}}


def _image(image: Image) -> Obj:
    return {"image": {"format": image.media_type.removeprefix("image/"), "source": {"bytes": image.data}}}


@lru_cache(maxsize=32)
def _headers(raw: bytes) -> dict[bytes, str]:
    """A frame's string headers. Nearly every frame has the same ones."""
    headers, at = {}, 0
    while at < len(raw):
        name = raw[at + 1 : at + 1 + raw[at]]
        kind = raw[at + 1 + len(name)]
        at += len(name) + 2
        if kind in (6, 7):
            size = int.from_bytes(raw[at : at + 2])
            headers[name] = raw[at + 2 : at + 2 + size].decode(errors="replace")
            at += 2 + size
        else:
            at += {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}[kind]
    return headers


class Reader(Decoder):
    reasons = _REASONS
    may_tag_thinking = False  # a model that writes such tags would refuse them back as reasoning

    def __init__(self) -> None:
        super().__init__()
        self._buffer = bytearray()
        self._calls: dict[int, int] = {}

    def feed(self, data: bytes) -> None:
        self.began = True
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 12:
            size, header_size, check = struct.unpack_from(">III", buffer)
            if check != crc32(buffer[:8]) or size < header_size + 16:
                raise LlmError("MALFORMED_RESPONSE", "The reply is not an AWS event stream. Check baseURL.")
            if size > _MAX_FRAME:
                raise LlmError("MALFORMED_RESPONSE", f"A frame is over the limit of {_MAX_FRAME >> 20} MiB.")
            if len(buffer) < size:
                return
            frame = bytes(buffer[:size])
            del buffer[:size]
            if crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
                raise LlmError("MALFORMED_RESPONSE", "A frame of the stream fails its checksum.")
            headers, payload = _headers(frame[12 : 12 + header_size]), from_json(frame[12 + header_size : -4] or b"{}")
            if headers.get(b":message-type") != "event":
                kind = headers.get(b":exception-type") or headers.get(b":error-code")
                raise from_payload({"message": headers.get(b":error-message"), **payload, "type": kind})
            self.event((headers.get(b":event-type"), payload))

    def eof(self) -> None:
        pass

    def event(self, event: Any) -> None:
        kind, payload = event
        if kind == "contentBlockDelta":
            delta = payload["delta"]
            if text := delta.get("text"):
                self.text(text)
            elif text := delta.get("toolUse", {}).get("input"):
                self.out.append(ToolCallDelta(self._calls[payload["contentBlockIndex"]], text))
            elif thought := delta.get("reasoningContent"):
                self._thought(thought)
        elif kind == "contentBlockStart":
            if call := payload["start"].get("toolUse"):
                self._calls[payload["contentBlockIndex"]] = self.start("tool-call", call["toolUseId"], call["name"])
        elif kind == "contentBlockStop":
            self.end_run()
            self.end(self._calls.pop(payload["contentBlockIndex"], -1))
        elif kind == "messageStop":
            self.reason = payload["stopReason"]
        elif kind == "metadata":
            names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
            self.usage = Usage(*(payload.get("usage", {}).get(name) or 0 for name in names))
            self.done = self.reason is not None

    def _thought(self, thought: Obj) -> None:
        replay = self.open[self.run("reasoning")]
        if text := thought.get("text"):
            self.reasoning(text)
        if signature := thought.get("signature"):
            replay["signature"] = replay.get("signature", "") + signature
        if data := thought.get("redactedContent"):
            earlier = replay.get("redacted")
            replay["redacted"] = b64encode(b64decode(earlier) + b64decode(data)).decode() if earlier else data
