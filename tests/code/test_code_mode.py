"""Code mode, in the real Monty."""

import json
import subprocess

import anyio
import pytest

from dsh_agent.harness import Harness
from dsh_agent.seam import RUNNERS, Options
from dsh_checkpoints.seam import CHECKPOINTS
from tests.support.harness import configure, logged, offer, running
from tests.support.model_server import call
from tests.support.parts import DSH


@pytest.fixture
async def harness(model, work):
    async with Harness.open("base", [*model.rows(), {"id": "tools", "config": {"mode": "ptc"}}]) as harness:
        yield harness


@pytest.fixture
async def agent(harness):
    with harness.tree.lease() as gen:
        runners = gen[RUNNERS]
    async with runners.open("a") as agent:
        yield agent


@pytest.fixture
def run(agent, model):
    async def run(code, **more):
        model.will(call("run_code", code=code, **more), "Done.")
        assert (await agent.run("Go.")).reason == "completed"
        return model.requests[-1].results[-1]

    return run


def test_the_variable_turns_it_on_and_only_what_is_printed_reaches_the_model(model, work, tmp_path, monkeypatch):
    for number in range(5):
        (work / f"{number}.txt").write_text(f"filler\nmarker {number}\n")
    code = """
found = await tools.glob(pattern="*.txt")
files = await asyncio.gather(*[tools.read(path) for path in sorted(found["paths"])])
print(len(files))
{"sum": sum(int(file["text"].split()[-1]) for file in files)}
"""
    model.will(call("run_code", code=code, description="Add them up"), "Done.")
    monkeypatch.setenv("DSH_TOOLS_MODE", "ptc")
    subprocess.run([DSH, "--profile", "headless", "--patch", model.patch(tmp_path), "Go."], input=b"", check=True)

    first, second = model.requests
    assert first.tools == ["run_code"] and "tools.read(file_path: str" in json.dumps(first.body["tools"])
    assert second.results == ['5\n{"sum": 10}'] and "filler" not in json.dumps(second.body)


async def test_inner_calls_are_logged_sandboxed_and_can_be_undone(run, agent, harness, work, tmp_path):
    (work / "a").write_text("old")
    result = await run(f"""
await tools.read({{"file_path": "a"}})
await tools.write(file_path="a", content="new")
try:
    await tools.write(file_path="{tmp_path}/outside", content="x")
except RuntimeError as error:
    print(error)
""")
    assert "sandbox" in result and not (tmp_path / "outside").exists()
    assert [event["name"] for event in logged(agent, "tool/inner-call")] == ["read", "write", "write"]
    assert [event["isError"] for event in logged(agent, "tool/inner-result")] == [False, False, True]
    assert (work / "a").read_text() == "new"
    with harness.tree.lease() as gen:
        await gen[CHECKPOINTS].restore(agent.session, 0)
    assert (work / "a").read_text() == "old"


async def test_a_rule_that_is_tightened_binds_the_rest_of_a_running_script(run, harness, work):
    async def tighten():
        await configure(harness, "approval", deny=["write(*b)"])

    await offer(harness, tighten)
    result = await run("await tools.write('a', '1')\nawait tools.tighten()\nawait tools.write('b', '1')")
    assert "line 3" in result and [path.name for path in work.iterdir()] == ["a"]


@pytest.mark.parametrize("arguments", ["'private/a'", "{'file_path': 'x/../private/a'}", "file_path='$PWD/private/a'"])
async def test_a_rule_against_reading_holds_inside_a_script(run, harness, work, arguments):
    (work / "private").mkdir()
    (work / "private/a").write_text("hunter2")
    await configure(harness, "approval", deny=["read(private/*)"])
    result = await run(f"await tools.read({arguments})")
    assert "deny rule" in result and "hunter2" not in result


async def test_plan_mode_holds_inside_a_script(run, agent, work):
    agent.options = Options(plan=True)
    assert "Error" in await run("await tools.write('a', '1')")
    assert not (work / "a").exists()


async def test_the_time_that_a_person_takes_is_not_the_scripts(run, agent, harness, work):
    class Slow:
        async def approve(self, request):
            await anyio.sleep(4.2)
            return "once"

    await configure(harness, "approval", ask=["glob"])
    agent.options = Options(answerer=Slow())
    assert await run("await tools.glob('*')\n'looked'", timeoutMs=4000) == "looked"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("open('a', 'w')", "PermissionError"),
        ("import socket", "No module named 'socket'"),
        ("import os\nos.environ", "not supported"),
        ("def broken(:", "SyntaxError"),
        ("print('so far')\n1 / 0", "so far\nTraceback"),
        ("'a' * 10**10", "MemoryError"),
        ("while True:\n    print('a' * 10000)", "at most 1,000,000 characters"),
        ("await tools.run_code(code='1')", "no attribute 'run_code'"),
        ("await tools.read(1, 2, 3, 4, 5, 6)", "read takes file_path"),
        ("await tools.read(file_path={1})", "TypeError"),
        ("x = 1", "printed nothing"),
    ],
)
async def test_a_bad_script_is_told_what_went_wrong(run, code, said):
    assert said in await run(code)


async def test_a_script_that_never_ends_is_stopped(run):
    assert "stopped after 0.3 s" in await run("while True:\n    pass", timeoutMs=300)


async def test_calls_that_are_not_safe_together_run_alone_and_in_order(run, harness):
    steps = []

    async def alone(n: int):
        steps.append(n)
        await anyio.sleep(0.01)
        steps.append(n)

    await offer(harness, alone)
    await run("await asyncio.gather(*[tools.alone(n) for n in range(3)])")
    assert steps == [0, 0, 1, 1, 2, 2]


async def test_a_cancel_ends_the_script_and_its_calls(agent, harness, model):
    began, ended = anyio.Event(), anyio.Event()

    async def linger():
        began.set()
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    await offer(harness, linger)
    model.will(call("run_code", code="await tools.linger()\nawait tools.linger()"))
    async with running(agent, "Go.") as turn:
        await began.wait()
        agent.cancel()
    assert turn.result.reason == "aborted" and ended.is_set()
    assert [event["isError"] for event in logged(agent, "tool/inner-result")] == [True]
