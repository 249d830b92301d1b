"""The store's contract, and what it adds for many processes."""

import os
import signal
import sys
from contextlib import aclosing, closing

import anyio
import pytest
from anyio.streams.text import TextReceiveStream

from dsh_core import Tree
from dsh_postgres.seam import Superseded
from dsh_sessions.conformance import StoreConformance, log_turn
from dsh_sessions.seam import SESSIONS, Draft, Events, LogEvent, SessionError, SessionInfo, flush
from tests.support.stores import postgres_store
from tests.support.waiting import until

HOLDER = """
import sys, anyio
from pathlib import Path
from dsh_core import Tree

async def main():
    async with Tree.open([{"name": "session-persistence-postgres"}]) as tree:
        with tree.lease() as gen:
            session = await gen["sessions"].open("s", Path.cwd())
            for _ in range(2):
                try:
                    session.append("plugin/holder", {})
                    await session.flush()
                    print("stored", flush=True)
                except Exception as error:
                    print(type(error).__name__, flush=True)
                sys.stdin.readline()

anyio.run(main)
"""


class TestPostgres(StoreConformance):
    pass


@pytest.fixture
async def holder(store, tmp_path):
    """Another process, which has stored one event in the session `s` and waits for a line to store another."""
    async with await anyio.open_process([sys.executable, "-c", HOLDER], cwd=tmp_path, stderr=None) as process:
        try:
            assert await said(process) == "stored"
            yield process
        finally:
            if process.returncode is None:
                process.kill()


async def said(process):
    text = ""
    while not text.endswith("\n"):
        text += await TextReceiveStream(process.stdout).receive()
    return text.strip()


async def test_a_paused_holder_keeps_its_session_until_it_is_evicted_and_then_logs_nothing(store, holder, tmp_path):
    os.kill(holder.pid, signal.SIGSTOP)
    with pytest.raises(SessionError, match="is open"):
        await store.open("s", tmp_path)
    with pytest.raises(SessionError, match="is open"):
        await store.delete("s")

    await store.evict("s")
    with closing(await store.attach("s", tmp_path)) as session:
        await holder.stdin.send(b"\n")
        os.kill(holder.pid, signal.SIGCONT)
        assert await said(holder) == "Superseded"
        session.append("plugin/successor", {})
    assert [event.type for event in await store.read("s")] == ["plugin/holder", "plugin/successor"]


async def test_a_holder_that_dies_frees_its_session(store, holder, tmp_path):
    assert await store.in_use("s")
    holder.kill()
    await holder.wait()
    assert [event.type async for event in store.follow("s")] == ["plugin/holder"]
    (await store.open("s", tmp_path)).close()


async def test_a_flush_with_nothing_to_store_still_checks_the_epoch(store, other, tmp_path):
    with closing(await store.open("s", tmp_path)) as session:
        await other.run("UPDATE dsh.sessions SET epoch = epoch + 1")  # a takeover whose hint is lost
        with pytest.raises(Superseded):
            await flush(session)


async def test_of_many_that_open_a_session_at_once_one_gets_it(store, other, tmp_path):
    opened = []

    async def attempt(by):
        try:
            opened.append(await by.open("s", tmp_path))
        except SessionError as error:
            assert "is open" in str(error)

    async with anyio.create_task_group() as tasks:
        for by in [store, other] * 4:
            tasks.start_soon(attempt, by)
    [winner] = opened
    winner.append("plugin/own", {})
    await flush(winner)
    winner.close()


async def test_a_resting_holder_takes_its_log_back_unless_another_has_had_it(store, other, tmp_path):
    with closing(await store.open("s", tmp_path)) as first:
        first.rest()
        assert not await store.in_use("s")
        log_turn(first, "one")
        await flush(first)
        assert await other.in_use("s")

        first.rest()
        await store.settle()
        with closing(await other.open("s", tmp_path)) as second:
            await until(lambda: first.state == "closed")
            assert not first.reclaim()
            await flush(first)  # it lost nothing
            assert list(second.events) == list(first.events)


async def test_what_is_never_flushed_is_stored_all_the_same(store, other, tmp_path):
    with closing(await store.open("s", tmp_path)) as session:
        async with aclosing(other.follow("s")) as news:
            event = session.append("plugin/own", {})
            assert await anext(news) == event


