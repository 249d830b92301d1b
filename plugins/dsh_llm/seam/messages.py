"""What a conversation is made of, and its JSON form in the session log."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Json = Mapping[str, Any]
"""A JSON object, which must not be changed."""
Role = Literal["system", "developer", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Json
    """A JSON Schema."""


@dataclass(frozen=True, slots=True)
class Text:
    """Text in a message."""

    text: str
    replay: Json | None = None
    """Opaque state, such as a signature, that only the provider and model that made it get back."""


@dataclass(frozen=True, slots=True)
class Reasoning:
    """What a model thought before it answered."""

    text: str
    replay: Json | None = None


@dataclass(frozen=True, slots=True)
class Image:
    """An image in a message."""

    media_type: str
    data: str
    """Base64."""


@dataclass(frozen=True, slots=True)
class File:
    """Reaches the model as a handle with its path and size, never as content."""

    path: str
    size: int


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str
    """Raw JSON, as the model wrote it."""
    replay: Json | None = None


@dataclass(frozen=True, slots=True)
class ToolAddition:
    """In a developer message: this tool exists from here on."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class ToolRemoval:
    """In a developer message: this tool is gone from here on."""

    name: str


Block = Text | Reasoning | Image | File | ToolCall | ToolAddition | ToolRemoval
"""One part of a message's content."""

_BLOCKS: dict[str, type[Block]] = {
    "text": Text,
    "reasoning": Reasoning,
    "image": Image,
    "file": File,
    "tool-call": ToolCall,
    "tool-addition": ToolAddition,
    "tool-removal": ToolRemoval,
}
_TYPES = {cls: name for name, cls in _BLOCKS.items()}
_JSON_NAMES = {"media_type": "mimeType"}


def _block_to_json(block: Block) -> dict[str, Any]:
    values = ((_JSON_NAMES.get(name, name), getattr(block, name)) for name in block.__match_args__)
    return {"type": _TYPES[type(block)], **{name: value for name, value in values if value is not None}}


def _block_from_json(data: Json) -> Block:
    cls: Any = _BLOCKS[data["type"]]
    names = (_JSON_NAMES.get(name, name) for name in cls.__match_args__)
    block: Block = cls(*(data.get(name) if name == "replay" else data[name] for name in names))
    return block


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation, in no provider's format."""

    role: Role
    content: tuple[Block, ...]
    id: str = field(default_factory=lambda: os.urandom(12).hex(), compare=False)
    kind: str = ""
    """Who wrote it, where the role does not say: `agent-instructions`, `compact-checkpoint`, and so on."""
    provider: str = ""
    model: str = ""
    replay: Json | None = None
    tool_call_id: str = ""
    is_error: bool = False
    """A tool result that reports a failure, or an answer that failed or was aborted part-way."""
    _earlier: Any = field(default=None, init=False, repr=False, compare=False)
    """Projection's work on the messages before this one, kept here so that it is freed with the history."""

    @classmethod
    def user(cls, text: str, kind: str = "user") -> Message:
        return cls("user", (Text(text),), kind=kind)

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, Text))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(block for block in self.content if isinstance(block, ToolCall))

    def to_json(self) -> dict[str, Any]:
        source = {"kind": self.kind, "provider": self.provider, "model": self.model, "replay": self.replay}
        data = {
            "id": self.id,
            "role": self.role,
            "content": [_block_to_json(block) for block in self.content],
            "source": {name: value for name, value in source.items() if value},
        }
        if self.role == "tool":
            return {**data, "toolCallId": self.tool_call_id, "isError": self.is_error}
        return {**data, "isError": True} if self.is_error else data

    @classmethod
    def from_json(cls, data: Json) -> Message:
        source = data.get("source", {})
        return cls(
            data["role"],
            tuple(map(_block_from_json, data["content"])),
            data["id"],
            source.get("kind", ""),
            source.get("provider", ""),
            source.get("model", ""),
            source.get("replay"),
            data.get("toolCallId", ""),
            data.get("isError", False),
        )
