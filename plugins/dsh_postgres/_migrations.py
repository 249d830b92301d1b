"""Bringing a database's tables up to date."""

from __future__ import annotations

from collections.abc import Sequence

from psycopg import sql

from dsh_sessions.seam import SessionError

from ._connections import Connections

_LOCK = 0x647368  # "dsh"
# One statement does it all, so a process that is paused halfway keeps nobody waiting.
_MIGRATE = sql.SQL("""
DECLARE
    steps text[] := {steps};
    done integer;
BEGIN
    PERFORM pg_advisory_xact_lock({lock}, 0);
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'dsh') THEN
        CREATE SCHEMA dsh;
    END IF;
    CREATE TABLE IF NOT EXISTS dsh.versions (name text PRIMARY KEY, version integer NOT NULL);
    INSERT INTO dsh.versions VALUES ({name}, 0) ON CONFLICT DO NOTHING;
    SELECT version INTO done FROM dsh.versions WHERE name = {name};
    FOR step IN done + 1 .. cardinality(steps) LOOP
        EXECUTE steps[step];
        UPDATE dsh.versions SET version = step WHERE name = {name};
    END LOOP;
END
""")


async def migrate(connections: Connections, name: str, steps: Sequence[str]) -> None:
    if await _version(connections, name) < len(steps):  # otherwise no right to change tables is needed
        body = _MIGRATE.format(steps=list(steps), lock=_LOCK, name=name).as_string()
        await connections.run(sql.SQL("DO {}").format(body).as_string())
    if (version := await _version(connections, name)) > len(steps):
        raise SessionError(
            f"{connections.name} has version {version} of the tables for {name}, "
            f"and this dsh knows up to {len(steps)}. Upgrade dsh."
        )


async def _version(connections: Connections, name: str) -> int:
    if not await connections.run("SELECT FROM pg_tables WHERE schemaname = 'dsh' AND tablename = 'versions'"):
        return 0
    rows = await connections.run("SELECT version FROM dsh.versions WHERE name = %s", [name])
    return int(rows[0][0]) if rows else 0
