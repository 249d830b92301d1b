"""The PostgreSQL seam: the store's database, for rows that keep tables beside the logs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from dsh_core import Service
from dsh_sessions.seam import SessionError

__all__ = ["POSTGRES", "Hints", "Postgres", "Superseded", "Unavailable"]


class Unavailable(SessionError):
    """PostgreSQL could not be reached for as long as the row waits. What was asked may or may not have been done."""


class Superseded(SessionError):
    """Another holder has taken the session over. This one can log nothing more."""


class Hints(Protocol):
    """Word from other processes that there may be something new to read."""

    async def wait(self) -> None:
        """Return when the tables are worth reading again. A hint that came since the last call counts.

        It also returns after a lost connection, and every few seconds, so a hint that is lost costs only time.
        """


class Postgres(Protocol):
    """Runs a plugin's own statements and migrations."""

    async def run(self, statement: str, values: Sequence[object] | Mapping[str, object] = ()) -> list[tuple[Any, ...]]:
        """Run and commit one statement, with psycopg's placeholders, and return its rows.

        If the connection is lost it is run again, so it must be safe to repeat. There are no longer transactions,
        because a paused process would keep their locks. Raises `Unavailable`, or `SessionError` for a refusal.
        """

    async def migrate(self, name: str, steps: Sequence[str]) -> None:
        """Run those of *steps* that this database has not had under *name*, all or none, one process at a time.

        A step is a script of SQL that makes its tables in the schema `dsh`. Never change a released one.
        """

    def listen(self, topic: str) -> AbstractAsyncContextManager[Hints]:
        """Hear of *topic*, which is any text. Inside the block, read the tables and then wait, in a loop."""

    async def notify(self, topic: str) -> None:
        """Give a hint to whoever listens for *topic*, in any process."""

    async def evict(self, id: str) -> None:
        """Take a session and those of its subagents from whoever holds them, live or not, so that they can be attached.

        Once this returns, nothing that an earlier holder appends is stored, and its `flush` raises `Superseded`.
        """

    async def settle(self) -> None:
        """Wait until what this process has appended is stored, and the logs that it has closed are free for others."""


POSTGRES = Service[Postgres]("postgres")
"""The database of the row `session-persistence-postgres`, on the store's own connections."""
