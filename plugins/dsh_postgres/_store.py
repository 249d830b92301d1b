"""The store, which is also the `postgres` service."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from dsh_sessions.seam import (
    Draft,
    History,
    LogEvent,
    Session,
    SessionError,
    SessionInfo,
    check_owner,
    encode,
    no_such_session,
    now,
    up_to,
)

from ._connections import Connections, Rows, Values
from ._holder import Holder
from ._listener import channel_of
from ._migrations import migrate
from ._reading import follow, load
from ._schema import STEPS, escaped, event_values, key_of, random_number, searchable, unescaped
from ._writer import Writer
from .seam import Hints

_SESSIONS = "SELECT number, id, cwd, created, updated, title, parent FROM dsh.sessions"
_IN_FOLDER = "folder_key = %(folder)s"
_MENTIONS = "number IN (SELECT session FROM dsh.phrases WHERE text LIKE %(pattern)s)"
_ADD = """
INSERT INTO dsh.sessions (number, key, folder_key, parent_key, id, cwd, parent, title, created, updated)
VALUES (%(number)s, %(key)s, %(folder_key)s, %(parent_key)s, %(id)s, %(cwd)s, %(parent)s, %(title)s,
        %(created)s, %(updated)s)
ON CONFLICT DO NOTHING
"""
_ADD_WHOLE = f"""
WITH added AS ({_ADD} RETURNING number)
SELECT dsh.add_events(number, %(seqs)s, %(lines)s, %(phrases)s) FROM added
"""


@asynccontextmanager
async def opened(options: Mapping[str, str], most: int, patience: float, delay: float) -> AsyncIterator[PostgresStore]:
    connections = Connections(options, most - 1, patience)  # the listener has the other one
    holder = Holder(connections, delay)
    try:
        await holder.start()
        await migrate(connections, "sessions", STEPS)
        yield PostgresStore(connections, holder)
    finally:
        await holder.stop()


class PostgresStore:
    def __init__(self, connections: Connections, holder: Holder) -> None:
        self._connections = connections
        self._holder = holder
        self._listener = holder.listener

    async def open(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Session:
        writer = await self.attach(id, cwd, create=create, parent=parent)
        try:
            writer.recover()
            await writer.settle()
        except BaseException:
            writer.close()
            raise
        return writer

    async def attach(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Writer:
        wanted = SessionInfo(_as_stored(id), _canonical(cwd), now(), now(), parent=parent)
        found = await self._locate(id)
        if create and not found:
            await self.run(_ADD, _row(wanted, ""))
        number, info = found or await self._require(id)
        return await self._holder.attach(number, info, check_owner(info, wanted))

    async def find(self, id: str, cwd: Path | None = None) -> SessionInfo | None:
        return found[1] if (found := await self._locate(id)) else None

    async def read(
        self, id: str, cwd: Path | None = None, *, warn: Callable[[str], object] | None = None
    ) -> Sequence[LogEvent]:
        number, _ = await self._require(id)
        contents = await load(self._connections, number)
        if warn:
            for note in contents.damage:
                warn(note)
        return contents.events

    async def list(self, cwd: Path | None = None) -> Sequence[SessionInfo]:
        return await self._select("true", cwd)

    async def search(self, text: str, cwd: Path | None = None) -> Sequence[SessionInfo]:
        literal = re.sub(r"[\\%_]", r"\\\g<0>", searchable(text))
        return await self._select(_MENTIONS, cwd, pattern=f"%{literal}%")

    async def fork(self, id: str, new_id: str, cwd: Path | None = None, turn: int | None = None) -> None:
        number, info = await self._require(id)
        events = (await load(self._connections, number)).events
        await self.add(SessionInfo(new_id, info.cwd, now(), now()), up_to(events, id, turn))

    async def add(self, info: SessionInfo, events: Sequence[LogEvent]) -> None:
        for before, event in pairwise(events):
            if event.seq <= before.seq:
                raise SessionError(f"Session {info.id!r} has event {event.seq} after {before.seq}. Sort them by seq.")
        row = _row(info, History(events).title)
        await self.run(_ADD_WHOLE, row | event_values(events, [encode(event.to_json()) for event in events]))
        number, _ = await self._require(info.id)  # and not the statement's result, since that may be of a retry
        if number != row["number"]:
            raise SessionError(f"Session {info.id!r} already exists. Choose another id.")

    async def follow(
        self, id: str, cwd: Path | None = None, *, after: int = -1, forever: bool = False
    ) -> AsyncGenerator[LogEvent | Draft, None]:
        number, _ = await self._require(id)
        async with aclosing(follow(self._connections, self._listener, number, after, forever)) as news:
            async for item in news:
                yield item

    async def in_use(self, id: str, cwd: Path | None = None) -> bool:
        await self._holder.settle(_as_stored(id))
        return bool(await self.run("SELECT FROM dsh.sessions WHERE key = %s AND dsh.is_held(sessions)", [key_of(id)]))

    async def delete(self, id: str, cwd: Path | None = None) -> None:
        number, _ = await self._require(id)
        await self._holder.delete(number, id)

    async def evict(self, id: str) -> None:
        await self._holder.evict(id)

    # The service

    async def run(self, statement: str, values: Values = ()) -> Rows:
        return await self._connections.run(statement, values)

    async def migrate(self, name: str, steps: Sequence[str]) -> None:
        await migrate(self._connections, name, steps)

    def listen(self, topic: str) -> AbstractAsyncContextManager[Hints]:
        return self._listener.listen(topic)

    async def notify(self, topic: str) -> None:
        await self.run("SELECT pg_notify(%s, '')", [channel_of(topic)])

    async def settle(self) -> None:
        await self._holder.settle()

    # Finding sessions

    async def _locate(self, id: str) -> tuple[int, SessionInfo] | None:
        await self._holder.settle(_as_stored(id))
        rows = await self.run(f"{_SESSIONS} WHERE key = %s", [key_of(id)])
        return (rows[0][0], _info(rows[0])) if rows else None

    async def _require(self, id: str) -> tuple[int, SessionInfo]:
        if found := await self._locate(id):
            return found
        raise no_such_session(id, self._connections.name)

    async def _select(self, condition: str, cwd: Path | None, **values: object) -> Sequence[SessionInfo]:
        await self.settle()
        if cwd:
            condition, values["folder"] = f"{condition} AND {_IN_FOLDER}", key_of(str(_canonical(cwd)))
        return [_info(row) for row in await self.run(f"{_SESSIONS} WHERE {condition} ORDER BY updated DESC", values)]


def _row(info: SessionInfo, title: str) -> dict[str, object]:
    if not info.id:
        raise SessionError("A session id cannot be empty.")
    cwd = str(_canonical(info.cwd))
    return {
        "number": random_number(),
        "key": key_of(info.id),
        "folder_key": key_of(cwd),
        "parent_key": key_of(info.parent) if info.parent else None,
        "id": escaped(info.id),
        "cwd": escaped(cwd),
        "parent": escaped(info.parent) if info.parent else None,
        "title": escaped(title),
        "created": info.created,
        "updated": max(0, min(info.updated, now())),
    }


def _info(row: tuple[Any, ...]) -> SessionInfo:
    _, id, cwd, created, updated, title, parent = row
    return SessionInfo(
        unescaped(id), Path(unescaped(cwd)), created, updated, unescaped(title), parent and unescaped(parent)
    )


def _as_stored(text: str) -> str:
    return unescaped(escaped(text))


def _canonical(cwd: Path) -> Path:
    return Path(_as_stored(str(cwd.resolve())))
