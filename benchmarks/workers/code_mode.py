"""The request bytes of a task that reads 50 files, with code mode and without. Prints {way: kilobytes}."""

import json
import os
import tempfile
from pathlib import Path

import anyio

from dsh_agent.harness import Harness
from tests.support.model_server import ModelServer, Say, call

NAMES = [f"module{number}.py" for number in range(50)]
SCRIPT = """
found = await tools.glob(pattern="*.py")
files = await asyncio.gather(*[tools.read(path) for path in found["paths"]])
sum(file["text"].count("TODO") for file in files)
"""
READS = [call("read", file_path=name) for name in NAMES]
LIST = call("glob", pattern="*.py")
WAYS = {
    "script": ("ptc", [call("run_code", code=SCRIPT, description="Count the notes")]),
    "together": ("native", [LIST, Say(*READS)]),
    "in turn": ("native", [LIST, *READS]),
}


async def request_bytes(mode: str, steps: list) -> int:
    with ModelServer() as model:
        model.will(*steps, "There are 50.")
        async with Harness.open("base", [*model.rows(), {"id": "tools", "config": {"mode": mode}}]) as harness:
            await harness.run("How many TODO notes do these modules have?")
        results = model.requests[-1].results
        assert results == ["50"] or "".join(results).count("TODO") == 50, results
        return sum(request.size for request in model.requests)


with tempfile.TemporaryDirectory() as root:
    os.environ["HOME"] = root
    os.mkdir(f"{root}/work")
    os.chdir(f"{root}/work")
    for name in NAMES:
        Path(name).write_text(
            "# TODO\n" + "".join(f"def function_{n}(value): return value + {n}\n" for n in range(100))
        )
    print(json.dumps({way: anyio.run(request_bytes, *how) / 1000 for way, how in WAYS.items()}))
