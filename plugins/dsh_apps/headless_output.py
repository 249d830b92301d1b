"""What a headless run prints: the answer for people and scripts, or one JSON event a line."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from pydantic_core import to_json

from dsh_agent.seam import AgentEvent
from dsh_llm.seam import Message, Reasoning, ReasoningDelta, Text, TextDelta
from dsh_sessions.seam import LogEvent

from .words import as_text, parsed

STRING_BYTES = 8 * 1024
EVENT_BYTES = 32 * 1024
_ESCAPED = {code: f"\\u{code:04x}" for code in (*range(127, 160), 0x2028, 0x2029)}


class Output:
    """The last text on standard output, and all else on standard error. A terminal gets both as they happen."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self.gone: Callable[[], None] = lambda: None
        """Called when a reader has closed its end."""
        self._out = out
        self._err = err
        self._terminals = {stream for stream in (out, err) if stream.isatty()}
        self._unfinished: TextIO | None = None
        self._text = ""

    def begin(self, session_id: str, cwd: str) -> None:
        if self._err in self._terminals:
            self.note(f"session {session_id}")

    def refuse(self, message: str) -> None:
        self.note(message)

    def note(self, message: str) -> None:
        self._end_line()
        self._write(self._err, f"dsh: {message}\n")

    def event(self, event: AgentEvent) -> None:
        self._show(event)
        if not isinstance(event, LogEvent):
            return
        data = event.data
        if event.type == "assistant/message":
            self._text = Message.from_json(data["message"]).text or self._text
        elif event.type == "turn/end" and data["reason"]["kind"] == "error":
            self._text = ""
        elif event.type == "approval/decided" and data["outcome"] == "rejected":
            self.note(f"{data['tool']} was denied by the approval {data['by']}: {data.get('why', '')}")
        elif event.type == "llm/retry":
            self.note(data["text"])
        elif event.type == "compaction/end" and "error" in data:
            self.note(f"the history could not be compacted: {data['error']}")

    def end(self) -> None:
        self._end_line()
        if self._out not in self._terminals:
            self._write(self._out, f"{self._text}\n")

    def _show(self, event: AgentEvent) -> None:
        if isinstance(event, ReasoningDelta):
            if self._unfinished is not self._err:
                self.note("reasoning:")
            self._flow(self._err, event.text)
        elif isinstance(event, TextDelta) and self._out in self._terminals:
            self._flow(self._out, event.text)
        elif isinstance(event, LogEvent):
            if event.type == "assistant/message":
                self._end_line()
            elif event.type == "tool/call" and self._err in self._terminals:
                self.note(f"{event.data['name']} {event.data['arguments'][:200]}")

    def _flow(self, stream: TextIO, text: str) -> None:
        if self._unfinished is not stream:
            self._end_line()
        self._unfinished = stream
        self._write(stream, text)

    def _end_line(self) -> None:
        stream, self._unfinished = self._unfinished, None
        if stream:
            self._write(stream, "\n")

    def _write(self, stream: TextIO, text: str) -> None:
        try:
            stream.buffer.write((as_text(text) if stream in self._terminals else text).encode(errors="replace"))
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # or Python would report the pipe again as it exits
                os.dup2(nowhere.fileno(), stream.fileno())
            self.gone()


class JsonOutput(Output):
    """DSH's events, and deltas between them."""

    def begin(self, session_id: str, cwd: str) -> None:
        self._line({"type": "session", "sessionId": session_id, "cwd": os.fsencode(cwd).decode(errors="replace")})

    def refuse(self, message: str) -> None:
        self._line({"type": "error", "message": message.encode(errors="replace").decode()})
        super().refuse(message)

    def end(self) -> None:
        self._line({"type": "final", "text": self._text})

    def _show(self, event: AgentEvent) -> None:
        if isinstance(event, TextDelta | ReasoningDelta):
            self._line({"type": "text_delta" if isinstance(event, TextDelta) else "thinking_delta", "text": event.text})
        elif isinstance(event, LogEvent):
            for line in _translate(event):
                self._line(_bounded(line))

    def _line(self, line: dict[str, Any]) -> None:
        text = to_json(line).decode()
        if not text.isprintable():  # U+2028 and C1 controls are legal in JSON, but not safe for readers of lines
            text = text.translate(_ESCAPED)
        self._write(self._out, text + "\n")


def _translate(event: LogEvent) -> Iterator[dict[str, Any]]:
    data = event.data
    match event.type:
        case "turn/start" | "step/start" | "step/end" | "turn/end":
            yield {"type": "status", "phase": event.type.replace("/", "_"), **data}
        case "assistant/message":
            for block in Message.from_json(data["message"]).content:
                if isinstance(block, Text | Reasoning) and block.text:
                    yield {"type": "text" if isinstance(block, Text) else "thinking", "text": block.text}
        case "tool/call":
            call = {"callId": data["callId"], "tool": data["name"], "input": parsed(data["arguments"])}
            yield {"type": "tool_call", **call}
        case "tool/result":
            result = Message.from_json(data["message"])
            status = "error" if result.is_error else "completed"
            yield {"type": "tool_result", "callId": result.tool_call_id, "status": status, "result": result.text}


def _bounded(line: dict[str, Any]) -> dict[str, Any]:
    short = _cut(line)
    if "input" in short and len(to_json(short)) > EVENT_BYTES - 32:
        short["input"] = {}
    limit = STRING_BYTES
    while len(to_json(short)) > EVENT_BYTES - 32 and (limit := limit // 2):  # escapes take up to six bytes each
        short = _cut(short, limit)
    return line if short == line else {**short, "truncated": True}


def _cut(value: Any, limit: int = STRING_BYTES) -> Any:
    if isinstance(value, str):
        return value[:limit].encode()[:limit].decode(errors="ignore")
    if isinstance(value, dict):
        return {key: _cut(inner, limit) for key, inner in value.items()}
    return [_cut(inner, limit) for inner in value] if isinstance(value, list) else value
