"""What a route gives a protocol, and the spelling that protocols share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dsh_llm.seam import Image, Json, Message, ModelInfo, Request, Text, ToolAddition, ToolSpec

from . import schemas
from .config import Compat

Obj = dict[str, Any]
CONTINUES = "(The conversation continues.)"
"""What the user is made to say where a provider wants a user's turn, and the history has none."""
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 32768, "max": 65536}


@dataclass(slots=True)
class Call:
    """A request with its route's settings applied."""

    request: Request
    model: ModelInfo
    compat: Compat
    effort: str | None
    """In the provider's spelling, except that no reasoning is always `off`. `None` leaves it to the provider."""
    max_tokens: int | None
    """The output limit, if one is known. It leaves room for the prompt."""
    required_max_tokens: int
    """The same, or a guess, for a protocol that must have one."""
    prompt_tokens: int
    """An estimate."""
    cache: str
    budgets: Mapping[str, int]
    vertex: bool = False
    takes_turns: bool = False
    """Its chat template may want the user and the assistant to alternate, calls and results aside."""
    headers: dict[str, str] = field(default_factory=dict)
    """A protocol adds its own while it writes the body."""

    @property
    def thinks(self) -> bool:
        return self.effort not in (None, "off")

    @property
    def budget(self) -> int:
        """The effort in tokens, for models that take no level."""
        return {**_BUDGETS, **self.budgets}.get(self.effort or "", _BUDGETS["medium"])

    @property
    def caches_long(self) -> bool:
        return self.cache == "long" and self.compat.supports_long_cache_retention

    @property
    def temperature(self) -> float | None:
        return self.request.temperature if self.compat.supports_temperature else None


def given(**fields: Any) -> Obj:
    """The fields that have a value. Zero and `False` are values."""
    return {name: value for name, value in fields.items() if value or isinstance(value, int | float)}


def images(message: Message) -> list[Image]:
    return [block for block in message.content if isinstance(block, Image)]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def result_text(message: Message) -> str:
    content = message.content
    text = content[0].text if len(content) == 1 and isinstance(content[0], Text) else message.text
    return text or "(see the image)"


def turns(
    messages: Iterable[Message], spell: Callable[[Message], Iterable[Obj]], is_result: Callable[[Obj], bool]
) -> list[tuple[str, list[Obj]]]:
    """Alternating `user` and `assistant` turns, from a `user` one on, each with its tool results first."""
    merged: list[tuple[str, list[Obj]]] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if not (parts := list(spell(message))):
            continue
        if not merged and role == "assistant":
            merged.append(("user", list(spell(Message.user(CONTINUES)))))
        if merged and merged[-1][0] == role:
            merged[-1][1].extend(parts)
        else:
            merged.append((role, parts))
    for role, parts in merged:
        if role == "user" and len(parts) > 1:
            parts.sort(key=is_result, reverse=True)
    return merged


def past_tools(request: Request) -> list[ToolSpec]:
    """Stand-ins for the tools in a history, since some endpoints refuse calls in a request that offers none."""
    names = dict.fromkeys(call.name for message in request.messages for call in message.tool_calls)
    return [ToolSpec(name, "Not available. Do not call it.", {"type": "object", "properties": {}}) for name in names]


def added_tool(addition: ToolAddition, call: Call) -> ToolSpec | None:
    """A tool that is added in the history, fitted as those that are declared up front have been."""
    return schemas.fitted(addition.name, addition.description, addition.parameters, "claude" in call.request.model)


def openai_format(schema: Json) -> Obj:
    """A schema for the answer, alike in both of OpenAI's protocols."""
    strict = schemas.strict(schema)
    return {"name": "answer", "schema": strict or schema, "strict": strict is not None}


def cache_control(call: Call) -> Obj:
    return given(type="ephemeral", ttl="1h" if call.caches_long else None)


def cache_key(call: Call) -> Obj:
    """OpenAI's cache fields, alike in both of its protocols."""
    if call.cache == "none" or not call.compat.supports_prompt_cache_key:
        return {}
    fixed = re.match(r"gpt-(5\.[6-9]|[6-9]|daybreak)", call.request.model)  # these have no choice of retention
    retention = "24h" if call.caches_long and not fixed else None
    return given(prompt_cache_key=(call.request.session_id or "")[:64], prompt_cache_retention=retention)
