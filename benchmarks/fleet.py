"""Turns on a fleet, beside pydantic-ai on Temporal and LangGraph on PostgreSQL.

python benchmarks/fleet.py [--small] [--no-peers]     or, with the other suites, benchmarks/run.py
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from unittest.mock import patch
from urllib.request import ProxyHandler, build_opener

import anyio
import psycopg
from common import ROOT, WORKERS, Figure, python
from temporalio.client import Client

from dsh_agent.harness import Harness
from dsh_llm.seam import TextDelta

sys.path.insert(0, str(ROOT))
from tests.support.engines import Postgres, Temporal
from tests.support.fleet import Fleet

METHOD = """
Every side calls one loopback model, which answers at once, and one tool, which returns 4 kB of source code. PostgreSQL
has its default settings and waits for the disk; Temporal is the development server. A step is the mean time from one
request to the next, so it includes encoding a history that grows to 800 kB. dsh runs `base`, with a client in another
process following the turn, and its figures are the median of three turns. Each peer has its documented remedy for long
runs. pydantic-ai 2.82 keeps payloads over 32 kB in Temporal's external storage, here local files, and is stopped after
100 seconds. LangGraph 1.3 keeps messages in a `DeltaChannel`; its PostgreSQL saver refuses `TranscriptChannel`. Storage
is the growth of all tables and indexes. The long turn has a window of 128,000 tokens, and compares its last fifth with
its second. A delta is timed from when the model sends it, at 100 a second, to the client's listener.
"""
PEER_SECONDS = 100
STORED = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


class Model:
    def __init__(self, url: str) -> None:
        self.url = url
        self._open = build_opener(ProxyHandler({})).open

    def order(self, **what: float) -> None:
        self._open(f"{self.url}/order", json.dumps(what).encode()).close()

    def times(self) -> list[float]:
        with self._open(f"{self.url}/times") as reply:
            return json.load(reply)

    def rows(self) -> list[dict]:
        """The models `mock/roomy`, which never needs compaction, and `mock/usual`; and the tool."""
        models = [{"id": "roomy", "contextWindow": 2_000_000}, {"id": "usual", "contextWindow": 128_000}]
        route = {"api": "openai-completions", "baseURL": f"{self.url}/v1", "models": models}
        return [
            {"id": "llm-providers", "config": {"providers": {"mock": route}}},
            {"id": "agent-default-model", "config": {"provider": "mock", "model": "roomy"}},
            {"id": "look", "name": f"{WORKERS / 'fleet_tool.py'}:tool"},
        ]


@contextmanager
def model_server() -> Iterator[Model]:
    command = [sys.executable, WORKERS / "fleet_model.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Model(process.stdout.readline().strip())


def step_ms(times: list[float]) -> float:
    return (times[-1] - times[0]) / (len(times) - 1) * 1000


def stored_kb(url: str) -> float:
    with psycopg.connect(url) as connection:
        return float(connection.execute(STORED).fetchone()[0]) / 1000


async def turn(harness: Harness, model: Model, session: str, steps: int, /, **arguments: object) -> list[float]:
    """When each of the turn's requests came."""
    model.order(steps=steps)
    result = await harness.run("Look.", session, **arguments)
    times = model.times()
    assert (result.text, len(times)) == ("Done.", steps + 1), result
    return times


async def median_step(harness: Harness, model: Model, steps: int) -> float:
    return statistics.median([step_ms(await turn(harness, model, f"turn-{n}", steps)) for n in range(3)])


async def local(model: Model, steps: int) -> tuple[float, float]:
    """A step in milliseconds, and the log's size in kB."""
    async with Harness.open("base", model.rows()) as harness:
        await turn(harness, model, "warm", 2)
        step = await median_step(harness, model, steps)
    [log] = Path(os.environ["DSH_HOME"]).glob("sessions/*/turn-0/events.jsonl")
    return step, log.stat().st_size / 1000


async def history_length(session: str) -> int:
    workflow = (await Client.connect(os.environ["TEMPORAL_ADDRESS"])).get_workflow_handle(f"dsh/{session}")
    await workflow.result()
    return (await workflow.describe()).history_length


async def delta_ms(harness: Harness, model: Model, count: int) -> float:
    delays = []

    def heard(event: object) -> None:
        if isinstance(event, TextDelta):
            delays.extend(time.monotonic() - float(sent) for sent in event.text.removesuffix("Done.").split())

    model.order(deltas=count, pause=0.01)
    async with harness.agent("deltas") as agent:
        await agent.run("Talk.", heard)
    assert len(delays) == count
    return statistics.quantiles(delays, n=20)[-1] * 1000


