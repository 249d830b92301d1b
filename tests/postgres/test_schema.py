"""The tables: how they are made, changed and read."""

from contextlib import closing

import anyio
import psycopg
import pytest

from dsh_core import CompositionError
from dsh_sessions.conformance import log_turn
from dsh_sessions.seam import SessionError
from tests.support.stores import postgres_store

FILLER = """
INSERT INTO dsh.sessions (number, key, folder_key, parent_key, id, cwd, title, created, updated)
SELECT n, md5(n::text)::bytea, md5('f' || n)::bytea, md5('p' || n)::bytea, n, '/', '', 0, 0
FROM generate_series(1, 5000) n;
INSERT INTO dsh.events SELECT number, 0, '' FROM dsh.sessions;
INSERT INTO dsh.drafts SELECT number, 1, 0, '', '' FROM dsh.sessions;
INSERT INTO dsh.phrases SELECT number, 'filler ' || repeat(md5(id), 8) FROM dsh.sessions;
SELECT gin_clean_pending_list('dsh.phrases_by_text');
ANALYZE
"""


async def test_many_can_start_at_once_on_an_empty_database(postgres_url):
    async def start():
        async with postgres_store() as store:
            await store.migrate("mine", ["CREATE TABLE dsh.mine (n int); INSERT INTO dsh.mine VALUES (1)"])
            seen.append(await store.run("SELECT n FROM dsh.mine"))

    seen = []
    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(start)
    assert seen == [[(1,)]] * 6


async def test_new_steps_are_applied_together_or_not_at_all(store):
    first, second = "CREATE TABLE dsh.mine (t text)", "INSERT INTO dsh.mine VALUES ('100% \\ $$')"
    await store.migrate("mine", [first])
    with pytest.raises(SessionError, match="syntax error"):
        await store.migrate("mine", [first, second, "nonsense"])
    assert await store.run("SELECT t FROM dsh.mine") == []
    await store.migrate("mine", [first, second])
    assert await store.run("SELECT t FROM dsh.mine") == [("100% \\ $$",)]


async def test_tables_of_a_newer_version_are_refused(store):
    await store.run("UPDATE dsh.versions SET version = 99")
    with pytest.raises(CompositionError, match=r"version 99 .* Upgrade dsh"):
        async with postgres_store():
            pass


async def test_a_database_in_another_encoding_is_refused(postgres):
    with pytest.raises(CompositionError, match=r"LATIN1.*UTF8"):
        async with postgres_store(url=postgres.new_database("ENCODING LATIN1 TEMPLATE template0")):
            pass


async def test_the_owner_of_a_database_needs_no_other_right(postgres, tmp_path):
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute("CREATE ROLE plain LOGIN PASSWORD 'plain-password'")
    url = postgres.new_database("OWNER plain") + "?user=plain&password=plain-password"
    async with postgres_store(url=url) as store:
        with closing(await store.open("s", tmp_path)) as session:
            log_turn(session, "hello")
        assert await store.run("SELECT current_user") == [("plain",)]
        assert [info.id for info in await store.search("hello")] == ["s"]


async def test_listing_searching_and_resuming_scan_no_table(store, postgres_url, tmp_path, monkeypatch):
    statements, execute = [], psycopg.AsyncConnection.execute

    async def recorded(connection, statement, values=None, **options):
        if values:
            statements.append((statement, values))
        return await execute(connection, statement, values, **options)

    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(FILLER)
        with closing(await store.open("s", tmp_path)) as session:
            log_turn(session, "Mend the gate")
        await store.settle()

        monkeypatch.setattr(psycopg.AsyncConnection, "execute", recorded)
        assert len(await store.list(tmp_path)) == len(await store.search("the gate")) == 1
        assert len(await store.search("the gate", tmp_path)) == 1
        await store.evict("s")
        (await store.open("s", tmp_path)).close()
        plans = "\n".join(line for sql, values in statements for (line,) in admin.execute(f"EXPLAIN {sql}", values))

    assert "Seq Scan" not in plans
    for index in ("sessions_by_folder", "sessions_by_parent", "sessions_key_key", "phrases_by_text", "events_pkey"):
        assert index in plans
