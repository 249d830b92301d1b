"""The store, which is also the `postgres` service."""

from __future__ import annotations

import asyncio
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import anyio
import psycopg

from dsh_sessions.seam import (
    Draft,
    History,
    LogEvent,
    Session,
    SessionError,
    SessionInfo,
    check_owner,
    encode,
    now,
    up_to,
)

from ._connections import Connections, Rows, Values, reason_of
from ._listener import Listener, channel_of
from ._migrations import migrate
from ._reading import follow, load
from ._schema import STEPS, escaped, event_values, key_of, searchable, unescaped
from ._writer import Claim, Host, Writer
from .seam import Hints, Unavailable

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
# This process knows its own writers, so a row that names it as the holder is only left over.
_FREE = "number = %(number)s AND (holder = %(holder)s OR NOT dsh.is_held(sessions))"
_CLAIM = f"""
WITH old AS (SELECT number, holder FROM dsh.sessions WHERE {_FREE} FOR NO KEY UPDATE)
UPDATE dsh.sessions SET epoch = epoch + 1, batch = 0, holder = %(holder)s, resting = false, claimed = now()
FROM old WHERE sessions.number = old.number
RETURNING epoch, CASE WHEN old.holder IS NOT NULL THEN dsh.hint('holder/' || old.holder) END
"""
_DELETE = f"""
DELETE FROM dsh.sessions WHERE {_FREE}
RETURNING dsh.hint('session/' || number), dsh.hint('holder/' || coalesce(holder, 0))
"""
_EVICT = """
WITH old AS (SELECT number, holder FROM dsh.sessions WHERE key = ANY(%s) ORDER BY number FOR NO KEY UPDATE)
UPDATE dsh.sessions SET epoch = epoch + 1, holder = NULL
FROM old WHERE sessions.number = old.number AND old.holder IS NOT NULL
RETURNING dsh.hint('session/' || old.number), dsh.hint('holder/' || old.holder)
"""
_CLAIM_PAUSES = (0.02, 0.1, 0.3, 0)
"""A holder that has just closed the log, or died, is given this long to be gone."""


@asynccontextmanager
async def opened(options: Mapping[str, str], most: int, patience: float, delay: float) -> AsyncIterator[PostgresStore]:
    store = PostgresStore(Connections(options, most - 1, patience), delay)  # the listener has the other one
    try:
        await store.start()
        yield store
    finally:
        await store.stop()


