"""The JSONL store: its files, and what becomes of them when things go wrong."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from random import Random

import pytest

from dsh_llm.seam import Message
from dsh_sessions.conformance import StoreConformance, log_turn
from dsh_sessions.seam import SESSIONS, History, SessionError

CHILD = """
import asyncio, os, pathlib, resource, sys
from dsh_sessions.conformance import log_turn
from dsh_sessions.jsonl import JsonlStore
from dsh_sessions.seam import SessionError

async def main():
    session = await JsonlStore(pathlib.Path(os.environ["DSH_HOME"], "sessions")).open("s", pathlib.Path.cwd())
    exec(sys.argv[1])
    print("ready", flush=True)
    await asyncio.sleep(120)

asyncio.run(main())
"""


class TestJsonlStore(StoreConformance):
    pass


@contextmanager
def writer_to_kill(cwd, code):
    """Another process, which has session `s` open and has run *code*. Gives it with what it printed."""
    with subprocess.Popen([sys.executable, "-c", CHILD, code], cwd=cwd, stdin=-1, stdout=-1, text=True) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


@pytest.fixture
async def log(store, tmp_path, home):
    with closing(await store.open("s", tmp_path)) as session:
        log_turn(session, "one", "1", calls=["a", "b"])
        log_turn(session, "two", "2")
    return next(home.glob("sessions/*/s/events.jsonl"))


def texts(session):
    return [message.text for _, message in session.history]


def files(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def assert_valid(history):
    waiting = []
    for _, message in history:
        if message.role == "tool":
            waiting.remove(message.tool_call_id)
        else:
            assert not waiting
            waiting = [call.id for call in message.tool_calls]
    assert not waiting


async def test_the_files_are_private_versioned_and_out_of_dshs_way(store, log, home, tmp_path):
    header = json.loads(log.read_bytes().splitlines()[0])
    assert header.pop("createdAt")
    assert header == {"type": "session", "format": "dsh-py", "version": 1, "id": "s", "cwd": str(tmp_path)}
    for id in ("flat.jsonl", "../flat.jsonl.zstd", "session.v4.jsonl"):
        (await store.open(id, tmp_path)).close()
    assert {path.name for path in home.rglob("*.jsonl*")} == {"events.jsonl"}
    assert {path.stat().st_mode & 0o777 for path in home.rglob("*")} == {0o600, 0o700}


async def test_a_newer_format_is_refused_and_left_alone(store, log, tmp_path):
    log.write_bytes(newer := log.read_bytes().replace(b'"version":1', b'"version":2'))
    for attempt in (store.open("s", tmp_path), store.read("s"), store.fork("s", "t")):
        with pytest.raises(SessionError, match=r"events.jsonl:1: .* version 2.* Upgrade"):
            await attempt
    assert log.read_bytes() == newer


async def test_an_open_log_and_its_lock_outlast_a_reload_of_the_store(tree, store, tmp_path):
    with closing(await store.open("s", tmp_path)) as session:
        async with tree.edit() as edit:
            edit.update("store", config={"compression": "zstd"})
        await tree.drained()
        log_turn(session, "after")
        with tree.lease() as gen:
            assert gen[SESSIONS] is not store
            assert await gen[SESSIONS].read("s") == session.events
            with pytest.raises(SessionError, match=f"process {os.getpid()} "):
                await gen[SESSIONS].open("s", tmp_path)


@pytest.mark.parametrize("fragment", [b'\n{"type":"user","text":"caf\xc3', b"\n" + b"\0" * 99, b""])
async def test_a_torn_tail_is_repaired_by_a_writer_and_by_no_reader(store, log, home, tmp_path, fragment):
    log.write_bytes(torn := log.read_bytes()[:-1] + fragment)
    before, told = files(home), []
    await store.list()
    await store.read("s", warn=told.append)
    assert files(home) == before

    with closing(await store.open("s", tmp_path)) as session:
        log_turn(session, "three", "3")
    assert ["a torn last line" in note for note in told] == [True] * bool(fragment)
    assert session.warnings[:1] == told
    assert [kept.read_bytes() for kept in log.parent.glob("damaged-*")] == [torn] * bool(fragment)
    with closing(await store.open("s", tmp_path)) as session:
        assert (texts(session)[-4:], session.warnings) == (["two", "2", "three", "3"], [])


async def test_a_log_cut_at_any_point_resumes_with_every_whole_event(store, log, tmp_path):
    whole, events = log.read_bytes(), await store.read("s")
    ends = [at for at, byte in enumerate(whole) if byte == 10]
    for cut in [0, *ends, *Random(1).sample(range(len(whole)), 30)]:
        log.write_bytes(whole[:cut])
        with closing(await store.open("s", tmp_path)) as session:
            kept = sum(end <= cut for end in ends[1:])
            assert session.events[:kept] == events[:kept]
            assert not session.events or session.events[-1].type == "turn/end"
            assert_valid(session.history)


@pytest.mark.parametrize("junk", [b"\xff{", b'{"type":"tool/result","seq":99,"time":1,"data":{"message":7}}'])
async def test_any_one_damaged_line_costs_only_itself(store, log, tmp_path, junk):
    lines, events = log.read_bytes().split(b"\n"), await store.read("s")
    said = {seq: message.text for seq, message in History(events).entries if message.text}
    for at in range(len(lines) - 1):
        log.write_bytes(damaged := b"\n".join([*lines[:at], junk, *lines[at + 1 :]]))
        with closing(await store.open("s", tmp_path)) as session:
            assert f"events.jsonl:{at + 1}: skipped a damaged line" in session.warnings[0]
            assert max(log.parent.glob("damaged-*")).read_bytes() == damaged
            assert {text for seq, text in said.items() if seq != at - 1} <= set(texts(session))
            assert_valid(session.history)


async def test_the_history_is_valid_whichever_events_are_lost(store, tmp_path):
    random = Random(2)
    with closing(await store.open("s", tmp_path)) as session:
        for turn in range(1, 13):
            log_turn(session, "go", calls=[f"{turn}-{n}" for n in range(turn % 3)])
            if turn % 4 == 0:
                older = session.history[0][0], session.history[-6][0]
                session.append("user/message", Message.user("summary").to_json(), older)
            if turn % 5 == 0:
                session.rewind(turn - 2)
        log_turn(session, "last")
    for _ in range(300):
        assert_valid(History([*(e for e in session.events[:-1] if random.random() < 0.8), session.events[-1]]).entries)


async def test_a_log_saved_by_an_editor_reads_the_same(store, log, tmp_path):
    events = await store.read("s")
    log.write_bytes(b"\xef\xbb\xbf\r\n" + log.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert (await store.list(tmp_path))[0].id == "s"
    with closing(await store.open("s", tmp_path)) as session:
        assert (session.events, session.warnings) == (events, [])


async def test_line_separators_in_text_do_not_split_a_record(store, log, tmp_path):
    with closing(await store.open("s", tmp_path)) as session:
        log_turn(session, "up\u2028down\x85left")
    assert len(log.read_text().splitlines()) == len(session.events) + 1


async def test_a_killed_writer_leaves_no_lock_even_to_its_forked_child(store, tmp_path):
    with writer_to_kill(tmp_path, "os.fork() or (print('forked', flush=True), os.read(0, 1), os._exit(0))") as (
        process,
        _,
    ):
        process.stdout.readline()
        with pytest.raises(SessionError, match=f"open in process {process.pid} "):
            await store.open("s", tmp_path)
        process.kill()
        process.wait()
        (await store.open("s", tmp_path)).close()


async def test_a_stalled_stream_is_recovered_after_a_kill_and_leaves_no_draft(store, tmp_path, home):
    code = "session.append('turn/start', {'turn': 1}); session.draft('text', 'Half '); session.draft('text', 'way')"
    with writer_to_kill(tmp_path, code):
        while not any(b"way" in draft.read_bytes() for draft in home.glob("sessions/*/s/draft")):
            os.sched_yield()
    with closing(await store.open("s", tmp_path)) as session:
        assert texts(session) == ["Half way"]
        assert [event.type for event in session.events] == ["turn/start", "assistant/message", "turn/end"]
    assert not list(home.rglob("draft"))


async def test_a_full_disk_is_a_clear_error_and_leaves_the_log_whole(store, log, tmp_path):
    code = f"""
