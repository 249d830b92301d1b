"""A log as people read it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dsh_llm.seam import Block, File, Image, Message, Reasoning, Text, ToolAddition, ToolCall, ToolRemoval

from .codec import for_terminal
from .events import Events
from .history import History
from .log import LogEvent


def one_line(text: str) -> str:
    return for_terminal(" ".join(text.split()))


def as_text(events: Sequence[LogEvent]) -> Iterator[str]:
    for heading, label, body in _parts(events):
        if heading:
            yield f"--- {one_line(label)} ---\n"
        else:
            lines = for_terminal(body).rstrip("\n").split("\n")
            yield f"{one_line(label)}:\n" + "".join(f"  {line}\n" for line in lines)


def as_markdown(title: str, events: Sequence[LogEvent]) -> Iterator[str]:
    """Whatever was said is fenced, so that none of it becomes markup."""
    yield f"# {_inline(title)}\n"
    for heading, label, body in _parts(events):
        if heading:
            yield f"\n## {_inline(label)}\n"
        else:
            fence = "`" * (max(map(len, re.findall("``+", body)), default=2) + 1)
            yield f"\n**{_inline(label)}**\n\n{fence}text\n{for_terminal(body).rstrip()}\n{fence}\n"


def _inline(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#~!]", r"\\\g<0>", one_line(text))


def _parts(events: Sequence[LogEvent]) -> Iterator[tuple[bool, str, str]]:
    for event in events:
        if message := History.message(event):
            for block in message.content:
                yield False, *_block(block, _speaker(message, event))
        match event.type, event.data:
            case Events.TURN_START, {"turn": turn}:
                yield True, f"turn {turn}", ""
            case Events.REWIND, {"turn": turn}:
                yield True, f"rewound to the end of turn {turn}", ""
            case Events.TURN_END, {"reason": {"error": {"message": message_text}}}:
                yield False, "turn failed", str(message_text)
            case Events.TURN_END, {"turn": turn, "reason": {"kind": kind}} if kind != "completed":
                yield True, f"turn {turn} ended: {kind}", ""


def _speaker(message: Message, event: LogEvent) -> str:
    if message.role == "tool":
        return "tool error" if message.is_error else "tool result"
    if event.data.get("interrupted"):
        return f"{message.role} (interrupted)"
    return message.role if message.kind in ("", "user", "model") else f"{message.role} ({message.kind})"


def _block(block: Block, speaker: str) -> tuple[str, str]:
    match block:
        case Text(text):
            return speaker, text
        case Reasoning(text):
            return "reasoning", text
        case ToolCall(_, name, arguments):
            return f"tool call {name}", arguments
        case Image(media_type):
            return speaker, f"[{media_type}]"
        case File(path):
            return speaker, f"[file {path}]"
        case ToolAddition(name):
            return "tool added", str(name)
        case ToolRemoval(name):
            return "tool removed", str(name)
