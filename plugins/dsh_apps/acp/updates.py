"""An agent's events as the Agent Client Protocol's session updates."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dsh_agent.seam import AgentEvent
from dsh_approval.seam import ApprovalRequest
from dsh_llm.seam import Block, Image, Json, Message, Reasoning, ReasoningDelta, Text, TextDelta, Usage
from dsh_sessions.seam import LogEvent

from ..words import parsed, subject, unrewound


def chunk(kind: str, text: str) -> Json:
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}}


def notice(text: str) -> Json:
    """Words of dsh's own, which are no part of the answer."""
    return chunk("agent_thought", f"\n[dsh] {text}\n")


class Updates:
    """Translates for one agent. A subagent's has a *prefix* that keeps its call ids apart."""

    def __init__(self, cwd: Path, kind_of: Callable[[str], str], prefix: str = "") -> None:
        self.window = 0
        self._cwd, self._kind_of, self._prefix = cwd, kind_of, prefix
        self._calls: dict[str, dict[str, Any]] = {}

    def live(self, event: AgentEvent) -> Iterator[Json]:
        match event:
            case TextDelta():
                yield chunk("agent_message", event.text)
            case ReasoningDelta():
                yield chunk("agent_thought", event.text)
            case LogEvent(type="llm/retry", data=data):
                yield notice(data["text"])
            case LogEvent(type="compaction/end", data=data):
                yield notice(f"Compaction failed: {data['error']}" if "error" in data else "The history was compacted.")
            case LogEvent(type="request/context", data=data):
                self.window = data["contextWindow"]
            case LogEvent(type="step/end", data={"usage": counts}) if self.window:
                if used := (usage := Usage.from_json(counts)).prompt + usage.output:
                    yield {"sessionUpdate": "usage_update", "used": used, "size": self.window}
            case LogEvent():
                yield from self._logged(event)

    def replay(self, events: Sequence[LogEvent]) -> Iterator[Json]:
        for event in unrewound(events):
            match event.type:
                case "user/message" if (message := Message.from_json(event.data)).kind == "user":
                    for content in _contents(message.content):
                        yield {"sessionUpdate": "user_message_chunk", "content": content}
                case "assistant/message":
                    for block in Message.from_json(event.data["message"]).content:
                        if isinstance(block, Text | Reasoning) and block.text:
                            yield chunk("agent_message" if isinstance(block, Text) else "agent_thought", block.text)
                case _:
                    yield from self._logged(event)

    def _logged(self, event: LogEvent) -> Iterator[Json]:
        if event.type == "todo/write":
            todos = event.data["todos"]
            entries = [{"content": todo["content"], "status": todo["status"], "priority": "medium"} for todo in todos]
            yield {"sessionUpdate": "plan", "entries": entries}
        elif event.type == "session/title":
            yield {"sessionUpdate": "session_info_update", "title": event.data["title"]}
        else:
            yield from self.tools(event)

    def tools(self, event: AgentEvent) -> Iterator[Json]:
        match event:
            case LogEvent(type="tool/call", data=data):
                # Some providers use a call id again in a later step.
                id = f"{self._prefix}{event.seq}-{data['callId']}"
                call = self._calls[data["callId"]] = self._describe(id, data["name"], parsed(data["arguments"]))
                yield {"sessionUpdate": "tool_call", **call, "status": "in_progress"}
            case LogEvent(type="tool/result", data=data) if data["message"]["toolCallId"] in self._calls:
                result, meta = Message.from_json(data["message"]), data.get("meta", {})
                update = {
                    "sessionUpdate": "tool_call_update",
                    "toolCallId": self._calls.pop(result.tool_call_id)["toolCallId"],
                    "status": "failed" if result.is_error else "completed",
                    "content": [{"type": "content", "content": each} for each in _contents(result.content, _fenced)],
                }
                path, diff = meta.get("path"), meta.get("diff")
                if isinstance(path, str) and isinstance(diff, str) and (hunks := list(_hunks(diff))):
                    path = str(self._cwd / path)
                    update["content"] = [
                        {"type": "diff", "path": path, "oldText": a, "newText": b} for _, a, b in hunks
                    ]
                    update["locations"] = [{"path": path, "line": line} for line, _, _ in hunks]
                yield update

    def asking(self, request: ApprovalRequest) -> Json:
        """The call that *request* is about, with what the user needs to judge it."""
        id = self._calls.get(request.call_id, {}).get("toolCallId", request.call_id)
        call = self._describe(id, request.tool, request.arguments)
        parts = [
            request.escalation and f"This call asks for the **{request.escalation}** sandbox.",
            request.subject and _fenced(request.subject),
            request.reason and f"Reason given:\n{_fenced(request.reason)}",
        ]
        content: list[Json] = [{"type": "content", "content": {"type": "text", "text": p}} for p in parts if p]
        match request.arguments:
            case {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
                content.append({"type": "diff", "path": self._path(path), "oldText": old, "newText": new})
            case {"file_path": str(), "content": str(new)}:
                content.append({"type": "content", "content": {"type": "text", "text": _fenced(new)}})
        return {**call, "status": "pending", "content": content}

    def _describe(self, id: str, name: str, arguments: object) -> dict[str, Any]:
        given = arguments if isinstance(arguments, dict) else {}
        title = " ".join(f"{name} {subject(given)[:1000]}".split())
        call = {"toolCallId": id, "title": title if len(title) <= 200 else f"{title[:200]}…", "rawInput": arguments}
        call["kind"] = "switch_mode" if name == "exit_plan_mode" else self._kind_of(name)
        if isinstance(path := given.get("file_path"), str):
            line = given.get("offset")
            call["locations"] = [
                {"path": self._path(path)} | ({"line": line} if type(line) is int and line > 0 else {})
            ]
        return call

    def _path(self, written: str) -> str:
        return str(Path.home() / written[2:] if written.startswith("~/") else self._cwd / written)


def _contents(blocks: Sequence[Block], style: Callable[[str], str] = str) -> Iterator[Json]:
    for block in blocks:
        if isinstance(block, Text):
            yield {"type": "text", "text": style(block.text)}
        elif isinstance(block, Image):
            yield {"type": "image", "mimeType": block.media_type, "data": block.data}


def _fenced(text: str) -> str:
    """Editors render content as Markdown. In a fence longer than any in it, *text* stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _hunks(diff: str) -> Iterator[tuple[int, str | None, str]]:
    """Each hunk of a unified diff: the line where it starts, and its text before (`None` for a new file) and after."""
    head, *rest = re.split(r"(?m)^@@ -\S+ \+(\d+).*\n", diff)
    for start, body in zip(rest[::2], rest[1::2], strict=True):
        lines = re.findall(r"(?m)^([-+ ])(.*)\n(\\ No newline)?", body)
        old, new = ("".join(text + "\n" * (not bare) for sign, text, bare in lines if sign != s) for s in "+-")
        yield max(int(start), 1), None if head.startswith("--- /dev/null") else old, new
