"""An agent's events, as they are shown."""

from __future__ import annotations

import time
from collections.abc import Iterator

from rich.console import Group
from rich.text import Text

from dsh_agent.seam import AgentEvent
from dsh_llm.seam import BlockStart, Json, Message, ReasoningDelta, TextDelta, ToolCall
from dsh_llm.seam import Text as TextBlock
from dsh_sessions.seam import LogEvent, Session

from ..words import ENDINGS, parsed, subject
from .markdown import Stream
from .paint import one_line, paint, plain
from .screen import Screen

RESULT_LINES = 5
DIFF_LINES = 200
ECHO_LINES = 20
REPLAYED = 30
_THOUGHT = "dim italic"
_DIFF = {"+": "green", "-": "red", "@": "cyan"}
_TODO = {"completed": ("✓", "dim"), "in_progress": ("›", "bold"), "pending": ("·", "")}
_DECISIONS = {"allowed-once": "Allowed.", "allowed-session": "Allowed for this session.", "rejected": "Refused."}


class Transcript:
    def __init__(self, screen: Screen, reasoning: bool) -> None:
        self.waiting: dict[str, str] = {}
        """What the user has sent that has not had its turn yet. A steering message is under its id."""
        self.since: float | None = None
        """When the work under way began."""
        self.turning = False
        self._screen = screen
        self._reasoning = reasoning
        self._stream: Stream | None = None
        self._calls: dict[str, ToolCall] = {}
        self._doing = ""

    def event(self, event: AgentEvent) -> None:
        if isinstance(event, TextDelta):
            self._flow(event.text, "none")
        elif isinstance(event, ReasoningDelta) and self._reasoning:
            self._flow(event.text, _THOUGHT)
        elif isinstance(event, BlockStart):
            self._doing = {"text": "Writing", "reasoning": "Thinking"}.get(event.kind, f"Preparing {event.name}")
        elif isinstance(event, LogEvent):
            self._logged(event.type, event.data)
        self._screen.redraw()

    def live(self) -> list[str]:
        width, rows = self._screen.width, []
        if self._stream:
            self._screen.print_rows(self._stream.take(width))
            rows += self._stream.preview(width)
        lines = []
        if self.since is not None:
            seconds = time.monotonic() - self.since
            spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(seconds * 8) % 10]
            for doing in [_title(call) for call in self._calls.values()] or [self._doing or "Working"]:
                line = Text.assemble((f"{spinner} ", "cyan"), _clipped(doing, "", width - 26))
                lines.append(line.append(f"  {seconds:.0f}s · Ctrl-C stops", "dim"))
        lines += [_clipped(f"↳ {one_line(text)}", "dim", width) for text in self.waiting.values()]
        return [*rows, "", *paint(Group(*lines, ""), width)] if lines else [*rows, ""]

    def echo(self, text: str) -> None:
        lines = text.split("\n")
        more = [Text(f"  … {len(lines) - ECHO_LINES} more lines", "dim")] if len(lines) > ECHO_LINES else []
        shown = "\n  ".join(line if len(line) < 2000 else f"{line[:2000]}…" for line in lines[:ECHO_LINES])
        self._screen.print("", Text.assemble(("> ", "bold cyan"), plain(shown, "bold")), *more)

    def replay(self, session: Session) -> None:
        """Show how a resumed session ended."""
        history = session.history
        metas = {event.seq: event.data["meta"] for event in session.events if "meta" in event.data}
        if len(history) > REPLAYED:
            self._screen.print(Text(f"… {len(history) - REPLAYED} earlier messages", "dim"))
        for seq, message in history[-REPLAYED:]:
            if message.kind == "user":
                self.echo(next((block.text for block in message.content if isinstance(block, TextBlock)), ""))
            elif message.role == "assistant":
                self._flow(message.text, "none")
                self.end_stream()
                self._calls |= {call.id: call for call in message.tool_calls}
            elif message.role == "tool":
                self._result(message, metas.get(seq, {}))
        self._calls.clear()

    def end_stream(self) -> None:
        if self._stream:
            self._screen.print_rows(self._stream.take(self._screen.width, end=True))
        self._stream = None

    def _flow(self, text: str, style: str) -> None:
        if not self._stream or self._stream.style != style:
            self.end_stream()
            self._stream = Stream(style)
        self._stream.add(text)

    def _logged(self, type: str, data: Json) -> None:
        if type in ("assistant/message", "llm/retry", "step/end", "turn/end"):
            self.end_stream()
            self._doing = ""
        match type:
            case "user/message" if data["id"] in self.waiting:
                self.echo(self.waiting.pop(data["id"]))
            case "tool/call":
                self._calls[data["callId"]] = ToolCall(data["callId"], data["name"], data["arguments"])
            case "tool/result":
                self._result(Message.from_json(data["message"]), data.get("meta", {}))
            case "approval/decided" if data["by"] == "user" and data["outcome"] in _DECISIONS:
                self._screen.print(Text(_DECISIONS[data["outcome"]], "yellow"))
            case "llm/retry":
                self._screen.print(plain(data["text"], "yellow"))
            case "compaction/start":
                self._doing = "Compacting"
            case "compaction/end":
                self._doing = ""
                if "error" not in data:
                    self._screen.print(Text("The older history is now a summary.", "dim"))
                elif self.turning:  # outside a turn, whoever asked for it gets the error
                    self._screen.print(plain(f"The history could not be compacted: {data['error']}", "yellow"))
            case "turn/start":
                self.turning = True
            case "turn/end":
                self.turning = False
                self._calls.clear()
                if (reason := data["reason"])["kind"] in ENDINGS and "error" not in reason:
                    self._screen.print("", Text(ENDINGS[reason["kind"]], "yellow"))

    def _result(self, result: Message, meta: Json) -> None:
        if call := self._calls.pop(result.tool_call_id, None):
            width = self._screen.width
            failed = result.is_error or meta.get("exitCode")
            title = Text.assemble(("✗ ", "red") if failed else ("● ", "green"), _clipped(_title(call), "", width - 2))
            title.stylize("bold", 2, 2 + len(call.name))
            self._screen.print("", title, *(Text("  ") + line for line in _outcome(call, result, meta, width - 2)))


