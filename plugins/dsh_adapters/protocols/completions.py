"""`openai-completions`: OpenAI's chat completions, in the dialects of those who copied it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from dsh_llm.seam import (
    Finish,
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

from ..decoding import Decoder, cut_short
from ..errors import from_payload, is_error
from ..wire import (
    CONTINUES,
    Call,
    Obj,
    cache_control,
    cache_key,
    data_url,
    given,
    images,
    openai_format,
    past_tools,
    result_text,
)

KEY_HEADER = "Authorization"
HEADERS: dict[str, str] = {}
MODELS_PATH = "/models"
_REASONS: dict[str, FinishReason] = {
    "length": "max-tokens",
    "model_length": "max-tokens",
    "content_filter": "content-filter",
    "network_error": "error",
    "insufficient_system_resource": "error",
    "model_context_window_exceeded": "max-tokens",
    "error": "error",
    "abort": "error",
}
_BETWEEN_MESSAGES = "\n\n\n"
"""Wider than the gap between paragraphs, so that messages which are joined can still be told apart."""


def path(call: Call) -> str:
    return "/chat/completions"


def body(call: Call) -> Obj:
    request, compat, schema = call.request, call.compat, call.request.response_schema
    messages = _in_turns(_messages(call), call)
    if compat.thinking_format == "mistral" and messages and messages[-1]["role"] == "assistant":
        messages[-1]["prefix"] = True
    if compat.cache_control_format and call.cache != "none" and "claude" in request.model:
        system = messages[:1] if request.system else []
        last_input = [message for message in messages if message["role"] in ("user", "tool")][-1:]
        for message in system + last_input:
            message["content"] = _as_parts(message["content"])
            message["content"][-1]["cache_control"] = cache_control(call)
    tools = [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in request.tools or past_tools(request)
    ]
    return given(
        model=request.model,
        stream=True,
        stream_options={"include_usage": True} if compat.supports_usage_in_streaming else None,
        store=False if compat.supports_store else None,
        temperature=call.temperature,
        stop=request.stop,
        **{compat.max_tokens_field: call.max_tokens},
        **_reasoning(call),
        **cache_key(call),
        tools=tools,
        tool_stream=True if request.tools and compat.zai_tool_stream else None,
        tool_choice=_tool_choice(call) if tools else None,
        response_format=schema and {"type": "json_schema", "json_schema": openai_format(schema)},
        messages=messages,
    )


def _tool_choice(call: Call) -> str | Obj | None:
    request, choice = call.request, call.request.tool_choice
    if not request.tools:  # those that are sent only stand in for the history's
        return "none"
    if not isinstance(choice, ToolSpec):
        return None if choice == "auto" else choice
    if len(request.tools) == 1:  # the same thing, in a form that more servers know
        return "required"
    return {"type": "function", "function": {"name": choice.name}}


def _reasoning(call: Call) -> Obj:
    if call.effort is None:
        return {}
    on, form = call.thinks, call.compat.thinking_format
    level = call.effort if on else "none"
    if form == "openrouter":
        return {"reasoning": {"effort": level}}
    switches: dict[str, Obj] = {
        "deepseek": {"thinking": {"type": "enabled" if on else "disabled"}},
        "zai": {"thinking": {"type": "enabled", "clear_thinking": False} if on else {"type": "disabled"}},
        "together": {"reasoning": {"enabled": on}},
        "qwen": {"enable_thinking": on},
        "qwen-chat-template": {"chat_template_kwargs": {"enable_thinking": on}},
        "baseten": {"chat_template_args": {"enable_thinking": on}},
    }
    compat, fields = call.compat, switches.get(form, {})
    says_none = compat.supports_effort_none and (not fields or form == "baseten")
    if compat.supports_reasoning_effort and (on or says_none):
        fields["reasoning_effort"] = level
    elif on and form == "mistral":
        fields["prompt_mode"] = "reasoning"
    if on and compat.thinking_token_budget_field:
        fields[compat.thinking_token_budget_field] = min(call.budget, max(1, call.required_max_tokens - 1024))
    return fields


def _in_turns(messages: Iterator[Obj], call: Call) -> list[Obj]:
    """Join the user's messages where they follow one another, and fill in a turn where a template wants one.

    The templates of Mistral and Gemma want `user` and `assistant` by turns, and count neither calls nor results.
    """
    out: list[Obj] = []
    wants_reply = call.takes_turns or call.compat.requires_assistant_after_tool_result
    last_speaker = "assistant"
    for message in messages:
        role, before = message["role"], out[-1]["role"] if out else None
        if role == before == "user":
            out[-1]["content"] = _joined(out[-1]["content"], message["content"])
            continue
        if role in ("user", "developer") and before == "tool" and wants_reply:
            out.append(_assistant(Message("assistant", (Text("I have the results."),)), call))
        elif role == last_speaker == "assistant" and call.takes_turns:
            out.append({"role": "user", "content": CONTINUES})
            last_speaker = "user"
        if role in ("user", "assistant") and "tool_calls" not in message:
            last_speaker = role
        out.append(message)
    return out


def _joined(first: str | list[Obj], second: str | list[Obj]) -> str | list[Obj]:
    if isinstance(first, str) and isinstance(second, str):
        return first + _BETWEEN_MESSAGES + second
    return _as_parts(first) + _as_parts(second)


def _as_parts(content: str | list[Obj]) -> list[Obj]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _messages(call: Call) -> Iterator[Obj]:
    request, compat = call.request, call.compat
    developer = compat.supports_developer_role
    if request.system:
        yield {"role": "developer" if developer else "system", "content": request.system}
    names: dict[str, str] = {}
    for is_result, group in groupby(request.messages, lambda message: message.role == "tool"):
        shown: list[Image] = []
        for message in group:
            if is_result:
                result = {"role": "tool", "tool_call_id": message.tool_call_id, "content": result_text(message)}
                yield {**result, "name": names[message.tool_call_id]} if names else result
                shown += images(message)
            elif message.role == "assistant":
                if compat.requires_tool_result_name:
                    names.update((block.id, block.name) for block in message.tool_calls)
                yield _assistant(message, call)
            else:
                # Many chat templates refuse a system message anywhere but first.
                role = "developer" if developer and message.role != "user" and not images(message) else "user"
                yield {"role": role, "content": _content(message)}
        if shown:
            yield {"role": "user", "content": _content(Message("user", (Text("Images from the tools:"), *shown)))}


def _content(message: Message) -> str | list[Obj]:
    if not images(message):
        return "\n\n".join(block.text for block in message.content if isinstance(block, Text))
    return [
        {"type": "text", "text": b.text}
        if isinstance(b, Text)
        else {"type": "image_url", "image_url": {"url": data_url(b)}}
        for b in message.content
        if isinstance(b, Text | Image)
    ]


def _assistant(message: Message, call: Call) -> Obj:
    text, thought, calls = "", "", []
    for block in message.content:
        if isinstance(block, Text):
            text += block.text
        elif isinstance(block, ToolCall):
            function = {"name": block.name, "arguments": block.arguments}
            calls.append({"id": block.id, "type": "function", "function": function, **(block.replay or {})})
        elif isinstance(block, Reasoning):
            thought += block.text
    spelled: Obj = {"role": "assistant", "content": text}
    replay = message.replay or {}
    for key in ("reasoning_details", "reasoning_opaque"):
        if key in replay:
            spelled[key] = replay[key]
    if thought and replay.get("field") == "content":
        parts = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
        spelled["content"] = [*parts, {"type": "text", "text": text}] if text else parts
    elif thought and "field" in replay and "reasoning_details" not in spelled:  # hosts refuse each other's field
        spelled[replay["field"]] = thought
    if call.compat.requires_reasoning_content_on_assistant_messages and call.effort != "off":
        spelled.setdefault("reasoning_content", thought)
    if calls:
        spelled["tool_calls"] = calls
    return spelled


class Reader(Decoder):
    reasons = _REASONS

    def __init__(self) -> None:
        super().__init__()
        self._state: Obj = {}
        self._details: list[Obj] = []
        self._by_id: dict[str, int] = {}
        self._by_position: dict[int | None, int] = {}
        self._last_text = ""
        self._arguments: dict[int, list[str]] = {}
        self._identified: set[int] = set()
        self._nameless: dict[int | None, Obj] = {}

    def event(self, event: Any) -> None:
        usage = event.get("usage")
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                content = delta.get("content")
                if len(delta) > 1 or type(content) is not str:
                    self._delta(delta)
                elif content:
                    self.text(content)
            if reason := choice.get("finish_reason"):
                self.response_id = event.get("id")
                if not self.blocks:  # a gateway may send a reply that was never streamed as one event
                    self._delta(choice.get("message") or {})
                if choice.get("native_finish_reason") == "max_output_tokens":
                    reason = "length"
                self.reason = self.reason if self.reason in self.reasons else reason
                usage = usage or choice.get("usage") or (event.get("x_groq") or {}).get("usage")
            if choice.get("error"):
                event["error"] = choice["error"]
        if usage:
            self._count(usage)
        if ("error" in event or not choices) and is_error(event):
            raise from_payload(event)

    def _delta(self, delta: Obj) -> None:
        for field in ("reasoning_content", "reasoning", "reasoning_text"):
            if (thought := delta.get(field)) and isinstance(thought, str):
                self._state["field"] = field
                self.reasoning(thought)
                break
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if opaque := delta.get("reasoning_opaque"):
            self._state["reasoning_opaque"] = opaque
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            for part in content:
                thinking = part.get("thinking") or ()
                for piece in [{"text": thinking}] if isinstance(thinking, str) else thinking:
                    self._state["field"] = "content"
                    self.reasoning(piece["text"])
                if part.get("text"):
                    self.text(part["text"])
        elif content:
            self.text(content)
        for fragment in delta.get("tool_calls") or ():
            self._call(fragment)
        if legacy := delta.get("function_call"):
            self._call({"function": legacy})

    def _detail(self, detail: Obj) -> None:
        """Merge OpenRouter's fragments. The text is kept as a list until the end, so that this stays linear."""
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        if not key:
            self._details.append(detail)
        elif last.get("type") == detail["type"] and last.get("index") == detail.get("index"):
            last[key].append(detail.pop(key, None) or "")
            last |= given(**detail)
        else:
            self._details.append({**detail, key: [detail.get(key) or ""]})

    def _call(self, fragment: Obj) -> None:
        """A new id starts a call, whatever its `index`. A fragment without an id continues the one at its `index`."""
        position, function = fragment.get("index"), fragment.get("function") or {}
        id, name, text = fragment.get("id"), function.get("name"), function.get("arguments") or ""
        if not isinstance(text, str):
            text = json.dumps(text)
        if not (id or name or text or fragment.get("extra_content")):
            return
        index = self._by_position.get(position)
        if id and name:
            known = self._by_id.get(id)
            goes_on = bool(text.strip()) and not text.lstrip().startswith("{")
            if known is None and goes_on and index is not None and _stops_midway(self._arguments[index]):
                known = index  # from a server that makes up an id for each fragment
            index = known if position is None or known == index or goes_on else None
        elif id:
            index = self._by_id.get(id, index if text else None)
        elif name and index not in self._identified and text.startswith("{") and self._last_text.endswith("}"):
            index = None  # whole calls, from a server that gives no ids
        self._last_text = text
        if index is None or position in self._nameless:
            early = self._nameless.setdefault(position, {"id": "", "text": []})
            early["id"] = id or early["id"]
            early["text"].append(text)
            if not name:
                return
            del self._nameless[position]
            index = self._by_id[early["id"]] = self.start("tool-call", early["id"], name)
            text = "".join(early["text"])
            self._arguments[index] = []
            if early["id"]:
                self._identified.add(index)
        self._by_position[position] = self._by_position[None] = index
        if extra := fragment.get("extra_content"):  # where Gemini's compatible endpoint puts its signatures
            self.open[index]["extra_content"] = extra
        if text:
            self._arguments[index].append(text)
            self.out.append(ToolCallDelta(index, text))

    def _count(self, usage: Obj) -> None:
        prompt, output = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
        details = usage.get("prompt_tokens_details") or {}
        read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens") or 0
        written = details.get("cache_write_tokens") or 0
        reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        if usage.get("total_tokens") == prompt + output + reasoning:  # xAI counts reasoning apart
            output += reasoning
        self.usage = Usage(max(0, prompt - read - written), output, read, written, reasoning)

    def replay(self) -> Json:
        details = [
            {key: "".join(value) if key in ("text", "summary") and value else value for key, value in detail.items()}
            for detail in self._details
        ]
        return {**super().replay(), **self._state, **given(reasoning_details=details)}

    def finish(self) -> Finish:
        if self.done and self.blocks and not self.reason:
            # Some hosts send no finish reason. But a gateway may also put the end marker on a stream that was cut.
            if any(map(_stops_midway, self._arguments.values())):
                raise cut_short()
            self.reason = "stop"
        if self._nameless and self.reason and self.reason not in self.reasons:
            raise LlmError("MALFORMED_RESPONSE", "The stream holds a tool call without a name.", retryable=True)
        return super().finish()


def _stops_midway(arguments: list[str]) -> bool:
    text = "".join(arguments)
    try:
        from_json(text.strip() or "{}")
    except ValueError as error:
        return "EOF while parsing" in str(error)
    return False