resource.setrlimit(resource.RLIMIT_FSIZE, ({log.stat().st_size + 1000},) * 2)
try:
    log_turn(session, "three", "x" * 5000)
except SessionError as error:
    session.append("plugin/small", dict())
    print(error)
"""
    with writer_to_kill(tmp_path, code) as (_, error):
        assert error.startswith(f"Cannot write to {log}: File too large.")
    with closing(await store.open("s", tmp_path)) as session:
        assert texts(session)[-3:] == ["two", "2", "three"]
        assert session.last("plugin/small")
    assert not list(log.parent.glob("damaged-*"))


async def test_an_event_that_could_not_be_read_back_is_not_written(store, log, tmp_path):
    before = log.read_bytes()
    with closing(await store.open("s", tmp_path)) as session, pytest.raises(ValueError, match="user/message"):
        session.append("user/message", {"text": "no message"})
    assert log.read_bytes() == before


async def test_listing_reads_no_events(store, log):
    os.truncate(log, 1 << 38)  # sparse, and far too much to read
    try:
        assert [(info.id, info.title) for info in await store.list()] == [("s", "one")]
    finally:
        log.unlink()


async def test_a_home_that_cannot_be_used_is_named(store, home, tmp_path):
    (home / "sessions").write_text("")
    with pytest.raises(SessionError, match=f"Cannot use {home}/sessions"):
        await store.open("s", tmp_path)
