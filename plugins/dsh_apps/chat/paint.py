"""Turning rich's renderables into rows for the terminal. All that is shown passes through here."""

from __future__ import annotations

import os

from rich.cells import chop_cells
from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme

from dsh_sessions.seam import for_terminal

_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


def plain(text: str, style: str = "") -> Text:
    """Text that is not markup."""
    return Text(for_terminal(text), style)


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{line[: limit - 1]}…"


def exact(text: str, width: int) -> list[str]:
    """Every character of *text*, in rows. Those that would be invisible or reorder a line are spelled out."""
    return [row for line in text.split("\n") for row in chop_cells(visible(line), max(width, 2)) or [""]]


def visible(line: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def paint(renderable: RenderableType, width: int) -> list[str]:
    """Rows whose only control codes are their own styles, with no padding after them."""
    console = Console(width=max(width, 4), height=1000, theme=_THEME, markup=False, emoji=False, highlight=False)
    rows = []
    for line in console.render_lines(renderable, pad=False):
        while line and not line[-1].text.strip(" "):
            line.pop()
        if line:
            line[-1] = Segment(line[-1].text.rstrip(" "), line[-1].style)
        segments = Segment.remove_color(line) if os.environ.get("NO_COLOR") else line
        # Markdown can decode a control code from harmless text, such as %1b in a link, so this comes last.
        parts = ((for_terminal(text), style) for text, style, _ in segments)
        rows.append("".join(s.render(text, color_system=ColorSystem.EIGHT_BIT) if s else text for text, s in parts))
    return rows
