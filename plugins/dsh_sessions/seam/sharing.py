"""What lets other processes watch and drive a session. A store may leave any of it out."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import anyio

from .events import Events
from .history import History
from .log import LogEvent, Session, SessionError, SessionInfo, Store, no_such_session

_POLL = 0.5
"""Seconds between the reads of a store that cannot be followed."""


@dataclass(frozen=True, slots=True)
class Draft:
    """A piece of an answer that is not in the log yet. `kind` is `text` or `reasoning`."""

    kind: str
    text: str


class FullSession(Session, Protocol):
    """The further methods of an open log. Each is optional, but for `recover` where the store has `attach`."""

    async def flush(self) -> None:
        """Return once every event so far is stored. Raises `SessionError` if this is no longer the writer."""

    def recover(self) -> None:
        """Close a turn that was cut off, as `Store.open` does."""

    def rest(self) -> None:
        """Let another holder in while this one is idle. The next append, or `reclaim`, takes the log back."""

    def reclaim(self) -> bool:
        """End a rest. False if another holder has the log or has changed it; this one is then closed."""


class FullStore(Store, Protocol):
    """The further methods of a store. Each is optional: callers reach them through `Sessions`."""

    async def attach(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Session:
        """Like `open`, but a turn that was cut off stays open, so that it can be continued."""

    def follow(
        self, id: str, cwd: Path | None = None, *, after: int = -1, forever: bool = False
    ) -> AsyncGenerator[LogEvent | Draft, None]:
        """The events past the `seq` *after*, then each event and piece of a draft as it is written.

        It takes no lock. It ends once nobody has the session open, unless *forever*.
        """

    async def in_use(self, id: str, cwd: Path | None = None) -> bool:
        """Whether a live holder, here or in another process, has *id* open for writing."""

    async def search(self, text: str, cwd: Path | None = None) -> Sequence[SessionInfo]:
        """The sessions with *text* in a title, a prompt or an answer, whatever its case, newest first."""

    async def delete(self, id: str, cwd: Path | None = None) -> None:
        """Erase one session. One that is open is refused."""

    async def evict(self, id: str) -> None:
        """Take a session and those of its subagents from whoever holds them. An earlier holder can log nothing more."""


async def flush(session: Session) -> None:
    """Wait until *session*'s events are stored. A store that does not write behind has nothing to wait for."""
    if own := getattr(session, "flush", None):
        await own()


def reclaim(session: Session) -> bool:
    """End any rest of *session*, and say whether it is still open. A log that cannot rest always is."""
    own = getattr(session, "reclaim", None)
    return bool(own()) if own else True


class Sessions:
    """Any store, with the methods of `FullStore`. Where it lacks one, its basic methods do what they can."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def _own(self, name: str) -> Any:
        return getattr(self._store, name, None)

    async def attach(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Session:
        session: Session = await (self._own("attach") or self._store.open)(id, cwd, create=create, parent=parent)
        return session

    def follow(
        self, id: str, cwd: Path | None = None, *, after: int = -1, forever: bool = False
    ) -> AsyncGenerator[LogEvent | Draft, None]:
        followed: AsyncGenerator[LogEvent | Draft, None]
        followed = (self._own("follow") or self._poll)(id, cwd, after=after, forever=forever)
        return followed

    async def _poll(self, id: str, cwd: Path | None, *, after: int, forever: bool) -> AsyncGenerator[LogEvent, None]:
        while True:
            more = forever or await self.in_use(id, cwd)
            for event in list(await self._store.read(id, cwd)):
                if event.seq > after:
                    after = event.seq
                    yield event
            if not more:
                return
            await anyio.sleep(_POLL)

    async def in_use(self, id: str, cwd: Path | None = None) -> bool:
        if own := self._own("in_use"):
            return bool(await own(id, cwd))
        if not (info := await self._store.find(id, cwd)):
            return False
        try:
            (await self.attach(id, info.cwd, create=False)).close()
        except SessionError:
            return True
        return False

    async def search(self, text: str, cwd: Path | None = None) -> Sequence[SessionInfo]:
        if own := self._own("search"):
            return list(await own(text, cwd))
        every = await self._store.list(cwd)
        return [info for info in every if History.mentions(await self._store.read(info.id, info.cwd), text)]

    async def rename(self, id: str, title: str, cwd: Path | None = None) -> None:
        """Give a session that is not open a title. For an open one, append `Events.TITLE`."""
        if not (title := " ".join(title.split())):
            raise SessionError("A title cannot be empty.")
        with closing(await self.attach(id, (await self.require(id, cwd)).cwd, create=False)) as session:
            Events.TITLE.append(session, {"title": title, "source": {"kind": "user"}})
            await flush(session)

    async def delete(self, id: str, cwd: Path | None = None) -> None:
        """Erase a session, and those of its subagents."""
        if not (erase := self._own("delete")):
            raise SessionError(f"This store ({type(self._store).__name__}) cannot delete sessions.")
        info = await self.require(id, cwd)
        others = await self._store.list(info.cwd)
        family = [info.id]
        for member in family:
            await erase(member, info.cwd)
            family += [other.id for other in others if other.parent == member and other.id not in family]

    async def require(self, id: str, cwd: Path | None = None) -> SessionInfo:
        """What `find` gives, or a `SessionError` that says how to find the ids."""
        if info := await self._store.find(id, cwd):
            return info
        raise no_such_session(id)
