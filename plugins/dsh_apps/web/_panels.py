"""Keeps the panel that a page has open up to date. A slow or broken one harms only itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import anyio

from dsh_conversation.seam import CommandError, Diff, Table
from dsh_core import Context, Generation, mask

from ..seam import PANELS, Action
from . import _frames
from ._hub import Frame, Page
from ._markdown import Hide, pieces
from ._secrets import hider
from ._view import View

PATIENCE = 30


@dataclass(slots=True)
class _Open:
    name: str
    drawn_for: object = None
    """The state of the conversation that `parts` shows, or will once `drawing` has ended."""
    drawing: bool = False
    parts: list[Frame] | None = None


class Panels:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    async def open(self, page: Page, name: str) -> None:
        """Show the panel *name*, afresh if it is open already. An empty name closes it."""
        page.state["panel"] = _Open(name) if name else None

    def frame(self, page: Page, view: View, gen: Generation) -> Frame:
        panels = gen.contributions(PANELS)
        frame = page.news(panels={name: panel.title for name, panel in panels.items()})
        shown: _Open | None = page.state.get("panel")
        if not shown or shown.name not in panels:
            return frame
        state = view.progress, gen.number, page.sent.get("background")
        if state != shown.drawn_for and not shown.drawing:
            shown.drawn_for, shown.drawing = state, True
            page.tasks.create_task(self._draw(page, view, shown))
        return frame if shown.parts is None else frame | page.news(panel={"name": shown.name, "parts": shown.parts})

    async def _draw(self, page: Page, view: View, shown: _Open) -> None:
        try:
            with self._ctx.lease() as gen, anyio.fail_after(PATIENCE):
                parts = await gen.contributions(PANELS)[shown.name].content(view.conversation, gen)
                hide = hider(gen)
                if isinstance(parts, str):
                    parts = [parts]
                shown.parts = [frame for part in parts for frame in _of_part(part, hide)]
        except Exception as error:
            text = str(error) if isinstance(error, CommandError) else f"The panel {shown.name!r} failed: {error!r}"
            shown.parts = [{"kind": "error", "code": "", "text": mask(text)}]
        shown.drawing = False
        page.wake.set()


def _of_part(part: object, hide: Hide) -> Iterator[Frame]:
    match part:
        case str():
            yield {"kind": "text", "pieces": pieces(part, hide)}
        case Action(label, line):
            yield {"kind": "action", "label": str(label), "line": str(line)}
        case Table() | Diff():
            yield from _frames.of_item(part, hide)
        case _:
            raise TypeError(f"a part is a string, a Table, a Diff or an Action, and not a {type(part).__name__}")
