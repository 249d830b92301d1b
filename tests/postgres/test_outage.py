"""PostgreSQL restarts, stays down, or loses an answer on its way back."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing, suppress

import anyio
import pytest

from dsh_core import CompositionError
from dsh_fleet.tables import Tables
from dsh_postgres.seam import Unavailable
from dsh_sessions.seam import LogEvent, SessionInfo, flush
from tests.support.engines import PASSWORD
from tests.support.ports import reserved_port
from tests.support.stores import postgres_store
from tests.support.waiting import until


@pytest.mark.parametrize("crash", [False, True])
async def test_a_restart_loses_and_doubles_nothing(store, other, postgres, tmp_path, crash):
    sessions = [await store.open(id, tmp_path) for id in "abc"]
    heard, restarted = [], anyio.Event()

    async def write(session):
        while not restarted.is_set():
            session.append("plugin/own", {})
            await flush(session)
            await anyio.sleep(0.002)
        session.append("plugin/last", {})
        session.close()

    async def follow():
        heard.extend([event async for event in other.follow("a")])

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow)
        for session in sessions:
            tasks.start_soon(write, session)
        await until(lambda: len(sessions[0].events) > 5)
        await anyio.to_thread.run_sync(lambda: postgres.restart(crash=crash))
        assert await other.in_use("a")
        restarted.set()

    for session in sessions:
        assert list(await store.read(session.info.id)) == list(session.events)
    assert heard == list(sessions[0].events)


async def test_a_fleets_client_still_sees_running_output_after_a_crash(store, postgres):
    tables = Tables(store)
    async with aclosing(tables.progress("a")) as pieces:
        await tables.send_progress("a", [("a", "call", "before")])
        assert await anext(pieces) == ("a", "call", "before")
        await anyio.to_thread.run_sync(lambda: postgres.restart(crash=True))
        await tables.send_progress("a", [("a", "call", "after")])
        with anyio.fail_after(10):
            assert await anext(pieces) == ("a", "call", "after")


async def test_an_outage_is_waited_for_then_named_and_the_session_opens_again(postgres, postgres_url, tmp_path, caplog):
    async with postgres_store() as other, postgres_store(patienceMs=1500) as impatient:  # the first makes the tables
        session = await impatient.open("s", tmp_path)
        stored = session.append("plugin/stored", {})
        await flush(session)
        postgres.stop()

        session.append("plugin/lost", {})
        with pytest.raises(Unavailable, match=rf"127.0.0.1:{postgres.port} could not be reached for 1.5 s") as raised:
            await flush(session)
        with pytest.raises(Unavailable):
            session.append("plugin/later", {})
        assert "Waiting up to 1.5 s" in caplog.text
        assert PASSWORD not in caplog.text + str(raised.value)

        postgres.start()
        assert [event async for event in other.follow("s")] == [stored]  # it ends once the claim is given back
        (await other.open("s", tmp_path)).close()


class Relay:
    """Passes bytes to PostgreSQL and back. After `lose = text`, the answer to a request with *text* is cut off.

    While `frozen`, no answer gets through.
    """

    lose = None
    frozen = False

    @asynccontextmanager
    async def to(self, port):
        async def serve(client_in, client_out):
            server_in, server_out = await asyncio.open_connection("127.0.0.1", port)
            doomed = False

            async def requests():
                nonlocal doomed
                with closing(server_out), suppress(ConnectionError):
                    while data := await client_in.read(1 << 16):
                        if self.lose and self.lose in data:
                            doomed, self.lose = True, None
                        server_out.write(data)

            async def answers():
                with closing(client_out), suppress(ConnectionError):
                    while (data := await server_in.read(1 << 16)) and not doomed:
                        client_out.write(b"" if self.frozen else data)

            await asyncio.gather(requests(), answers())

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            yield server.sockets[0].getsockname()[1]


async def test_what_was_stored_but_never_acknowledged_is_not_stored_twice(postgres, postgres_url, tmp_path):
    relay = Relay()
    async with (
        relay.to(postgres.port) as port,
        postgres_store(url=postgres_url.replace(f":{postgres.port}/", f":{port}/")) as store,
    ):
        relay.lose = b"plugin/added"
        await store.add(SessionInfo("s", tmp_path, 0, 0), [LogEvent("plugin/added", 0, 0, {})])
        assert relay.lose is None
        with closing(await store.open("s", tmp_path)) as session:
            relay.lose = b"plugin/appended"
            session.append("plugin/appended", {})
            await flush(session)
            assert relay.lose is None
        assert [event.type for event in await store.read("s")] == ["plugin/added", "plugin/appended"]


@pytest.mark.usefixtures("store")  # which makes the tables, with time to spare
async def test_a_server_that_falls_silent_is_given_up_on(postgres, postgres_url, tmp_path):
    relay = Relay()
    async with (
        relay.to(postgres.port) as port,
        postgres_store(url=postgres_url.replace(f":{postgres.port}/", f":{port}/"), patienceMs=1500) as store,
    ):
        relay.frozen = True
        with pytest.raises(Unavailable, match="does not answer"):
            await store.list()
        relay.frozen = False


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("", "Set DSH_POSTGRES_URL"),
        ("postgresql://dsh:hunter2x@127.0.0.1:{closed}/d", "Cannot connect to PostgreSQL at 127.0.0.1"),
        ("host=127.0.0.1 port={port} user=dsh password=hunter2x", "password authentication failed"),
        ("postgresql://dsh:a@hunter2x@127.0.0.1:{port}/d", "percent-encoded"),
        ("postgresql://dsh:hunter2x%zz@127.0.0.1:{port}/d", "malformed"),
        ("postgresql://dsh:hunter2x@127.0.0.1:{port}/d?colour=red", "unknown option"),
        ("mysql://dsh:hunter2x@127.0.0.1:{port}/d", "malformed"),
        ("postgresql://dsh:hunter2x@127.0.0.1:{port}/d?sslmode=require", "does not support SSL"),
    ],
)
async def test_a_bad_address_is_refused_at_the_start_without_its_password(postgres, monkeypatch, url, complaint):
    monkeypatch.setenv("DSH_POSTGRES_URL", url.format(port=postgres.port, closed=reserved_port()))
    with pytest.raises(CompositionError, match=complaint) as raised:
        async with postgres_store():
            pass
    assert "hunter2x" not in str(raised.value) + repr(raised.value.problems[0].cause)
