"""A conversation's items and state, as they are drawn."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Sequence

import rich.table
from rich.console import Group
from rich.text import Text

from dsh_conversation.seam import (
    AddedContext,
    AgentUpdate,
    Call,
    Diff,
    Item,
    ModelText,
    Notice,
    State,
    Table,
    TurnEnd,
    Update,
    UserMessage,
)
from dsh_llm.seam import ReasoningDelta, TextDelta

from .markdown import Stream
from .paint import one_line, paint, plain
from .screen import Screen

RESULT_LINES = 5
DIFF_LINES = 200
ECHO_LINES = 20
REPLAYED = 30
EXPANDABLE = 50
LONG_TURN = 10
"""From this many seconds, a turn's time is shown at its end."""
_THOUGHT = "dim italic"
_DIFF = {"+": "green", "-": "red", "@": "cyan"}
_TODO = {"completed": ("✓", "dim"), "in_progress": ("›", "bold"), "pending": ("·", "")}
_NOTICES = {"output": "", "info": "dim", "warning": "yellow", "abandoned": "yellow", "error": "red"}
_MARKS = {"done": ("●", "green"), "failed": ("✗", "red")}
_UNFINISHED = {"denied": "denied", "not-run": "not run", "interrupted": "interrupted"}
_ADVICE = {
    "NO_MODEL": "In this chat, /model chooses one.",
    "NO_ADAPTER": "In this chat, /model chooses one.",
    "NO_ROLE": "Start the chat again with --role, or add that role's row.",
    "BLOCKED_BY_HOOK": "Send another message to go on.",
}
"""For the failures that would only come again with /retry."""


class TranscriptView:
    def __init__(self, screen: Screen, state: State, reasoning: bool) -> None:
        self._screen = screen
        self._state = state
        self._reasoning = reasoning
        self._stream: Stream | None = None
        self._finished: deque[Call] = deque(maxlen=EXPANDABLE)

    def update(self, update: Update) -> None:
        match update:
            case AgentUpdate(event=TextDelta(text=text), parent=None):
                self._flow(text, "none")
            case AgentUpdate(event=ReasoningDelta(text=text), parent=None) if self._reasoning:
                self._flow(text, _THOUGHT)
            case AgentUpdate() | ModelText() if not self._state.draft:
                self.end_stream()
            case UserMessage() | Call() | Notice() | Table() | Diff() | TurnEnd():
                self._draw(update)

    def replay(self, items: Sequence[Item]) -> None:
        """Show how a resumed session ended."""
        shown = [item for item in items if _is_replayed(item)]
        if len(shown) > REPLAYED:
            self._screen.print(Text(f"… {len(shown) - REPLAYED} earlier messages", "dim"))
        for item in shown[-REPLAYED:]:
            self._draw(item)

    def expand(self) -> None:
        """Show the newest result that has not been shown in full."""
        if not self._finished:
            self._screen.print(Text("There is no further result to show.", "dim"))
            return
        call = self._finished.pop()
        diff = call.meta.get("diff")
        self._screen.print("", _heading(call, self._screen.width), *_diff(diff) if diff else [plain(call.text)])

    def failure(self, code: str, text: str) -> None:
        advice = _ADVICE.get(code, "/retry goes on from here.")
        self._screen.print("", plain(text if code == "NO_MODEL" else f"{code}: {text}", "red"), Text(advice, "dim"))

    def live(self) -> list[str]:
        width, rows = self._screen.width, []
        if self._stream:
            self._screen.print_rows(self._stream.take(width))
            rows += self._stream.preview(width)
        lines = [*self._under_way(width)]
        lines += [_clipped(f"↳ {one_line(text)}", "dim", width) for text in self._state.waiting.values()]
        return [*rows, "", *paint(Group(*lines, ""), width)] if lines else [*rows, ""]

    def end_stream(self) -> None:
        if self._stream:
            self._screen.print_rows(self._stream.take(self._screen.width, end=True))
        self._stream = None

    def _under_way(self, width: int) -> Iterator[Text]:
        state = self._state
        if state.since is None:
            return
        seconds = time.time() - state.since
        spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(seconds * 8) % 10]

        def line(doing: str, indent: str = "") -> Text:
            text = Text.assemble((f"{indent}{spinner} ", "cyan"), _clipped(doing, "", width - 36))
            return text if indent else text.append(f"  {_duration(seconds)} · Esc or Ctrl-C stops", "dim")

        if all(call.depth for call in state.calls.values()):
            yield line(state.doing)
        for call in state.calls.values():
            yield line(_title(call), "  " * call.depth)
            for row in state.output.get(call.id, "").splitlines()[-RESULT_LINES:]:
                yield _clipped(f"{'  ' * call.depth}  {row}", "dim", width)

    def _flow(self, text: str, style: str) -> None:
        if not self._stream or self._stream.style != style:
            self.end_stream()
            self._stream = Stream(style)
        self._stream.add(text)

    def _draw(self, item: Item) -> None:
        screen = self._screen
        match item:
            case UserMessage(text):
                screen.print("", *_echo(text))
            case ModelText(text):
                self._flow(text, "none")
                self.end_stream()
            case Call(status="running"):
                pass
            case Call(depth=0):
                self._finished.append(item)
                lines = (Text("  ") + line for line in _outcome(item, screen.width - 2))
                screen.print("", _heading(item, screen.width), *lines)
            case Call():
                screen.print(Text("  " * item.depth) + _heading(item, screen.width - 2 * item.depth))
            case Notice(text, kind):
                screen.print(*[""] if kind == "error" else [], plain(text, _NOTICES[kind]))
            case Table(rows):
                screen.print(_grid(rows))
            case Diff(text):
                screen.print(*_diff(text))
            case TurnEnd(code=code, text=text) if code:
                self.failure(code, text)
            case TurnEnd(text=text) if text:
                screen.print("", Text(text, "yellow"))
            case TurnEnd(seconds=seconds) if seconds >= LONG_TURN:
                screen.print("", Text(f"That took {_duration(seconds)}.", "dim"))