def _outcome(call: ToolCall, result: Message, meta: Json, width: int) -> Iterator[Text]:
    lines = result.text.strip("\n").split("\n")
    if result.is_error:
        yield from (plain(line[:1000], "red") for line in _ends(lines, 2 * RESULT_LINES))
    elif diff := meta.get("diff"):
        lines = diff.removesuffix("\n").split("\n")[2 if diff.startswith("--- ") else 0 :]
        yield from (plain(line, _DIFF.get(line[:1], "dim")) for line in _ends(lines, DIFF_LINES))
    elif "todos" in meta:
        for todo in meta["todos"]:
            mark, style = _TODO[todo["status"]]
            yield plain(f"{mark} {todo['content']}", style)
    elif call.name in ("read", "skill", "web_fetch"):
        count = sum(call.name != "read" or line[:1].isdigit() for line in lines)  # a file's own lines are numbered
        yield Text(f"{count} line{'s' * (count != 1)}", "dim")
    elif result.text.strip():
        yield from (_clipped(line, "dim", width) for line in _ends(lines, RESULT_LINES))


def _ends(lines: list[str], limit: int) -> list[str]:
    if len(lines) <= limit + 1:
        return lines
    return [*lines[: limit // 2], f"… {len(lines) - limit} more lines", *lines[limit // 2 - limit :]]


def _clipped(line: str, style: str, width: int) -> Text:
    text = plain(line[: 4 * width].expandtabs(4), style)
    text.truncate(max(width, 8), overflow="ellipsis")
    return text


def _title(call: ToolCall) -> str:
    if not isinstance(arguments := parsed(call.arguments), dict):
        return one_line(f"{call.name} {call.arguments}")
    brief = (f"{name}={value}" for name, value in arguments.items() if not isinstance(value, list | dict))
    about = "" if call.name == "exit_plan_mode" else subject(arguments) or " ".join(brief)
    return one_line(f"{call.name} {about}".strip().replace("\n", " ⏎ "))
