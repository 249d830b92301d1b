"""What a route gives a protocol, what it asks of one, and the spelling that protocols share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from dsh_llm.seam import Image, Message, ModelInfo, Request, Text, ToolSpec

if TYPE_CHECKING:
    from .config import Compat
    from .decoding import Decoder

Obj = dict[str, Any]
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
    cache: str
    budgets: Mapping[str, int]
    vertex: bool = False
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
    def temperature(self) -> float | None:
        return self.request.temperature if self.compat.supports_temperature else None


class WireProtocol(Protocol):
    KEY_HEADER: str
    HEADERS: dict[str, str]
    MODELS_PATH: str
    """Where the endpoint lists its models, below the base URL. Empty if it does not."""

    @property
    def Reader(self) -> Callable[[], Decoder]: ...
    def path(self, call: Call) -> str: ...
    def body(self, call: Call) -> Obj: ...


def protocol(api: str) -> WireProtocol:
    """Import the protocol called *api*."""
    module: WireProtocol
    if api == "anthropic-messages":
        from .protocols import anthropic as module
    elif api == "openai-responses":
        from .protocols import responses as module
    elif api == "google-generative-ai":
        from .protocols import google as module
    elif api == "bedrock-converse-stream":
        from .protocols import bedrock as module
    else:
        from .protocols import completions as module
    return module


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
            merged.append(("user", list(spell(Message.user("(The conversation continues.)")))))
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


def cache_control(call: Call) -> Obj:
    return given(type="ephemeral", ttl="1h" if call.cache == "long" else None)


def cache_key(call: Call) -> Obj:
    """OpenAI's cache fields, alike in both of its protocols."""
    if call.cache == "none" or not call.compat.supports_prompt_cache_key:
        return {}
    fixed = re.match(r"gpt-(5\.[6-9]|[6-9]|daybreak)", call.request.model)  # these have no choice of retention
    retention = "24h" if call.cache == "long" and not fixed else None
    return given(prompt_cache_key=(call.request.session_id or "")[:64], prompt_cache_retention=retention)