def _is_replayed(item: Item) -> bool:
    match item:
        case AddedContext() | ModelText(reasoning=True) | Call(status="running") | TurnEnd(text=""):
            return False
    return True


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _echo(text: str) -> Iterator[Text]:
    lines = text.split("\n")
    shown = "\n  ".join(line if len(line) < 2000 else f"{line[:2000]}…" for line in lines[:ECHO_LINES])
    yield Text.assemble(("> ", "bold cyan"), plain(shown, "bold"))
    if len(lines) > ECHO_LINES:
        yield Text(f"  … {len(lines) - ECHO_LINES} more lines", "dim")


def _grid(rows: Sequence[Sequence[str]]) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(plain(cell, "" if index else "cyan") for index, cell in enumerate(row)))
    for column in grid.columns:
        column.overflow = "fold"
    return grid


def _diff(text: str, limit: int | None = None) -> Iterator[Text]:
    lines = text.removesuffix("\n").split("\n")
    return (plain(line, _DIFF.get(line[:1], "dim")) for line in _ends(lines, limit or len(lines)))


def _heading(call: Call, width: int) -> Text:
    mark, colour = _MARKS.get(call.status, ("○", "yellow"))
    note = f" ({_UNFINISHED[call.status]})" if call.status in _UNFINISHED else ""
    heading = Text.assemble((f"{mark} ", colour), _clipped(_title(call), "", width - 2 - len(note)), (note, colour))
    heading.stylize("bold", 2, 2 + len(call.name))
    return heading


def _outcome(call: Call, width: int) -> Iterator[Text]:
    lines, meta = call.text.strip("\n").split("\n"), call.meta
    if call.summary is not None:
        yield plain(call.summary)
    elif call.is_error:
        style = "dim" if call.status in _UNFINISHED else "red"
        yield from (plain(line[:1000], style) for line in _ends(lines, 2 * RESULT_LINES))
    elif diff := meta.get("diff"):
        yield from _diff(diff.split("\n", 2)[-1] if diff.startswith("--- ") else diff, DIFF_LINES)
    elif "todos" in meta:
        for todo in meta["todos"]:
            mark, style = _TODO[todo["status"]]
            yield plain(f"{mark} {todo['content']}", style)
    elif call.name in ("read", "skill", "web_fetch"):
        count = sum(call.name != "read" or line[:1].isdigit() for line in lines)  # a file's own lines are numbered
        yield Text(f"{count} line{'s' * (count != 1)}", "dim")
    elif call.text.strip():
        yield from (_clipped(line, "dim", width) for line in _ends(lines, RESULT_LINES))


def _ends(lines: list[str], limit: int) -> list[str]:
    if len(lines) <= limit + 1:
        return lines
    return [*lines[: limit // 2], f"… {len(lines) - limit} more lines (Ctrl-O)", *lines[limit // 2 - limit :]]


def _clipped(line: str, style: str, width: int) -> Text:
    text = plain(line[: 4 * width].expandtabs(4), style)
    text.truncate(max(width, 8), overflow="ellipsis")
    return text


def _title(call: Call) -> str:
    if not isinstance(arguments := call.input, dict):
        return one_line(f"{call.name} {call.arguments}")
    brief = (f"{name}={value}" for name, value in arguments.items() if not isinstance(value, list | dict))
    about = "" if call.name == "exit_plan_mode" else call.subject or " ".join(brief)
    return one_line(f"{call.name} {about}".strip().replace("\n", " ⏎ "))
