"""A process's one lasting connection. It hears every hint, and its lock shows that the process is alive."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from hashlib import sha256

import anyio
import psycopg

from ._connections import RETRY_SECONDS, Connection, Connections

REREAD_SECONDS = 3.0
"""The longest that anybody trusts the lack of a hint."""


def channel_of(topic: str) -> str:
    """The function `dsh.hint` works out the same name."""
    return "dsh_" + sha256(topic.encode(errors="replace")).hexdigest()[:32]


class Subscription:
    def __init__(self) -> None:
        self.hinted = asyncio.Event()

    async def wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(REREAD_SECONDS):
                await self.hinted.wait()
        self.hinted.clear()


class Listener:
    def __init__(self, connections: Connections, holder: int) -> None:
        self._connections = connections
        self._holder = holder
        self._wanted: dict[str, set[Subscription]] = {}
        self._waiting = anyio.CancelScope()

    async def connect(self) -> Connection:
        connection = await self._connections.connect()
        try:
            # A shared lock, since the server may not yet have noticed that the last such connection is lost.
            await connection.execute("SELECT pg_advisory_lock_shared(%s)", [self._holder])
        except BaseException:
            await connection.close()
            raise
        connection.add_notify_handler(lambda notice: self._hint(notice.channel))
        return connection

    @asynccontextmanager
    async def listen(self, topic: str) -> AsyncIterator[Subscription]:
        """This does not wait for the server: a hint is given once it listens, which covers the gap."""
        channel, subscription = channel_of(topic), Subscription()
        self._wanted.setdefault(channel, set()).add(subscription)
        self._waiting.cancel()
        try:
            yield subscription
        finally:
            self._wanted[channel].remove(subscription)
            if not self._wanted[channel]:
                del self._wanted[channel]

    async def run(self, first: Connection) -> None:
        connection: Connection | None = first
        while True:
            try:
                with suppress(psycopg.Error, OSError):  # the statements report an outage
                    connection = connection or await self.connect()
                    await self._serve(connection)
            finally:
                if connection:
                    await connection.close()
            connection = None
            await asyncio.sleep(RETRY_SECONDS)

    async def _serve(self, connection: Connection) -> None:
        heard: set[str] = set()
        while True:
            while heard != self._wanted.keys():
                new, old = self._wanted.keys() - heard, heard - self._wanted.keys()
                commands = [f"LISTEN {channel}" for channel in new] + [f"UNLISTEN {channel}" for channel in old]
                await connection.execute(";".join(commands), prepare=False)
                heard = (heard | new) - old
                for channel in new:
                    self._hint(channel)
            with anyio.CancelScope() as self._waiting:
                await anyio.wait_readable(connection.fileno())
            connection.pgconn.consume_input()
            while notice := connection.pgconn.notifies():
                self._hint(notice.relname.decode())

    def _hint(self, channel: str) -> None:
        for subscription in self._wanted.get(channel, ()):
            subscription.hinted.set()
