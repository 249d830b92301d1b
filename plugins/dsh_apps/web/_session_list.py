"""What the page can ask of the working folder's sessions: list, search, rename and delete them."""

from __future__ import annotations

from pydantic import PositiveInt

from dsh_core import Context
from dsh_sessions.seam import SESSIONS, Events, Sessions, flush

from ._hub import Frame, Page, Refused
from ._views import Kept, Views, explained


class SessionList:
    def __init__(self, ctx: Context, kept: Kept, views: Views) -> None:
        self._ctx = ctx
        self._kept = kept
        self._views = views

    async def newest(self, page: Page, search: str = "", limit: PositiveInt = 200) -> list[Frame]:
        cwd = self._kept.options.cwd
        with explained(), self._ctx.lease() as gen:
            store = gen[SESSIONS]
            found = await (Sessions(store).search(search, cwd) if search else store.list(cwd))
        listed = [info for info in found if not info.parent][:limit]
        return [{"id": info.id, "title": info.title, "updated": info.updated} for info in listed]

    async def rename(self, page: Page, session: str, title: str) -> None:
        if not (title := " ".join(title.split())):
            raise Refused("A title cannot be empty.")
        with explained(), self._ctx.lease() as gen:
            if not (view := self._views.find(session)):
                return await Sessions(gen[SESSIONS]).rename(session, title, self._kept.options.cwd)
            async with view.conversation.use() as agent:
                Events.TITLE.append(agent.session, {"title": title, "source": {"kind": "user"}})
                await flush(agent.session)

    async def delete(self, page: Page, session: str) -> None:
        with explained(), self._ctx.lease() as gen:
            if view := self._views.find(session):
                if view.has_work(gen):
                    raise Refused("That session is at work. Stop its turn and its jobs first.")
                await view.conversation.switch(None)
            await Sessions(gen[SESSIONS]).delete(session, self._kept.options.cwd)
