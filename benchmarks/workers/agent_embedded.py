"""Long sessions and many sessions, through the embedding API. Prints {figure: [numbers]}."""

import gc
import json
import multiprocessing
import os
import tempfile
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter, process_time, sleep

import anyio

from dsh_agent.harness import Harness
from dsh_sessions.seam import SESSIONS
from tests.support.model_server import ModelServer, Say, call

RUNS, WINDOW = 7, 10**9
NO_EXTRAS = [{"id": "compaction-basic", "disabled": True}, {"id": "session-title", "disabled": True}]


def reply(request):
    """Read a file, then repeat the user's message a word at a time."""
    if (text := request.texts()[-1]).startswith("session"):  # one of the crowd, whose calls span many reloads
        sleep(Random(f"{text}{len(request.messages)}").uniform(0, 3))
    if request.messages[-1]["role"] == "user":
        return call("read", file_path="a.txt")
    return Say(*(f"{word} " for word in text.split()))


async def resume(rows: list, sizes: tuple[int, ...]) -> list[float]:
    """CPU milliseconds to open a log of each number of steps, made of copies of a real turn, and run a turn on it."""
    async with Harness.open("base", rows, NO_EXTRAS, [{"id": "agent-pool", "config": {"maxAgents": 0}}]) as harness:
        async with harness.agent() as agent:
            await agent.run("First.")
            first = list(agent.session.events)
            await agent.run("Again.")
            info, turn = agent.session.info, agent.session.events[len(first) :]
        for steps in sizes:
            events = list(first)
            for number in range(2, steps // 2 + 1):
                for event in turn:
                    data = json.loads(json.dumps(event.data).replace('"call_', f'"call_{number}_'))
                    data |= {"turn": number} if "turn" in data else {}
                    events.append(replace(event, seq=len(events), data=data))
            with harness.tree.lease() as gen:
                for run in range(RUNS):
                    await gen[SESSIONS].add(replace(info, id=f"{steps}-{run}"), events)
            events.clear()  # or the collector would walk this copy too
        times = {steps: [] for steps in sizes}
        for run, steps in product(range(RUNS), sizes):  # in turn, since a shared machine's speed drifts
            gc.collect()
            began = process_time()
            result = await harness.run("Go on.", f"{steps}-{run}")
            times[steps].append(process_time() - began)
            assert result.text == "Go on. ", result
    return [median(seconds) * 1e3 for seconds in times.values()]


async def crowd(rows: list, reloading: bool) -> tuple[float, float]:
    """Wall milliseconds for 200 sessions at once, and reloads a second."""

    async def talk(name: int) -> None:
        async with harness.agent() as agent:
            for turn in range(3):
                words = f"session {name} turn {turn} " * 10
                result = await agent.run(words)
                assert (result.reason, result.text) == ("completed", words), result

    async def reload() -> None:
        route = rows[0]["config"]["providers"]["mock"]
        for number in count(1):
            await anyio.sleep(max(0, began + number / 10 - perf_counter()))
            async with harness.tree.edit() as edit:
                edit.update("llm-providers", config={"providers": {"mock": route | {"timeoutMs": 60_000 + number}}})
                edit.update("system-prompt", config={"personaPrefix": f"Edit {number}."})
                edit.update("tool-web", disabled=number % 2 == 1)

    async with Harness.open("base", rows, NO_EXTRAS) as harness, anyio.create_task_group() as editor:
        began = perf_counter()
        if reloading:
            editor.start_soon(reload)
        async with anyio.create_task_group() as tasks:
            for name in range(200):
                tasks.start_soon(talk, name)
        spent = perf_counter() - began
        editor.cancel_scope.cancel()
        with harness.tree.lease() as gen:
            return spent * 1e3, (gen.number - 1) / spent


with tempfile.TemporaryDirectory() as root:
    os.environ["HOME"] = root
    os.chdir(root)
    Path("a.txt").write_text("A line of a file.\n" * 20)
    model = ModelServer(reply, record=False)
    rows = model.rows(window=WINDOW)
    server = multiprocessing.get_context("fork").Process(target=model.serve_forever, daemon=True)
    server.start()
    short, long = anyio.run(resume, rows, (1000, 10_000))
    crowds = [anyio.run(crowd, rows, False)[0], *anyio.run(crowd, rows, True)]
print(json.dumps({"resume": [long, short], "crowd": crowds}))
