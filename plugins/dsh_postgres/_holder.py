"""One process as the holder of sessions: it claims them, learns that it has lost them, and takes them from others."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress

import anyio
import psycopg

from dsh_sessions.seam import SessionError, SessionInfo

from ._connections import Connections, reason_of
from ._listener import Listener
from ._reading import load
from ._schema import key_of, random_number
from ._writer import Claim, StoreParts, Writer
from .seam import Unavailable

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


class Holder:
    def __init__(self, connections: Connections, delay: float) -> None:
        self._connections = connections
        self._number = random_number()
        self.listener = Listener(connections, self._number)
        self._host = StoreParts(connections, delay, self._spawn, self._forget)
        self._writers: dict[int, Writer] = {}
        self._claiming: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def start(self) -> None:
        try:
            connection = await self.listener.connect()
        except psycopg.Error as error:
            raise Unavailable(
                f"Cannot connect to {self._connections.name}: {reason_of(error)}. "
                "Check that it is running, and that DSH_POSTGRES_URL is right."
            ) from None
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            await connection.close()
            raise SessionError(f"The database has the encoding {encoding}. Make one with `createdb -E UTF8`.")
        self._spawn(self.listener.run(connection))
        self._spawn(self._watch_claims())

    async def stop(self) -> None:
        """A log that is still open outlasts its row, so the connections stay until the last one is closed."""
        try:
            await self.settle()
        finally:
            self._stopping = True
            if not self._writers:
                await self._disconnect()

    async def settle(self, id: str | None = None) -> None:
        """Wait for what is unsent, of one session or of all, so that a process reads what it has appended."""
        for writer in [writer for writer in self._writers.values() if id in (None, writer.id)]:
            await writer.settle()

    async def attach(self, number: int, info: SessionInfo, warnings: list[str]) -> Writer:
        async with self._alone_with(number, info.id):
            claim = await self._claim(number, info.id)
            try:
                contents = await load(self._connections, number)
            except BaseException:
                self._spawn(claim.release(self._connections))
                raise
            writer = self._writers[number] = Writer(self._host, claim, info, contents, warnings + contents.damage)
            return writer

    async def delete(self, number: int, id: str) -> None:
        async with self._alone_with(number, id):
            await self._connections.run(_DELETE, {"number": number, "holder": self._number})
            if await self._connections.run("SELECT FROM dsh.sessions WHERE number = %s", [number]):
                raise _is_open(id)

    async def evict(self, id: str) -> None:
        # Parents go first, so that an evicted one cannot log a subagent that this has not seen.
        keys, seen = [key_of(id)], set[bytes]()
        while keys:
            await self._connections.run(_EVICT, [keys])
            seen.update(keys)
            children = await self._connections.run("SELECT key FROM dsh.sessions WHERE parent_key = ANY(%s)", [keys])
            keys = [key for (key,) in children if key not in seen]
        await self._check_claims()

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
                rows = await self._connections.run(_CLAIM, {"number": number, "holder": self._number})
            if rows:
                return Claim(number, rows[0][0])
            await anyio.sleep(pause)
        raise _is_open(id)

    async def _watch_claims(self) -> None:
        """Tell a writer of a takeover before it next writes, which matters most to one that rests."""
        async with self.listener.listen(f"holder/{self._number}") as hints:
            while True:
                await hints.wait()
                with suppress(SessionError):
                    await self._check_claims()

    async def _check_claims(self) -> None:
        if writers := dict(self._writers):
            rows = await self._connections.run(
                "SELECT number, epoch FROM dsh.sessions WHERE number = ANY(%s)", [[*writers]]
            )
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


def _is_open(id: str) -> SessionError:
    return SessionError(f"Session {id!r} is open, here or in another process. Close it there, or choose another id.")
