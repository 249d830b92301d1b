"""A request with its route's settings applied: the effort, the output limit, and what the model can be made to do."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Any, get_args

from pydantic_core import to_json

from dsh_llm.seam import Effort, Image, ModelInfo, Reasoning, Request, Text, ToolCall, ToolSpec

from . import claude, schemas
from .config import Compat, Provider
from .lessons import Lessons
from .models import Models
from .vendors import Vendor
from .wire import Call

_IMAGE_BYTES = 6000
"""What an image counts as: the text that has as many tokens as a large one."""
_FRAMING_BYTES = 40
"""What a message or a tool costs beyond its content."""
_LEAST_LIMIT = 256
_LIMIT_STEP = 4096
"""A large limit is rounded down to this, so that it does not change with every message."""
_STRICT_TEMPLATES = r"(?i)tral|gemma"
"""Mistral's and Gemma's chat templates refuse a history whose roles do not take turns, whoever hosts them."""


def prepare(
    request: Request, model: ModelInfo, models: Models, vendor: Vendor, settings: Provider, lessons: Lessons
) -> Call:
    request = _with_fitting_tools(_with_one_system_prompt(request))
    compat = _compat(tuple(model.compat.items()))
    size = _prompt_bytes(request)
    room = _room(min(model.context_window, lessons.context_window or model.context_window), size)
    ceiling = min(room, lessons.max_tokens or room)
    limit = _stated_limit(request, model, models, settings)
    call = Call(
        request,
        model,
        compat,
        vendor.fixed_effort or _effort(request, model, models, settings),
        max_tokens=min(limit, ceiling) if limit else None,
        required_max_tokens=min(limit or model.max_tokens, ceiling),
        prompt_tokens=size // 4,
        cache=settings.cache_retention,
        budgets={str(level): tokens for level, tokens in settings.thinking_budgets.items()},
        vertex=vendor.host == "vertex",
        takes_turns=vendor.local or lessons.takes_turns or bool(re.search(_STRICT_TEMPLATES, model.id)),
    )
    if request.response_schema is not None or request.tool_choice != "auto":
        call.request = _with_what_can_be_enforced(call, say_anyway=vendor.local)
    call.request = lessons.reshaped(call.request)
    if compat.session_header and request.session_id and call.cache != "none":
        call.headers[compat.session_header] = re.sub(r"[^!-~]", "_", request.session_id)[:128]
    return call


@lru_cache(maxsize=64)
def _compat(written: tuple[tuple[str, Any], ...]) -> Compat:
    """Its parts were checked as the config was read, so the model need not be built for it."""
    fields = {field.alias: name for name, field in Compat.model_fields.items()}
    return Compat.model_construct(**{fields[alias]: value for alias, value in written})


def _with_one_system_prompt(request: Request) -> Request:
    leading = list(takewhile(lambda message: message.role == "system", request.messages))
    if not leading:
        return request
    system = "\n\n".join(filter(None, (request.system, *(message.text for message in leading))))
    return replace(request, system=system, messages=request.messages[len(leading) :])


def _with_fitting_tools(request: Request) -> Request:
    for_claude = "claude" in request.model
    fitted = (schemas.fitted(tool.name, tool.description, tool.parameters, for_claude) for tool in request.tools)
    tools = tuple(filter(None, fitted))
    return request if tools == request.tools else replace(request, tools=tools)


# The effort


def _effort(request: Request, model: ModelInfo, models: Models, settings: Provider) -> str | None:
    effort = request.reasoning_effort
    if effort is None and settings.reasoning:
        effort = _at_least("off" if request.purpose == "session-title" else settings.reasoning, model.efforts)
    declared = [entry.reasoning_efforts for entry in models.entries(model.id) if entry.reasoning_efforts is not None]
    known_not_to_reason = not model.reasoning and (declared or models.in_catalog(model.id))
    if effort is None or known_not_to_reason:
        return None
    if effort != "off" and declared and declared[-1]:
        return declared[-1].get(effort) or effort
    return effort


def _at_least(wanted: Effort, offered: tuple[Effort, ...]) -> Effort:
    """The least of the offered levels that is no less than *wanted*, or else the highest."""
    levels: tuple[Effort, ...] = get_args(Effort)
    possible = [level for level in levels if level in (offered or levels)]
    return next((level for level in possible if levels.index(level) >= levels.index(wanted)), possible[-1])


# The output limit


def _stated_limit(request: Request, model: ModelInfo, models: Models, settings: Provider) -> int | None:
    """A limit that is only a guess is not sent where it is optional, since a server refuses one that is too high."""
    if request.max_tokens:
        return request.max_tokens
    is_known = (
        models.in_catalog(model.id)
        or "default_max_tokens" in settings.model_fields_set
        or any(entry.max_tokens for entry in models.entries(model.id))
    )
    return model.max_tokens if is_known else None


def _room(window: int, prompt_bytes: int) -> int:
    """The tokens that an answer may have, for servers that count the limit against the window.

    A token is about four bytes, and three is a cautious guess. Caution alone would leave a nearly full window no
    room at all, so the answer gets at least half of what is likely to be free.
    """
    cautious = window - prompt_bytes // 3 - min(window // 16, _LIMIT_STEP)
    likely = window - prompt_bytes // 4
    room = max(cautious, likely // 2)
    return max(room - room % _LIMIT_STEP if room > 4 * _LIMIT_STEP else room, _LEAST_LIMIT)


def _prompt_bytes(request: Request) -> int:
    texts = [request.system]
    size = _FRAMING_BYTES * (len(request.messages) + len(request.tools))
    for message in request.messages:
        for block in message.content:
            if isinstance(block, Text | Reasoning):
                texts.append(block.text)
            elif isinstance(block, ToolCall):
                texts.append(block.arguments)
            elif isinstance(block, Image):
                size += _IMAGE_BYTES
    size += len(to_json([(tool.name, tool.description, tool.parameters) for tool in request.tools], fallback=dict))
    return size + sum(len(text) if text.isascii() else len(text.encode()) for text in texts)


# A schema for the answer, and a choice of tool


def _with_what_can_be_enforced(call: Call, say_anyway: bool) -> Request:
    """Keep the demands that the provider takes, and put the others to the model in words.

    With *say_anyway* all are put in words too: a local server may ignore a choice, and hides a schema from the model.
    """
    request, words = call.request, []
    schema, choice = request.response_schema, request.tool_choice if request.tools else "auto"
    if schema is not None:
        enforced = _can_enforce_schema(call)
        if say_anyway or not enforced:
            written = json.dumps(schema, default=dict)
            words.append(
                f"Give your final answer as JSON alone, with no code fence. It must fit this schema: {written}"
            )
        schema = schema if enforced else None
    if choice != "auto":
        enforced = call.compat.supports_tool_choice and (choice == "none" or _can_force(call))
        if say_anyway or not enforced:
            words.append(_choice_in_words(choice))
        choice = choice if enforced else "auto"
    system = "\n\n".join(filter(None, (request.system, *words)))
    return replace(request, system=system, response_schema=schema, tool_choice=choice)


def _can_enforce_schema(call: Call) -> bool:
    request = call.request
    if not call.model.takes_schema(with_tools=bool(request.tools)):
        return False
    strict_only = call.model.api in ("anthropic-messages", "bedrock-converse-stream")
    return not strict_only or schemas.strict(request.response_schema or {}, recursion=False) is not None


def _can_force(call: Call) -> bool:
    model, api = call.request.model, call.model.api
    if "claude" in model:
        return claude.can_be_forced(model, call.thinks)
    if api == "bedrock-converse-stream":
        return bool(re.search("nova|mistral-large", model))
    refuses_while_thinking = api == "anthropic-messages" or call.compat.thinking_format in ("deepseek", "qwen", "zai")
    may_think = call.thinks or (call.effort is None and call.model.reasoning)
    return not (refuses_while_thinking and may_think)


def _choice_in_words(choice: str | ToolSpec) -> str:
    if isinstance(choice, ToolSpec):
        return f"Reply by calling the tool {choice.name}."
    return "Do not call any tool." if choice == "none" else "Reply by calling one of the tools."
