"""`dsh sessions`, and importing DSH's logs."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
import zstandard

from dsh_core import MAIN
from dsh_llm.seam import Reasoning
from dsh_sessions.conformance import log_turn
from dsh_sessions.seam import History, SessionError
from tests.support.model_server import ModelServer
from tests.support.parts import DSH, shared

SAMPLES = ["text-turn", "tool-round-trip", "interrupted"]


@pytest.fixture
async def sessions(tree, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    async with tree.edit() as edit:
        edit.add("app", "app-sessions")

    async def run(*argv, code=0):
        with tree.lease() as gen:
            assert await gen[MAIN]([str(word) for word in argv]) == code
        return capsys.readouterr()

    return run


@pytest.fixture
async def chat(store, tmp_path):
    with closing(await store.open("s", tmp_path)) as session:
        log_turn(session, "one \x1b[2J\x9b", "```\n<script>\x1b]0;x\x07", calls=["a"])
        log_turn(session, "two", "2")
    return session


def sample(name):
    return shared(f"dsh/samples/{name}.jsonl.zstd"), json.loads(shared(f"dsh/samples/{name}.expect.json").read_text())


def dsh_log(path, *events, version=4):
    header = {"type": "session", "version": version, "id": "theirs", "createdAt": 1, "cwd": str(path.parent)}
    lines = [header, *({"seq": seq, "time": 1, **event} for seq, event in enumerate(events))]
    frames = [zstandard.ZstdCompressor(write_checksum=True).compress(json.dumps(x).encode() + b"\n") for x in lines]
    path.write_bytes(b"".join(frames))
    return frames


def says(role, text, *replacing):
    message = {"id": text, "role": role, "content": [{"type": "text", "text": text}], "source": {"kind": role}}
    op = {"op": "replace", "startSeq": replacing[0], "endSeq": replacing[1]} if replacing else "append"
    return {"type": f"{role}/message", "data": message if role == "user" else {"message": message}, "surfaceOp": op}


async def said(store, id):
    return [message.text for _, message in History(await store.read(id)).entries]


async def test_list_and_show_keep_escape_codes_as_text(sessions, chat, store, tmp_path):
    (await store.open("far", tmp_path / "far")).close()
    (await store.open("child", tmp_path, parent="s")).close()
    listed, shown, raw = [(await sessions(*argv)).out for argv in (["list"], ["show", "s"], ["show", "s", "--json"])]

    assert listed.startswith("s  20") and listed.endswith("  one \\x1b[2J\\x9b\n")
    assert "--- turn 2 ---\nuser:\n  two\nassistant:\n  2\n" in shown
    assert "tool call read:\n  {}\ntool result:\n  result of a\n" in shown
    assert not set(listed + shown + raw) & set("\x1b\x9b\x07")
    assert [json.loads(line) for line in raw.splitlines()] == [event.to_json() for event in chat.events]
    everything = [json.loads(line) for line in (await sessions("list", "--all", "--json")).out.splitlines()]
    assert {info["id"]: info["parent"] for info in everything} == {"s": None, "far": None, "child": "s"}


async def test_fork_and_rewind(sessions, chat, store):
    copy = (await sessions("fork", "s")).out.strip()
    await sessions("rewind", "s", 1)
    assert await said(store, "s") == (await said(store, copy))[:-2]
    assert "no finished turn 5" in (await sessions("rewind", "s", 5, code=1)).err
    assert "no session 'typo'" in (await sessions("rewind", "typo", 1, code=1)).err


async def test_an_export_can_be_imported_but_brings_no_grants(sessions, chat, store, tmp_path):
    with closing(await store.open("s", tmp_path)) as session:
        session.append("approval/decided", {"answer": "session"})
    await sessions("export", "s", "-o", "s.jsonl")
    assert "exists" in (await sessions("export", "s", "-o", "s.jsonl", code=1)).err
    assert "already exists" in (await sessions("import", "s.jsonl", code=1)).err
    assert (await sessions("import", "s.jsonl", "--id", "copy")).out == "copy\n"
    *events, grant = await store.read("copy")
    assert (events, grant.type, grant.data) == (chat.events, "import/skipped", {"type": "approval/decided"})


async def test_a_log_whose_folder_cannot_exist_is_imported_only_into_another(sessions, chat, tmp_path):
    header, events = (await sessions("export", "s")).out.split("\n", 1)
    (tmp_path / "log").write_text(json.dumps(json.loads(header) | {"id": "copy", "cwd": "/a\0b"}) + f"\n{events}")
    assert "Name another with --cwd" in (await sessions("import", "log", code=1)).err
    assert (await sessions("import", "log", "--cwd", tmp_path)).out == "copy\n"


async def test_nothing_said_becomes_markup_in_a_markdown_export(sessions, chat):
    page = (await sessions("export", "s", "--format", "markdown")).out
    assert "````text\n```\n<script>\\x1b]0;x\\x07\n````\n" in page


@pytest.mark.parametrize("name", SAMPLES)
async def test_dshs_logs_import_with_the_history_that_dsh_sees(sessions, store, tmp_path, name):
    log, expect = sample(name)
    assert await sessions("import", log, "--cwd", tmp_path) == (f"{expect['id']}\n", "")

    with closing(await store.open(expect["id"], tmp_path, create=False)) as session:
        wanted = [m for m in expect["messages"] if m["role"] != "system"] + expect["added_on_resume"]
        for (_, message), theirs in zip(session.history, wanted, strict=True):
            ours = {
                "role": message.role,
                "source": message.kind,
                "text": message.text,
                "reasoning": "".join(block.text for block in message.content if isinstance(block, Reasoning)),
                "tool_calls": [
                    {"id": c.id, "name": c.name, "arguments": json.loads(c.arguments)} for c in message.tool_calls
                ],
                "tool_call_id": message.tool_call_id,
                "is_error": message.is_error,
                "code": theirs.get("code"),
            }
            assert theirs.items() <= ours.items()
        codes = [event.data["error"]["code"] for event in session.events if "error" in event.data]
        assert codes == [result["code"] for result in expect["added_on_resume"]]
        assert session.info.title == expect["title"]


async def test_a_whole_home_imports_once_and_its_logs_are_not_touched(sessions, store, home, tmp_path):
    originals = {}
    for log, expect in map(sample, SAMPLES):
        (home / expect["path"]).parent.mkdir(parents=True)
        originals[shutil.copy(log, home / expect["path"])] = log.read_bytes()
    with pytest.raises(SessionError, match="dsh sessions import"):
        await store.open(expect["id"], tmp_path / expect["cwd"])

    assert len((await sessions("import", home)).out.split()) == 3
    assert (await sessions("import", home)).err.count("already here") == 3
    assert {path: path.read_bytes() for path in originals} == originals
    for info in await store.list():  # so they are listed in the order of their last use, and not of their import
        assert info.updated == (await store.read(info.id))[-1].time


async def test_dshs_compactions_go_by_position(sessions, store, tmp_path):
    events = [says("system", "prompt"), says("user", "a"), says("assistant", "b"), says("user", "c")]
    events += [says("user", "first summary", 1, 1), says("user", "second summary", 0, 2), says("user", "half \ud83d")]
    dsh_log(tmp_path / "log", *events)
    await sessions("import", "log")
    assert await said(store, "theirs") == ["second summary", "c", "half \ufffd"]


async def test_a_torn_or_damaged_frame_costs_only_itself(sessions, store, tmp_path):
    frames = dsh_log(tmp_path / "log", *(says("user", text) for text in "abcd"))
    frames[2], frames[4] = frames[2][:-4] + b"oops", frames[4][:-9]
    (tmp_path / "log").write_bytes(b"".join(frames))
    assert (await sessions("import", "log")).err.count("torn or damaged frame") == 2
    assert await said(store, "theirs") == ["a", "c"]


async def test_what_cannot_be_imported_is_named(sessions, store, tmp_path):
    dsh_log(tmp_path / "old", version=3)
    (tmp_path / "notes").write_text("hello")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2 << 30)
    reasons = {"old": "format 3", "notes": "not a session log", "huge": "1 GiB", "gone": "No such", ".": "no DSH log"}
    dsh_log(tmp_path / "ruined", {"type": "user/message"})
    for path, reason in {**reasons, "ruined": "no event that can be read"}.items():
        assert reason in (await sessions("import", path, code=1)).err
    assert not await store.list()


def test_an_imported_session_resumes_with_its_signatures(tmp_path, monkeypatch):
    log, expect = sample("tool-round-trip")
    subprocess.run([DSH, "sessions", "import", log, "--cwd", tmp_path], check=True)
    with ModelServer(lambda request: "Yes.") as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        resume = ["--session-id", expect["id"], "--model", "deepseek-official/deepseek-flash", "Sure?"]
        subprocess.run([DSH, "--profile", "headless", *resume], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    (request,) = model.requests
    first = next(message for message in request.messages if message["role"] == "assistant")
    assert first["content"][0] == {"type": "thinking", "thinking": "The file should be read.", "signature": "mock"}
    assert "1: alpha" in request.results[0]
