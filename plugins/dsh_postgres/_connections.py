"""A process's connections for statements: few, shared, and made again when they are lost."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import anyio
import psycopg
from psycopg.conninfo import conninfo_to_dict

from dsh_core import conceal, mask
from dsh_sessions.seam import SessionError

from .seam import Unavailable

Connection = psycopg.AsyncConnection[tuple[Any, ...]]
Rows = list[tuple[Any, ...]]
Values = Sequence[object] | Mapping[str, object]

RETRY_SECONDS = 0.25
log = logging.getLogger("dsh")

_GRACE_SECONDS = 1
_DEFAULTS = {
    "fallback_application_name": "dsh",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
# With these keepalives the server notices a machine that vanished, and frees its sessions, in about 16 seconds.
_SETTINGS = """
SET search_path = dsh; SET default_transaction_isolation = 'read committed';
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3
"""
_PASSING = ("08", "57P", "53300", "40001", "40P01", "25006")
"""States that a retry can cure: no connection, a shutdown, no free slot, a deadlock, a primary that was demoted."""


def options_of(url: str) -> dict[str, str]:
    """libpq's options in *url*. Its own complaints are not passed on, because they quote the password."""
    advice = "Write a postgresql:// URL, with any @ / ? or % in its password percent-encoded"
    try:
        options = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        raise SessionError(f"PostgreSQL's address is malformed, or has an unknown option. {advice}.") from None
    password_spilled = any("@" in options.get(key, "")[1:] for key in ("host", "port", "dbname"))
    if password_spilled and "://" in url:
        raise SessionError(f"PostgreSQL's address has an @ after its user and password. {advice}.")
    for key in ("password", "sslpassword"):
        if key in options:
            conceal(options[key])
    return options


class Connections:
    def __init__(self, options: Mapping[str, str], most: int, patience: float) -> None:
        self.patience = patience
        self._options: dict[str, Any] = {**_DEFAULTS, **options, "client_encoding": "UTF8"}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            self._options.setdefault("connect_timeout", "10")
        place = ":".join(options[key] for key in ("host", "port") if key in options)
        self.name = f"PostgreSQL at {place}" if place else "PostgreSQL"
        self._slots = asyncio.Semaphore(most)
        self._idle: list[Connection] = []
        self._under_way: set[asyncio.Task[Rows]] = set()
        self._closed = False
        self._said_down = False

    async def connect(self) -> Connection:
        """A connection of the caller's own."""
        connection = await psycopg.AsyncConnection.connect(autocommit=True, **self._options)
        try:
            await connection.execute(_SETTINGS)
        except BaseException:
            await connection.close()
            raise
        return connection

    async def run(self, statement: str, values: Values = ()) -> Rows:
        reason, began = "it does not answer", time.monotonic()
        try:
            with anyio.fail_after(self.patience):
                while True:
                    try:
                        return await self._attempt(statement, values)
                    except psycopg.Error as error:
                        reason = reason_of(error)
                        if not _is_passing(error):
                            raise SessionError(f"{self.name} refused: {reason}.") from None
                    await self._drop_idle()  # they are as dead as that one
                    if time.monotonic() - began > RETRY_SECONDS:
                        self._say_down(reason)
                    await asyncio.sleep(RETRY_SECONDS)
        except TimeoutError:
            raise Unavailable(
                f"{self.name} could not be reached for {self.patience:g} s: {reason}. Try again when it is back."
            ) from None

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*self._under_way, return_exceptions=True)
        await self._drop_idle()

    async def _attempt(self, statement: str, values: Values) -> Rows:
        """A statement whose caller is cancelled gets a moment to finish, since stopping it costs the connection."""
        await self._slots.acquire()
        scope = anyio.CancelScope()
        task = asyncio.create_task(self._execute(statement, values, scope))
        self._under_way.add(task)
        task.add_done_callback(self._free_slot)
        try:
            rows = await asyncio.shield(task)
        except asyncio.CancelledError:
            scope.deadline = anyio.current_time() + _GRACE_SECONDS
            raise
        if self._said_down:
            self._said_down = False
            log.warning("%s is back.", self.name)
        return rows

    async def _execute(self, statement: str, values: Values, scope: anyio.CancelScope) -> Rows:
        rows: Rows = []
        with scope:  # after `Task.cancel`, psycopg would go on waiting for a server that is frozen
            connection = self._idle.pop() if self._idle else await self.connect()
            try:
                cursor = await connection.execute(statement, values or None)
                if cursor.rownumber is not None:
                    rows = await cursor.fetchall()
            except BaseException:
                await connection.close()
                raise
            self._idle.append(connection)
        if self._closed:
            await self._drop_idle()
        return rows

    def _free_slot(self, task: asyncio.Task[Rows]) -> None:
        self._under_way.remove(task)
        self._slots.release()
        if not task.cancelled():
            task.exception()  # so that asyncio does not report it if the caller has left

    async def _drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    def _say_down(self, reason: str) -> None:
        if not self._said_down:
            self._said_down = True
            log.warning("%s is down (%s). Waiting up to %g s for it.", self.name, reason, self.patience)


def reason_of(error: psycopg.Error) -> str:
    """Only the first line: the rest may quote the statement's values, which are somebody's conversation."""
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    return mask(" ".join(text.removeprefix("connection failed: ").split()).rstrip("."))


def _is_passing(error: psycopg.Error) -> bool:
    return error.sqlstate.startswith(_PASSING) if error.sqlstate else isinstance(error, psycopg.OperationalError)
