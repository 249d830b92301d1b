"""What checkpoints add to a turn in a large repository, beside `git status` there. Prints {figure: milliseconds}."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import anyio

from dsh_agent.harness import Harness
from tests.support.model_server import ModelServer, call

FILES, RUNS = int(sys.argv[1]), 7
GIT = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost", "-c", "gc.auto=0"]


def lay_out() -> None:
    for number in range(FILES):
        file = Path(f"package{number // 2500}/module{number // 50}/file{number}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"number = {number}\n")
    time.sleep(1)  # Git reads a file again for as long as it is no older than the index
    for arguments in (["init", "-q"], ["-c", "core.bigFileThreshold=1", "add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*GIT, *arguments], check=True)


async def measure(model: ModelServer) -> dict[str, float]:
    times = defaultdict(list)

    async def turn(name: str, harness: Harness, step: object) -> None:
        model.will(step, "Done.")
        began = time.perf_counter()
        result = await harness.run("Go.", session=name.replace(" ", "-"))
        times[name].append((time.perf_counter() - began) * 1e3)
        assert result.reason == "completed" and "Error" not in model.requests[-1].results[-1]

    off = [*model.rows(), {"id": "checkpoints", "disabled": True}]
    change = call("bash", description="Change", command="echo more >> package0/module0/file0.py")
    read = call("read", file_path="package0/module0/file1.py")
    async with Harness.open("base", model.rows()) as keeping, Harness.open("base", off) as plain:
        await turn("first", keeping, change)
        for _ in range(RUNS):
            for name, step in (("change", change), ("read", read)):
                await turn(name, keeping, step)
                await turn(f"{name} without", plain, step)
            began = time.perf_counter()
            subprocess.run([*GIT, "status"], check=True, capture_output=True)
            times["status"].append((time.perf_counter() - began) * 1e3)
    return {name: median(values) for name, values in times.items()}


with tempfile.TemporaryDirectory() as root, ModelServer() as server:
    os.environ["HOME"] = root
    os.mkdir(f"{root}/work")
    os.chdir(f"{root}/work")
    lay_out()
    print(json.dumps(anyio.run(measure, server)))
