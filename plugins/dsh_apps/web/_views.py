"""The open conversations. They outlive their pages, and a reload of the row `web-chat`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

import anyio

from dsh_agent.seam import Options
from dsh_conversation.seam import CommandError, Submission
from dsh_core import CompositionError, Context
from dsh_sessions.seam import SESSIONS, SessionError

from ..launch import conversations
from . import _options
from ._hub import Hub, Page, Refused
from ._view import View

TIDY_SECONDS = 2


@dataclass(slots=True)
class Kept:
    options: Options = field(default_factory=Options)
    views: list[View] = field(default_factory=list)
    run: str = field(default_factory=lambda: token_hex(8))
    """Tells this process from the one that a page knew before it lost its connection."""
    sent: dict[str, tuple[View, Submission]] = field(default_factory=dict)
    """The latest messages, by the keys that their pages gave them."""

    async def aclose(self) -> None:
        views, self.views = self.views, []
        for view in views:
            await view.conversation.aclose()


class Views:
    def __init__(self, ctx: Context, hub: Hub, kept: Kept) -> None:
        self._ctx = ctx
        self._hub = hub
        self._kept = kept

    def find(self, session: str) -> View | None:
        return next((view for view in self._kept.views if view.conversation.id == session), None)

    async def open(self, page: Page, session: str, **choices: Any) -> None:
        """Show *session* from its start, or with an empty id, a new one. *choices* are those of its draft."""
        if not (view := self.find(session)):
            with explained(), self._ctx.lease() as gen:
                service = await conversations(self._ctx)
                stored = await gen[SESSIONS].find(session, self._kept.options.cwd) if session else None
                view = View(self._hub, service.open(self._kept.options, remote=True), stored)
                if session:
                    await view.conversation.view(session)
            self._kept.views.append(view)
        with explained():
            _options.choose(view.conversation, choices)
        view.show_on(page)

    async def shown_on(self, page: Page) -> View:
        if page.state.get("view") not in self._kept.views:
            await self.open(page, "")
        view: View = page.state["view"]
        return view

    async def tidy(self) -> None:
        """Close each conversation that no page shows and that has no work, which frees its session."""
        while True:
            await anyio.sleep(TIDY_SECONDS)
            while view := next(filter(self._is_unwanted, self._kept.views), None):
                self._kept.views.remove(view)
                await view.conversation.aclose()

    def _is_unwanted(self, view: View) -> bool:
        with self._ctx.lease() as gen:
            return not (view.pages or view.has_work(gen))


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (SessionError, CommandError, CompositionError) as error:
        raise Refused(str(error)) from error
