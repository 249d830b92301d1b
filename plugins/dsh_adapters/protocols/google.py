"""`google-generative-ai`: Gemini, from Google's own endpoint or Vertex AI."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic_core import from_json, to_json

from dsh_llm.seam import FinishReason, Image, Json, Message, Reasoning, Text, ToolCall, ToolCallDelta, ToolSpec, Usage

from .. import schemas
from ..decoding import Decoder, Kind
from ..errors import from_payload
from ..wire import Call, Obj, given, images, result_text, turns

KEY_HEADER = "x-goog-api-key"
HEADERS: dict[str, str] = {}
MODELS_PATH = "/models?pageSize=1000"
_REASONS: dict[str, FinishReason] = {"MAX_TOKENS": "max-tokens", "filtered": "content-filter"}
_UNSIGNED = "skip_thought_signature_validator"


def path(call: Call) -> str:
    model = quote(call.request.model.removeprefix("models/"), safe="")
    return f"{'/publishers/google' if call.vertex else ''}/models/{model}:streamGenerateContent?alt=sse"


def body(call: Call) -> Obj:
    request, schema = call.request, call.request.response_schema
    modern = not re.search(r"gemini-[12]\b", request.model)  # Gemini 3 and later
    names: dict[str, str] = {}
    merged = turns(request.messages, lambda m: _parts(m, names, modern), lambda part: "functionResponse" in part)
    contents = []
    for role, parts in merged:
        calls = [part for part in parts if "functionCall" in part]
        if calls and modern:  # only the first call of a turn is ever signed
            calls[0].setdefault("thoughtSignature", _UNSIGNED)
        results = [part for part in parts if "functionResponse" in part]
        for group in filter(None, (results, parts[len(results) :])):
            contents.append({"role": "model" if role == "assistant" else role, "parts": group})
    tools = [
        {"name": t.name, "description": t.description, "parametersJsonSchema": _schema(t.parameters)}
        for t in request.tools
    ]
    return given(
        generationConfig=given(
            maxOutputTokens=call.max_tokens,
            temperature=call.temperature,
            stopSequences=request.stop,
            thinkingConfig=_thinking(call),
            responseMimeType=schema and "application/json",
            responseJsonSchema=schema and _schema(schema),
        ),
        tools=tools and [{"functionDeclarations": tools}],
        toolConfig=_tool_config(request.tool_choice),
        systemInstruction=request.system and {"parts": [{"text": request.system}]},
        contents=contents,
    )


def _thinking(call: Call) -> Obj:
    pro = "pro" in call.request.model  # these cannot stop thinking altogether
    if call.effort is None:
        return {"includeThoughts": True} if call.model.reasoning else {}
    if re.search(r"gemini-([3-9]|.*-latest)|gemma-?[4-9]", call.request.model):  # these take a level, the rest a budget
        least = "low" if pro else "minimal"
        has_xhigh = (
            "xhigh" in call.model.efforts if call.model.efforts else re.search(r"gemini-[4-9]", call.request.model)
        )
        most = "xhigh" if has_xhigh else "high"
        level = {"off": least, "minimal": least, "xhigh": most, "max": most}.get(call.effort, call.effort)
        return {"includeThoughts": call.thinks, "thinkingLevel": level.upper()}
    smallest, largest = (128, 32768) if pro else (0, 24576)
    return {"includeThoughts": call.thinks, "thinkingBudget": min(call.budget, largest) if call.thinks else smallest}


def _schema(schema: Json) -> Obj:
    return schemas.mapped(dict(schema), _const_as_enum)


def _const_as_enum(schema: Obj) -> Obj:
    """Gemini ignores `const`."""
    if "const" not in schema:
        return schema
    return {keyword: value for keyword, value in schema.items() if keyword != "const"} | {"enum": [schema["const"]]}


def _tool_config(choice: str | ToolSpec) -> Obj | None:
    if isinstance(choice, ToolSpec):
        return {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [choice.name]}}
    return None if choice == "auto" else {"functionCallingConfig": {"mode": "NONE" if choice == "none" else "ANY"}}


def _parts(message: Message, names: dict[str, str], modern: bool) -> Iterator[Obj]:
    if message.role == "tool":
        shown = list(map(_image, images(message)))
        response = {"error" if message.is_error else "output": result_text(message)}
        extras = given(id=message.tool_call_id, parts=shown) if modern else {}
        yield {"functionResponse": {"name": names.get(message.tool_call_id, "_"), "response": response, **extras}}
        yield from () if modern else shown
        return
    for block in message.content:
        if isinstance(block, Image):
            yield _image(block)
        elif isinstance(block, ToolCall):
            names[block.id] = block.name
            spelled = {"name": block.name, "args": from_json(block.arguments), **({"id": block.id} if modern else {})}
            yield {"functionCall": spelled, **(block.replay or {})}
        elif isinstance(block, Text | Reasoning) and (block.text or block.replay):
            yield {
                "text": block.text,
                **({"thought": True} if isinstance(block, Reasoning) else {}),
                **(block.replay or {}),
            }


def _image(image: Image) -> Obj:
    return {"inlineData": {"mimeType": image.media_type, "data": image.data}}


class Reader(Decoder):
    reasons = _REASONS

    def event(self, event: Any) -> None:
        if event.get("error"):
            raise from_payload(event)
        if counts := given(**event.get("usageMetadata") or {}):  # a gateway writes null where Google writes nothing
            read, thoughts = counts.get("cachedContentTokenCount", 0), counts.get("thoughtsTokenCount", 0)
            prompt, output = counts.get("promptTokenCount", 0), counts.get("candidatesTokenCount", 0)
            self.usage = Usage(max(0, prompt - read), output + thoughts, read, 0, thoughts)
        if not (candidates := event.get("candidates")):
            if (event.get("promptFeedback") or {}).get("blockReason"):
                self.reason = "filtered"
            return
        for part in (candidates[0].get("content") or {}).get("parts") or ():
            self._part(part)
        if reason := candidates[0].get("finishReason"):
            self.response_id, self.reason = event.get("responseId"), reason
            if re.search("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|MODEL_ARMOR", reason):
                self.reason = "filtered"
            elif reason not in ("STOP", "MAX_TOKENS"):
                self.reasons = {reason: "error"}

    def _part(self, part: Obj) -> None:
        signature, text = part.get("thoughtSignature"), part.get("text")
        if call := part.get("functionCall"):
            index = self.start("tool-call", call.get("id", ""), call["name"])
            self.open[index] |= given(thoughtSignature=signature)
            self.out.append(ToolCallDelta(index, to_json(call.get("args") or {}).decode()))
            self.end(index)
            return
        kind: Kind = "reasoning" if part.get("thought") else "text"
        if signature:
            # A block holds one signature, and one that came without text goes back without text.
            if not text or self.open[self.run(kind)]:
                self.end_run()
            self.open[self.run(kind)]["thoughtSignature"] = signature
            if not text:
                self.end_run()
        if text:
            (self.text if kind == "text" else self.reasoning)(text)
