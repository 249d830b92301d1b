"""A session's events as the items that the page shows."""

from __future__ import annotations

from collections.abc import Iterator

from dsh_llm.seam import File, Image, Message, Reasoning, Text, ToolCall
from dsh_sessions.seam import History, LogEvent

from ..words import ENDINGS
from ._hub import Frame
from ._markdown import pieces

LONGEST_RESULT = 50_000


def items(event: LogEvent) -> list[Frame]:
    try:
        return list(_items(event))
    except (KeyError, TypeError, ValueError, AttributeError):  # anyone may append to a log, or import one
        return [_note(f"Event {event.seq} ({event.type}) cannot be shown.")]


def _items(event: LogEvent) -> Iterator[Frame]:
    data = event.data
    if message := History.message(event):
        yield from _said(message, event)
    match event.type:
        case "tool/call":
            yield {"kind": "started", "id": data["callId"]}
        case "subagent/start":
            yield {"kind": "child", "id": data["callId"], "session": data["childSessionId"]}
        case "request/context":
            yield {"kind": "model", "model": f"{data['provider']}/{data['model']}", "window": data.get("contextWindow")}
        case "plan/mode":
            yield {"kind": "plan", "active": data["active"]}
        case "llm/retry":
            yield _note(data.get("text", "The request is being tried again."))
        case "compaction/end" if "error" in data:
            yield _note(f"The history could not be compacted: {data['error']}")
        case "session/rewind":
            yield _note(f"Rewound to the end of turn {data['turn']}. The model no longer sees what came after it.")
        case "turn/end":
            reason = data["reason"]
            if error := reason.get("error"):
                yield {"kind": "error", "code": error.get("code", ""), "text": error["message"]}
            elif reason["kind"] in ENDINGS:
                yield _note(ENDINGS[reason["kind"]])
            yield {"kind": "end", "usage": data.get("usage")}


def _said(message: Message, event: LogEvent) -> Iterator[Frame]:
    if message.role == "assistant":
        for block in message.content:
            if isinstance(block, Text | Reasoning) and block.text.strip():
                yield {"kind": "text" if isinstance(block, Text) else "reasoning", "pieces": pieces(block.text)}
            elif isinstance(block, ToolCall):
                yield {"kind": "call", "id": block.id, "name": block.name, "arguments": block.arguments}
        yield {"kind": "usage", "usage": event.data.get("usage")}
    elif message.role == "tool":
        text, meta = _plain(message), event.data.get("meta") or {}
        if len(text) > LONGEST_RESULT:
            text = f"{text[:LONGEST_RESULT]}\n… the log has {len(text) - LONGEST_RESULT:,} more characters"
        diff, failed = str(meta.get("diff", "")), message.is_error or bool(meta.get("exitCode"))
        yield {"kind": "result", "id": message.tool_call_id, "text": text, "failed": failed, "diff": diff}
    elif message.role == "user" and message.kind in ("", "user"):
        match message.content:
            case Text(text=typed), Text(text=added) if typed.startswith("/"):
                yield {"kind": "user", "text": typed}
                yield {"kind": "context", "label": typed.split()[0], "text": added.lstrip()}
            case _:
                yield {"kind": "user", "text": _plain(message)}
    elif message.role == "user":
        yield {"kind": "context", "label": message.kind.replace("-", " "), "text": _plain(message)}


def _plain(message: Message) -> str:
    return "\n".join(
        block.text if isinstance(block, Text) else f"[{block.path if isinstance(block, File) else block.media_type}]"
        for block in message.content
        if isinstance(block, Text | Image | File)
    )


def _note(text: str) -> Frame:
    return {"kind": "note", "text": text}
