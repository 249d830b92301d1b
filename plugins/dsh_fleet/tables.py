"""The fleet's tables: requests that wait for a session's writer, running calls' output, and the workers' reports."""

from __future__ import annotations

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import uuid4

from dsh_llm.seam import Json
from dsh_postgres.seam import Hints, Postgres

MIGRATIONS = [
    """
    CREATE TABLE dsh.fleet_requests (
        session text NOT NULL,
        id text NOT NULL,
        position bigint GENERATED ALWAYS AS IDENTITY,
        kind text NOT NULL,
        data text NOT NULL,
        PRIMARY KEY (session, id)
    );
    -- The table's own sequence would start again after a crash, behind what its readers have seen.
    CREATE SEQUENCE dsh.fleet_progress_position;
    CREATE UNLOGGED TABLE dsh.fleet_progress (
        session text NOT NULL,
        position bigint DEFAULT nextval('dsh.fleet_progress_position'),
        sent timestamptz NOT NULL DEFAULT now(),
        pieces text NOT NULL,
        PRIMARY KEY (session, position)
    );
    CREATE TABLE dsh.fleet_workers (name text PRIMARY KEY, seen timestamptz NOT NULL, report text NOT NULL);
    """
]
SILENT_SECONDS = 15
"""A worker that has not reported for this long is taken to be gone."""


@dataclass(frozen=True, slots=True)
class Request:
    """Something that a client wants done to a session. It is done once, however often it is sent."""

    kind: str
    data: Json = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerReport:
    name: str
    queue: str
    state: str
    composition: str
    generation: int
    ceiling: str
    turns: dict[str, int | None]
    """The open turn of each session that it has."""


class Tables:
    """Each statement is safe to repeat. While PostgreSQL is down they wait, and then raise `SessionError`."""

    def __init__(self, postgres: Postgres) -> None:
        self._postgres = postgres
        self._made = False

    async def _execute(self, statement: str, *values: object) -> list[Any]:
        if not self._made:
            await self._postgres.migrate("fleet", MIGRATIONS)
            self._made = True
        return await self._postgres.run(statement, values)

    async def add(self, session: str, requests: Sequence[Request]) -> None:
        await self._execute(
            """INSERT INTO dsh.fleet_requests (session, id, kind, data)
               SELECT %s, * FROM unnest(%s::text[], %s::text[], %s::text[]) ON CONFLICT DO NOTHING""",
            session,
            [request.id for request in requests],
            [request.kind for request in requests],
            [json.dumps(request.data) for request in requests],
        )
        await self._postgres.notify(f"fleet/requests/{session}")

    async def pending(self, session: str) -> list[Request]:
        rows = await self._execute(
            "SELECT kind, data, id FROM dsh.fleet_requests WHERE session = %s ORDER BY position", session
        )
        return [Request(kind, json.loads(data), id) for kind, data, id in rows]

    async def remove(self, session: str, ids: Sequence[str]) -> int:
        """Gives how many of them were still there."""
        statement = "DELETE FROM dsh.fleet_requests WHERE session = %s AND id = ANY(%s) RETURNING id"
        return len(await self._execute(statement, session, list(ids)))

    async def backlog(self) -> int:
        """How many sessions have a request that no worker has taken."""
        [(count,)] = await self._execute("SELECT count(DISTINCT session) FROM dsh.fleet_requests")
        return int(count)

    def hints(self, session: str) -> AbstractAsyncContextManager[Hints]:
        """They come whenever *session* may have a new request."""
        return self._postgres.listen(f"fleet/requests/{session}")

    async def send_progress(self, session: str, pieces: Sequence[tuple[str, str, str]]) -> None:
        """Show the clients of *session* more of its calls and its subagents': each piece's session, call and text."""
        await self._execute(
            """WITH stale AS (DELETE FROM dsh.fleet_progress WHERE session = %s AND sent < now() - interval '10 s')
               INSERT INTO dsh.fleet_progress (session, pieces) VALUES (%s, %s)""",
            session,
            session,
            json.dumps(pieces),
        )
        await self._postgres.notify(f"fleet/progress/{session}")

    async def clear_progress(self, session: str) -> None:
        await self._execute("DELETE FROM dsh.fleet_progress WHERE session = %s", session)

    async def progress(self, session: str) -> AsyncGenerator[tuple[str, str, str], None]:
        statement = "SELECT position, pieces FROM dsh.fleet_progress WHERE session = %s AND position > %s ORDER BY 1"
        seen = 0
        async with self._postgres.listen(f"fleet/progress/{session}") as hints:
            while True:
                for position, pieces in await self._execute(statement, session, seen):
                    seen = position
                    for of_session, call_id, text in json.loads(pieces):
                        yield of_session, call_id, text
                await hints.wait()

    async def report(self, report: WorkerReport) -> None:
        await self._execute(
            """INSERT INTO dsh.fleet_workers VALUES (%s, now(), %s)
               ON CONFLICT (name) DO UPDATE SET seen = now(), report = excluded.report""",
            report.name,
            json.dumps(asdict(report)),
        )

    async def sign_off(self, name: str) -> None:
        await self._execute("DELETE FROM dsh.fleet_workers WHERE name = %s OR seen < now() - interval '1 day'", name)

    async def workers(self) -> list[WorkerReport]:
        statement = "SELECT report FROM dsh.fleet_workers WHERE seen > now() - %s * interval '1 second' ORDER BY name"
        return [WorkerReport(**json.loads(report)) for (report,) in await self._execute(statement, SILENT_SECONDS)]