async def takeover_seconds(harness: Harness, model: Model, fleet: Fleet) -> float:
    """The only worker has the turn; a second is ready before the first is killed."""
    model.order(steps=100_000, pause=0.2)
    async with harness.stream("Look.", "killed"):
        while not model.times():
            await anyio.sleep(0.05)
        await anyio.to_thread.run_sync(fleet.start().ready)
        fleet.workers[0].kill()
        killed = time.monotonic()
        while (latest := model.times()[-1]) < killed + 0.1:
            await anyio.sleep(0.02)
    return latest - killed


async def on_fleet(model: Model, fleet: Fleet, steps: int, long_steps: int) -> dict[str, float]:
    url, found = fleet.env["DSH_POSTGRES_URL"], {}
    fleet.start().ready()
    async with Harness.open("base", model.rows(), "fleet") as harness:
        await turn(harness, model, "warm", 2)
        found["short history"] = await history_length("warm")
        before = stored_kb(url)
        found["step"] = await median_step(harness, model, steps)
        found["stored"] = (stored_kb(url) - before) / 3
        found["history"] = await history_length("turn-0")
        times, fifth = await turn(harness, model, "long", long_steps, model="mock/usual"), long_steps // 5
        found["early"], found["late"] = step_ms(times[fifth : 2 * fifth]), step_ms(times[-fifth:])
        found["delta"] = await delta_ms(harness, model, 2 * steps)
        found["takeover"] = await takeover_seconds(harness, model, fleet)
    return found


def peer(script: str, model: Model, steps: int, *arguments: object) -> tuple[float, bool]:
    """A step in milliseconds, and whether the peer was stopped first. Its later steps only cost more."""
    command = [python("durable"), WORKERS / script, model.url, *arguments]
    model.order(steps=steps)
    try:
        subprocess.run(command, check=True, timeout=PEER_SECONDS, env={"PATH": os.environ["PATH"]})
    except subprocess.TimeoutExpired:
        return step_ms(model.times()), True
    assert len(model.times()) == steps + 1
    return step_ms(model.times()), False


def beside_peers(
    ours: dict[str, float], model: Model, postgres: Postgres, temporal: Temporal, steps: int
) -> Iterator[Figure]:
    work = f"A step, in a {steps}-step turn"
    url = postgres.new_database()
    step, stopped = peer("fleet_langgraph.py", model, steps, url)
    yield Figure(work, "ms", ours["step"], "LangGraph on PostgreSQL", step, 0.5, stopped)
    yield Figure("Stored for that turn", "kB", ours["stored"], "LangGraph", stored_kb(url))
    with tempfile.TemporaryDirectory() as payloads:
        step, stopped = peer("fleet_pydantic_ai.py", model, steps, temporal.address, payloads)
    yield Figure(work, "ms", ours["step"], "pydantic-ai on Temporal", step, 0.1, stopped)


def figures(*, small: bool = False, peers: bool = True) -> Iterator[Figure]:
    steps, long_steps = (20, 300) if small else (200, 5000)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = stack.enter_context(model_server())
        postgres, temporal = stack.enter_context(Postgres(durable=True)), stack.enter_context(Temporal())
        (folder / "work").mkdir()
        with (
            Fleet(folder, postgres.new_database(), temporal.address, model.rows()) as fleet,
            patch.dict(os.environ, fleet.env, DSH_HOME=str(fleet.home), HOME=str(folder)),
            chdir(folder / "work"),
        ):
            local_step, log_kb = anyio.run(local, model, steps)
            ours = anyio.run(on_fleet, model, fleet, steps, long_steps)

        yield Figure(f"A step, in a {steps}-step turn", "ms", ours["step"], "dsh, local", local_step, 2)
        yield Figure("Stored for that turn", "kB", ours["stored"], "dsh, JSONL", log_kb, 2)
        yield Figure("Temporal's history of it", "events", ours["history"], "dsh, 2 steps", ours["short history"], 1)
        yield Figure(f"A late step of {long_steps:,}", "ms", ours["late"], "dsh, an early one", ours["early"], 1.25)
        yield Figure("From kill -9 to the next step", "s", ours["takeover"], "dsh's limit", 15, 1)
        yield Figure("A delta to the client, 95th percentile", "ms", ours["delta"], "dsh's limit", 50, 1)
        if peers:
            yield from beside_peers(ours, model, postgres, temporal, steps)


if __name__ == "__main__":
    from run import line

    for figure in figures(small="--small" in sys.argv, peers="--no-peers" not in sys.argv):
        print(line(figure), flush=True)
