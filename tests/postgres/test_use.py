"""The patch `postgres`, as people use it."""

import json
import subprocess

import pytest

from dsh_agent.harness import Harness
from dsh_postgres.seam import POSTGRES
from dsh_sessions.seam import SESSIONS
from tests.support.engines import PASSWORD
from tests.support.harness import offer
from tests.support.model_server import call
from tests.support.parts import DSH

pytestmark = pytest.mark.usefixtures("postgres_url", "work")


def dsh(*arguments):
    done = subprocess.run([DSH, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


def test_a_session_moves_from_files_to_the_database_and_back_whole(model, work, home):
    data = {"id": "m", "role": "user", "content": [{"type": "text", "text": "nul \x00, lone \udcfc, 日本語 \\u0000"}]}
    header = {"type": "session", "format": "dsh-py", "version": 1, "id": "s", "createdAt": 5, "cwd": str(work)}
    event = {"type": "user/message", "seq": 3, "time": 7, "data": data}
    (work / "given.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(event)}\n")
    dsh("sessions", "import", "given.jsonl")
    dsh("sessions", "export", "s", "-o", "files.jsonl")

    dsh("--patch", "postgres", "sessions", "import", "files.jsonl")
    model.will("Noted.")
    assert dsh("--patch", "postgres", "--patch", model.patch(work), "--session-id", "s", "Go on") == b"Noted.\n"
    assert model.requests[0].texts()[0] == "nul \x00, lone \ufffd, 日本語 \\u0000"
    exported = dsh("--patch", "postgres", "sessions", "export", "s")
    assert exported.startswith((work / "files.jsonl").read_bytes()) and b"Noted." in exported

    (work / "database.jsonl").write_bytes(exported)
    dsh("sessions", "import", "database.jsonl", "--id", "back")
    there, back = exported.splitlines()[1:], dsh("sessions", "export", "back").splitlines()[1:]
    changed = {json.loads(line)["type"] for line, copy in zip(there, back, strict=True) if line != copy}
    assert changed <= {"agent/queued", "agent/options", "turn/start"}  # an import brings no rights or waiting prompts


async def test_a_command_sees_neither_the_address_nor_the_password(model, postgres_url, monkeypatch):
    monkeypatch.setenv("DATABASE", postgres_url)
    model.will(call("bash", command="env", description="Show variables"), "Done.")
    async with Harness.open("base", "postgres", model.rows()) as harness:
        await harness.run("Look around")
    [shown] = next(request.results for request in model.requests if request.results)
    assert "PATH=" in shown and PASSWORD not in shown and "postgresql://" not in shown


async def test_a_step_waits_for_at_most_two_commits(model):
    def look() -> str:
        """Look."""
        return "seen"

    steps = 20
    model.will(*(call("look") for _ in range(steps)), "Done.")
    only_flushes = [{"id": "session-persistence-postgres", "config": {"delayMs": 3_600_000}}]
    async with Harness.open("bare", "postgres", only_flushes, model.rows()) as harness:
        await offer(harness, look)
        assert (await harness.run("Look", "s")).text == "Done."
        with harness.tree.lease() as gen:
            [(commits,)] = await gen[POSTGRES].run("SELECT count(DISTINCT xmin::text) FROM dsh.events")
    assert steps <= commits <= 2 * steps + 4


async def test_a_turn_that_was_taken_over_starts_no_further_call(model, other):
    ran = []

    async def act() -> str:
        """Act."""
        ran.append("act")
        await other.run("UPDATE dsh.sessions SET epoch = epoch + 1")  # a takeover whose hint is lost
        return "acted"

    model.will(call("act"), call("act"), "Done.")
    async with Harness.open("bare", "postgres", model.rows()) as harness:
        await offer(harness, act)
        result = await harness.run("Act", "s")
        assert "taken over" in str(result.error)
        with harness.tree.lease() as gen:
            assert (await gen[SESSIONS].read("s"))[-1].type == "tool/call"
    assert ran == ["act"]
