"""What a headless run prints: the answer for people and scripts, or one JSON event a line."""

from __future__ import annotations

import os
from typing import Any, TextIO

from pydantic_core import to_json

from dsh_conversation.seam import AgentUpdate, Call, Diff, ModelText, Notice, Table, TurnEnd, Update
from dsh_core import command_name
from dsh_llm.seam import Message, ReasoningDelta, TextDelta
from dsh_sessions.seam import Events, LogEvent, for_terminal

from .streams import Streams

STRING_BYTES = 8 * 1024
EVENT_BYTES = 32 * 1024
_PHASES = (Events.TURN_START, Events.STEP_START, Events.STEP_END, Events.TURN_END)
_ESCAPED = {code: f"\\u{code:04x}" for code in (*range(127, 160), 0x2028, 0x2029)}


class Output:
    """The last text on standard output, and all else on standard error. A terminal gets both as they happen."""

    def __init__(self, out: TextIO, err: TextIO, structured: bool) -> None:
        self.streams = Streams()
        self.value: object = None
        """With an output schema, this is the answer."""
        self.failed = False
        """Whether the last turn ended in any way but completed."""
        self._out, self._err, self._structured = out, err, structured
        self._terminals = {stream for stream in (out, err) if stream.isatty()}
        self._live = out in self._terminals and not structured
        self._unfinished: TextIO | None = None
        self._begun = False
        self._text = ""
        self._shown: list[str] | None = []
        """A command's output, which is the answer unless a turn follows. `None` once one has."""

    def begin(self, session_id: str, cwd: str) -> None:
        self._begun = True
        if self._err in self._terminals:
            self.note(f"session {session_id}")

    def refuse(self, message: str) -> None:
        self.note(message)

    def note(self, message: str) -> None:
        self._end_line()
        self._write(self._err, f"{command_name()}: {message}\n")

    def update(self, update: Update) -> None:
        self._show(update)
        match update:
            case AgentUpdate(event=LogEvent() as event, parent=None):
                self._logged(event)
            case Notice(text, "output") | Table(text=text) | Diff(text) if self._shown is not None:
                self._shown.append(text.rstrip("\n"))
            case Notice(text) | Table(text=text) | Diff(text):
                self.note(text)
            case TurnEnd(reason="completed"):
                self.failed = False
            case TurnEnd(reason=reason, code=code, text=text):
                self.failed, self._text = True, "" if reason == "error" else self._text
                self.note(f"{code}: {text}" if code else text)

    def end(self) -> None:
        self._end_line()
        if self._begun and (self._shown or not self._live):
            self._write(self._out, f"{self._answer()}\n")

    def _answer(self) -> str:
        if self._shown is not None:
            return "\n".join(self._shown)
        if self._structured:
            return "" if self.value is None else to_json(self.value).decode()
        return self._text

    def _logged(self, event: LogEvent) -> None:
        data = event.data
        if event.type == Events.TURN_START:
            for text in self._shown or ():
                self.note(text)
            self._shown = None
        elif event.type == Events.ASSISTANT_MESSAGE:
            self._end_line()
            self._text = Message.from_json(data["message"]).text or self._text
        elif event.type == Events.APPROVAL_DECIDED and data["outcome"] == "rejected":
            self.note(f"{data['tool']} was denied by the approval {data['by']}: {data.get('why', '')}")

    def _show(self, update: Update) -> None:
        match update:
            case AgentUpdate(event=ReasoningDelta(text=text), parent=None):
                if self._unfinished is not self._err:
                    self.note("reasoning:")
                self._flow(self._err, text)
            case AgentUpdate(event=TextDelta(text=text), parent=None) if self._live:
                self._flow(self._out, text)
            case Call(status="running", child="") if self._err in self._terminals:
                self.note(f"{'  ' * update.depth}{update.name} {update.arguments[:200]}")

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
        self.streams.write(stream, for_terminal(text) if stream in self._terminals else text)


class JsonOutput(Output):
    """DSH's events, and deltas and notices between them."""

    def begin(self, session_id: str, cwd: str) -> None:
        self._begun = True
        self._line({"type": "session", "sessionId": session_id, "cwd": os.fsencode(cwd).decode(errors="replace")})

    def refuse(self, message: str) -> None:
        self._line({"type": "error", "message": message.encode(errors="replace").decode()})
        super().refuse(message)

    def end(self) -> None:
        if self._begun:
            self._line({"type": "final", "text": self._answer()} | ({"output": self.value} if self._structured else {}))

    def _show(self, update: Update) -> None:
        match update:
            case AgentUpdate(event=TextDelta(text=text), parent=None):
                self._line({"type": "text_delta", "text": text})
            case AgentUpdate(event=ReasoningDelta(text=text), parent=None):
                self._line({"type": "thinking_delta", "text": text})
            case _ if line := _translate(update):
                self._line(_bounded(line))

    def _line(self, line: dict[str, Any]) -> None:
        text = to_json(line).decode()
        if not text.isprintable():  # U+2028 and C1 controls are legal in JSON, but not safe for readers of lines
            text = text.translate(_ESCAPED)
        self._write(self._out, text + "\n")


def _translate(update: Update) -> dict[str, Any] | None:
    match update:
        case AgentUpdate(event=LogEvent(type=type, data=data), parent=None) if type in _PHASES:
            return {"type": "status", "phase": type.replace("/", "_"), **data}
        case ModelText(text, reasoning):
            return {"type": "thinking" if reasoning else "text", "text": text}
        case Call(depth=0, status="running", child=""):
            return {"type": "tool_call", "callId": update.call_id, "tool": update.name, "input": update.input}
        case Call(depth=0, status=status) if status != "running":
            outcome = "error" if update.is_error else "completed"
            return {"type": "tool_result", "callId": update.call_id, "status": outcome, "result": update.text}
        case Notice(text, kind):
            return {"type": "notice", "kind": kind, "text": text.encode(errors="replace").decode()}
        case Table(text=text) | Diff(text):
            return {"type": "notice", "kind": "output", "text": text.encode(errors="replace").decode()}
    return None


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