async def test_a_follower_gets_deltas_and_events_in_order_by_hints_alone(store, other, tmp_path, monkeypatch):
    monkeypatch.setattr("dsh_postgres._listener.REREAD_SECONDS", 3600)
    await store.add(SessionInfo("s", tmp_path, 0, 0), ())
    heard = []

    async def follow():
        async for item in other.follow("s", forever=True):
            heard.append(item if isinstance(item, Draft) else item.type)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(follow)
        with closing(await store.attach("s", tmp_path)) as session:
            session.append(Events.STEP_START, {"turn": 1, "step": 1})
            session.draft("reasoning", "Hm\x00")
            session.append("plugin/own", {})
            session.draft("text", "Half ")
            await until(lambda: len(heard) == 4)
            session.draft("text", "way")
            await until(lambda: len(heard) == 5)
            session.append(Events.STEP_END, {"turn": 1, "step": 1})
            await until(lambda: len(heard) == 6)
        assert await store.run("SELECT FROM dsh.drafts") == []
        await store.delete("s")  # which ends even a follower that waits for ever
    pieces = [Draft("text", "Half "), Draft("text", "way")]
    assert heard == ["step/start", Draft("reasoning", "Hm\x00"), "plugin/own", *pieces, "step/end"]


async def test_a_topic_is_any_text(store, other, monkeypatch):
    monkeypatch.setattr("dsh_postgres._listener.REREAD_SECONDS", 3600)
    topic = "it's; \x00 " + "長" * 9000
    async with other.listen(topic) as hints:
        await hints.wait()  # the one that says it is listening
        await store.notify(topic)
        with anyio.fail_after(30):
            await hints.wait()


async def test_connections_are_bounded_by_the_process_and_not_by_its_sessions(postgres_url, tmp_path):
    async def converse(id):
        with closing(await store.open(id, tmp_path)) as session:
            async with aclosing(store.follow(id)) as news:
                log_turn(session, "hi")
                await flush(session)
                await anext(news)
                [(count,)] = await store.run(
                    "SELECT count(*) FROM pg_stat_activity WHERE usename IS NOT NULL AND datname = current_database()"
                )
                counts.append(count)

    counts = []
    async with postgres_store(maxConnections=3) as store, anyio.create_task_group() as tasks:
        for number in range(40):
            tasks.start_soon(converse, str(number))
    assert (len(counts), max(counts)) == (40, 3)


async def test_a_cancelled_caller_costs_no_connection(postgres_url, caplog):
    async with postgres_store(maxConnections=2) as store:
        before = await store.run("SELECT pg_backend_pid()")
        with anyio.move_on_after(0.005):
            await store.run("SELECT pg_sleep(0.05)")
        assert await store.run("SELECT pg_backend_pid()") == before
    assert not caplog.text


async def test_a_search_takes_its_text_literally(store, tmp_path):
    for id, prompt in enumerate(["100% done", "snake_case", "C:\\new", "a\x00b", "日本語のテキスト", "plain"]):
        with closing(await store.open(str(id), tmp_path)) as session:
            log_turn(session, prompt, "ok")
    wanted = {"%": ["0"], "_": ["1"], "\\n": ["2"], "a\x00": ["3"], "語のテ": ["4"], "p_ain": [], "'; --": []}
    assert {text: [info.id for info in await store.search(text)] for text in wanted} == wanted
    assert await store.search("plain", tmp_path / "elsewhere") == []


async def test_a_damaged_row_costs_only_itself(store, tmp_path):
    await store.add(SessionInfo("s", tmp_path, 0, 0), [LogEvent("plugin/own", seq, 0, {}) for seq in range(2)])
    await store.run("UPDATE dsh.events SET line = '{' WHERE seq = 1")
    with closing(await store.open("s", tmp_path)) as session:
        assert "event 1" in session.warnings[0]
        session.append("plugin/own", {})
    assert [event.seq for event in await store.read("s")] == [0, 2]


async def test_an_open_log_outlasts_its_row(postgres_url, tmp_path):
    async with Tree.open([{"id": "store", "name": "session-persistence-postgres"}]) as tree:
        with tree.lease() as gen:
            session = await gen[SESSIONS].open("s", tmp_path)
        async with tree.edit() as edit:
            edit.update("store", config={"maxConnections": 2})
        await tree.drained()
        with tree.lease() as gen, closing(session):
            log_turn(session, "hi")
            await flush(session)
            assert await gen[SESSIONS].in_use("s")
            assert list(await gen[SESSIONS].read("s")) == list(session.events)
        await flush(session)
