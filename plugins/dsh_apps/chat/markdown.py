"""Markdown that is shown as it arrives.

Each finished block is printed once and forgotten. Only the open one is drawn again, and it is cut when it grows long,
so the work for a frame does not depend on how much came before.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.syntax import Syntax
from rich.table import Table

from dsh_sessions.seam import for_terminal

from .paint import paint, plain

OPEN_LINES = 16
OPEN_CHARACTERS = 1500
TELLING = 80
"""An unfinished line this long has shown what kind of block it belongs to."""
WHOLE = 8
"""A table or one list item loses its shape when cut, so it may grow this many times longer."""

# rich would drop HTML, such as the <T> of List<T>, and the definitions of links.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("reference")


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """With no margin or background, so that it can be copied."""
        text = Syntax("", self.lexer_name, theme="ansi_dark", word_wrap=True).highlight(str(self.text))
        text.remove_suffix("\n")
        yield text


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # rich would cut a long word short
            yield table


_ELEMENTS = {"fence": _Code, "code_block": _Code, "heading_open": _Heading, "table_open": _Table}


class Prose(Markdown):
    elements: ClassVar = {**Markdown.elements, **_ELEMENTS}

    def __init__(self, source: str, style: str = "none") -> None:
        super().__init__("", style=style, hyperlinks=False)
        self.parsed = _PARSER.parse(for_terminal(source))
        for token in self._flatten_tokens(self.parsed):
            if token.type == "softbreak":
                token.type = "hardbreak"


class Stream:
    def __init__(self, style: str = "none") -> None:
        self.style = style
        self._open = ""
        self._new: list[str] = []
        self._gap = True
        self._drawn: tuple[str, int, list[str]] = ("", 0, [])

    def add(self, text: str) -> None:
        self._new.append(text)

    def take(self, width: int, end: bool = False) -> list[str]:
        """The rows that can no longer change. They are given once."""
        if not (self._new or end):
            return []
        self._open = (self._open + "".join(self._new)).replace("\r\n", "\n")
        self._new.clear()
        if end:
            return self._settle(self._open, "", width)
        lines = self._open.split("\n")
        starts = _starts(_parse(lines if len(lines[-1]) > TELLING else lines[:-1]), level=0)
        rows = []
        if len(starts) > 1:
            rows = self._settle("\n".join(lines[: starts[-1]]), "\n".join(lines[starts[-1] :]), width)
        if _long(self._open):
            done, rest, joined = _cut(self._open)
            if done:
                rows += self._settle(done, rest, width, joined)
        return rows

    def preview(self, width: int) -> list[str]:
        """The rows of the open block, as it stands."""
        if self._drawn[:2] != (self._open, width):
            tail = plain(self._open[-OPEN_CHARACTERS:], self.style)
            rows = ["", *paint(tail, width)] if _long(self._open, 2) else self._rows(self._open, width)
            self._drawn = self._open, width, rows
        return self._drawn[2]

    def _settle(self, done: str, rest: str, width: int, joined: bool = False) -> list[str]:
        rows = self._rows(done, width, final=True)
        self._open, self._gap = rest, not joined
        return rows

    def _rows(self, source: str, width: int, final: bool = False) -> list[str]:
        """Each block is painted alone, so the spacing does not depend on which arrived together."""
        lines, rows = source.removesuffix("\n").split("\n"), []
        for start, end in pairwise([*_starts(_parse(lines), level=0), len(lines)]):
            prose = Prose("\n".join(lines[start:end]) + "\n", self.style)
            code = prose.parsed and prose.parsed[0].type == "fence"
            block = paint(prose, 1_000_000 if code and final else width)  # wrapped by the terminal, a line copies whole
            if not code:
                filled = [index for index, row in enumerate(block) if row]
                block = block[filled[0] : filled[-1] + 1] if filled else []
            rows += ["", *block]
        return rows if self._gap else rows[1:]


def _parse(lines: Sequence[str]) -> list[Token]:
    return _PARSER.parse(for_terminal("\n".join(lines)) + "\n")


def _starts(tokens: Sequence[Token], level: int) -> list[int]:
    return [token.map[0] for token in tokens if token.level == level and token.map]


def _long(source: str, times: int = 1) -> bool:
    return source.count("\n") > OPEN_LINES * times or len(source) > OPEN_CHARACTERS * times


def _cut(source: str) -> tuple[str, str, bool]:
    """Part one long block: what to print, what stays open, and whether the two follow without a gap."""
    lines = source.lstrip("\n").split("\n")
    tokens = _parse(lines[:-1])
    kind = tokens[0].type if tokens else ""
    head: list[str] = []
    at = len(lines) - 2  # the last whole line stays, since it may be what closes the block
    if kind == "fence":
        head, at = lines[:1], min(at, tokens[0].content.count("\n"))
        # Highlighting begins afresh at a cut, so choose the start of a definition where there is one.
        tops = [i for i in range(2, at + 1) if not lines[i - 1] and lines[i][:1].strip()]
        at = tops[-1] if tops else at if _long(source, 2) else 0
    elif kind.endswith("list_open") and (item := _starts(tokens, level=1)[-1]):
        at = item
        if kind == "ordered_list_open":  # a list may number every item 1
            number = int(tokens[0].attrs.get("start", 1)) + len(_starts(tokens, level=1)) - 1
            lines[at] = str(number) + lines[at].lstrip().lstrip("0123456789")
    elif kind == "table_open" or kind.endswith("list_open"):
        head, at = lines[:2] if kind == "table_open" else [], at if _long(source, WHOLE) else 0
    if at > len(head):
        return "\n".join(lines[:at]) + "\n", "\n".join(head + lines[at:]), kind == "fence" or bool(lines[at])
    if not _long(source, WHOLE if kind else 2):
        return "", source, True
    before, _, word = source[-200:].rpartition(" ")  # one endless line
    rest = word if before else source[-1:]
    return source[: len(source) - len(rest)], "\n".join([*head, rest]), True