class PostgresStore:
    def __init__(self, connections: Connections, delay: float) -> None:
        self._connections = connections
        self._holder = _random_number()
        self._listener = Listener(connections, self._holder)
        self._host = Host(connections, delay, self._spawn, self._forget)
        self._writers: dict[int, Writer] = {}
        self._claiming: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def start(self) -> None:
        try:
            connection = await self._listener.connect()
        except psycopg.Error as error:
            raise Unavailable(
                f"Cannot connect to {self._connections.name}: {reason_of(error)}. "
                "Check that it is running, and that DSH_POSTGRES_URL is right."
            ) from None
        self._spawn(self._listener.run(connection))
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            raise SessionError(f"The database has the encoding {encoding}. Make one with `createdb -E UTF8`.")
        await self.migrate("sessions", STEPS)
        self._spawn(self._watch_claims())

    async def stop(self) -> None:
        """A log that is still open outlasts its row, so the connections stay until the last one is closed."""
        try:
            await self.settle()
        finally:
            self._stopping = True
            if not self._writers:
                await self._disconnect()

    # The store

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
        warnings = check_owner(info, wanted)
        async with self._alone_with(number, id):
            claim = await self._claim(number, id)
            try:
                contents = await load(self._connections, number)
            except BaseException:
                self._spawn(claim.release(self._connections))
                raise
            writer = self._writers[number] = Writer(self._host, claim, info, contents, warnings + contents.damage)
            return writer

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
        await self._settle(id)
        return bool(await self.run("SELECT FROM dsh.sessions WHERE key = %s AND dsh.is_held(sessions)", [key_of(id)]))

    async def delete(self, id: str, cwd: Path | None = None) -> None:
        number, _ = await self._require(id)
        async with self._alone_with(number, id):
            await self.run(_DELETE, {"number": number, "holder": self._holder})
            if await self.run("SELECT FROM dsh.sessions WHERE number = %s", [number]):
                raise _is_open(id)

    async def evict(self, id: str) -> None:
        # Parents go first, so that an evicted one cannot log a subagent that this has not seen.
        keys, seen = [key_of(id)], set[bytes]()
        while keys:
            await self.run(_EVICT, [keys])
            seen.update(keys)
            children = await self.run("SELECT key FROM dsh.sessions WHERE parent_key = ANY(%s)", [keys])
            keys = [key for (key,) in children if key not in seen]
        await self._check_claims()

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
        for writer in tuple(self._writers.values()):
            await writer.settle()

    # Finding sessions

    async def _settle(self, id: str) -> None:
        """A process reads what it has appended, flushed or not."""
        stored = _as_stored(id)
        for writer in [writer for writer in self._writers.values() if writer.id == stored]:
            await writer.settle()

    async def _locate(self, id: str) -> tuple[int, SessionInfo] | None:
        await self._settle(id)
        rows = await self.run(f"{_SESSIONS} WHERE key = %s", [key_of(id)])
        return (rows[0][0], _info(rows[0])) if rows else None

    async def _require(self, id: str) -> tuple[int, SessionInfo]:
        if found := await self._locate(id):
            return found
        raise SessionError(
            f"There is no session {id!r} in {self._connections.name}. `dsh sessions list --all` shows the ids."
        )

    async def _select(self, condition: str, cwd: Path | None, **values: object) -> Sequence[SessionInfo]:
        await self.settle()
        if cwd:
            condition, values["folder"] = f"{condition} AND {_IN_FOLDER}", key_of(str(_canonical(cwd)))
        return [_info(row) for row in await self.run(f"{_SESSIONS} WHERE {condition} ORDER BY updated DESC", values)]

    # Holding sessions

    @asynccontextmanager
    async def _alone_with(self, number: int, id: str) -> AsyncIterator[None]:
        """Keep this process's other callers from the session. The database keeps other processes from it."""
        if number in self._claiming:
            raise _is_open(id)
        self._claiming.add(number)
        try:
            if writer := self._writers.get(number):
                await writer.settle()
                await self._check_claims()
                if writer.state == "open":
                    raise _is_open(id)
                writer.close()
                await writer.settle()
            yield
        finally:
            self._claiming.remove(number)

    async def _claim(self, number: int, id: str) -> Claim:
        for pause in _CLAIM_PAUSES:
            with anyio.CancelScope(shield=True):  # a claim that nobody knew of would never be released
                rows = await self.run(_CLAIM, {"number": number, "holder": self._holder})
            if rows:
                return Claim(number, rows[0][0])
            await anyio.sleep(pause)
        raise _is_open(id)

    async def _watch_claims(self) -> None:
        """Tell a writer of a takeover before it next writes, which matters most to one that rests."""
        async with self.listen(f"holder/{self._holder}") as hints:
            while True:
                await hints.wait()
                with suppress(SessionError):
                    await self._check_claims()

    async def _check_claims(self) -> None:
        if writers := dict(self._writers):
            rows = await self.run("SELECT number, epoch FROM dsh.sessions WHERE number = ANY(%s)", [[*writers]])
            standing = {Claim(*row) for row in rows}
            for writer in writers.values():
                if writer.claim not in standing:
                    writer.supersede()

    def _forget(self, writer: Writer) -> None:
        if self._writers.get(writer.claim.number) is writer:
            del self._writers[writer.claim.number]
            if self._stopping and not self._writers:
                self._spawn(self._disconnect())

    def _spawn(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _disconnect(self) -> None:
        others = self._tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await self._connections.close()
        await asyncio.gather(*others, return_exceptions=True)


def _row(info: SessionInfo, title: str) -> dict[str, object]:
    if not info.id:
        raise SessionError("A session id cannot be empty.")
    cwd = str(_canonical(info.cwd))
    return {
        "number": _random_number(),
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


def _is_open(id: str) -> SessionError:
    return SessionError(f"Session {id!r} is open, here or in another process. Close it there, or choose another id.")


def _as_stored(text: str) -> str:
    return unescaped(escaped(text))


def _canonical(cwd: Path) -> Path:
    return Path(_as_stored(str(cwd.resolve())))


def _random_number() -> int:
    return 1 << 62 | secrets.randbits(62)
