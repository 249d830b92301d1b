"""A conversation's items as the Agent Client Protocol's session updates."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dsh_approval.seam import ApprovalRequest
from dsh_conversation.seam import Call, Diff, Item, ModelText, Notice, Table, UserMessage, fenced
from dsh_llm.seam import Block, Image, Json, Text


def chunk(kind: str, text: str) -> Json:
    return {"sessionUpdate": f"{kind}_chunk", "content": {"type": "text", "text": text}}


def notice(text: str) -> Json:
    """Words of dsh's own, which are no part of the answer."""
    return chunk("agent_thought", f"\n[dsh] {text}\n")


def text_content(text: str) -> Json:
    return {"type": "content", "content": {"type": "text", "text": text}}


class Updates:
    def __init__(self, cwd: Path, kind_of: Callable[[str], str]) -> None:
        self._cwd, self._kind_of = cwd, kind_of
        self._announced: set[str] = set()

    def stored(self, item: Item) -> Iterator[Json]:
        """Also what the editor has seen by other means in a live turn."""
        match item:
            case UserMessage(content=blocks):
                yield from ({"sessionUpdate": "user_message_chunk", "content": each} for each in _contents(blocks))
            case ModelText(text, reasoning):
                yield chunk("agent_thought" if reasoning else "agent_message", text)
            case _:
                yield from self.live(item)

    def live(self, item: Item) -> Iterator[Json]:
        match item:
            case Call():
                yield from self._of_call(item)
            case Notice(text, "output" | "error"):
                yield chunk("agent_message", text)
            case Notice(text, "abandoned"):  # it belongs beside the text that it is about
                yield chunk("agent_message", f"\n\n*[dsh] {text}*\n\n")
            case Notice(text):
                yield notice(text)
            case Table(text=text):
                yield chunk("agent_message", f"\n{fenced(text)}\n")
            case Diff(text):
                yield chunk("agent_message", f"\n{fenced(text, 'diff')}\n")

    def _of_call(self, call: Call) -> Iterator[Json]:
        if call.id not in self._announced:
            self._announced.add(call.id)
            yield {"sessionUpdate": "tool_call", **self._describe(call), "status": "in_progress"}
        if call.status == "running":
            return
        self._announced.remove(call.id)
        blocks = call.content if call.summary is None else [Text(call.summary)]
        update: dict[str, Any] = {
            "sessionUpdate": "tool_call_update",
            "toolCallId": call.id,
            "status": "failed" if call.is_error else "completed",
            "content": [{"type": "content", "content": each} for each in _contents(blocks, fenced)],
        }
        path, diff = call.meta.get("path"), call.meta.get("diff")
        if isinstance(path, str) and isinstance(diff, str) and (hunks := list(_hunks(diff))):
            path = str(self._cwd / path)
            update["content"] = [{"type": "diff", "path": path, "oldText": a, "newText": b} for _, a, b in hunks]
            update["locations"] = [{"path": path, "line": line} for line, _, _ in hunks]
        yield update
        if "todos" in call.meta and not call.depth:
            entries = [
                {"content": t["content"], "status": t["status"], "priority": "medium"} for t in call.meta["todos"]
            ]
            yield {"sessionUpdate": "plan", "entries": entries}

    def asking(self, call: Call, request: ApprovalRequest) -> Json:
        """*call*, with what the user needs to judge *request*."""
        parts = [
            request.escalation and f"This call asks for the **{request.escalation}** sandbox.",
            request.subject and fenced(request.subject),
            request.cwd and f"In the folder:\n{fenced(request.cwd)}",
            request.reason and f"Reason given:\n{fenced(request.reason)}",
        ]
        content = [text_content(part) for part in parts if part]
        match request.arguments:
            case {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
                content.append({"type": "diff", "path": self._path(path), "oldText": old, "newText": new})
            case {"file_path": str(), "content": str(new)}:
                content.append(text_content(fenced(new)))
        return {**self._describe(call), "status": "pending", "content": content}

    def _describe(self, call: Call) -> dict[str, Any]:
        title = " ".join(f"{call.name} {call.subject[:1000]}".split())
        described: dict[str, Any] = {
            "toolCallId": call.id,
            "title": title if len(title) <= 200 else f"{title[:200]}…",
            "rawInput": (given := call.input),
            "kind": "switch_mode" if call.name == "exit_plan_mode" else self._kind_of(call.name),
        }
        if isinstance(given, dict) and isinstance(path := given.get("file_path"), str):
            line = {"line": offset} if type(offset := given.get("offset")) is int and offset > 0 else {}
            described["locations"] = [{"path": self._path(path), **line}]
        return described

    def _path(self, written: str) -> str:
        return str(Path.home() / written[2:] if written.startswith("~/") else self._cwd / written)


def _contents(blocks: Sequence[Block], style: Callable[[str], str] = str) -> Iterator[Json]:
    for block in blocks:
        if isinstance(block, Text):
            yield {"type": "text", "text": style(block.text)}
        elif isinstance(block, Image):
            yield {"type": "image", "mimeType": block.media_type, "data": block.data}


def _hunks(diff: str) -> Iterator[tuple[int, str | None, str]]:
    """Each hunk of a unified diff: the line where it starts, and its text before (`None` for a new file) and after."""
    head, *rest = re.split(r"(?m)^@@ -\S+ \+(\d+).*\n", diff)
    for start, body in zip(rest[::2], rest[1::2], strict=True):
        lines = re.findall(r"(?m)^([-+ ])(.*)\n(\\ No newline)?", body)
        old, new = ("".join(text + "\n" * (not bare) for sign, text, bare in lines if sign != s) for s in "+-")
        yield max(int(start), 1), None if head.startswith("--- /dev/null") else old, new
