"""Reload code again and again under concurrent callers, and check that nothing fails, mixes or grows.

    python scripts/stress-reload.py [--reloads 1000] [--callers 100] [--backend asyncio|trio]

Prints one JSON object, and exits 1 if a promise was broken. Linux only: it reads /proc.
"""

import argparse
import gc
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import anyio

from dsh_core import CompositionError, Tree

WARM_UP = 20
FILES = {
    "app.yml": "- {id: store, name: ./kit/store.py}\n- {id: api, name: ./kit/api.py}\n",
    "kit/__init__.py": "",
    "kit/number.py": "N = {n}\n",
    "kit/lazy.py": "N = {n}\n",
    "kit/store.py": """
import typing, anyio, pydantic
from dsh_core import plugin
from . import number

class Config(pydantic.BaseModel):
    size: int = 1

class Store:
    def __init__(self, file):
        self.file = file
    def read(self) -> typing.Optional[Config]:
        self.file.fileno()  # raises once the instance has been disposed of
        return number.N

@plugin(provides=["store"], config=Config)
def store(ctx, config):
    ctx.provide("store", Store(ctx.enter(open(__file__))))
    ctx.spawn(anyio.sleep_forever)
""",
    "kit/api.py": """
import anyio
from dsh_core import plugin
N = {n}

@plugin(provides=["api"], inject=["store"])
async def api(ctx):
    await ctx.keep("file", lambda: open(__file__))
    async def call(seconds):
        before = ctx["store"].read()
        await anyio.sleep(seconds)
        from .lazy import N as lazy
        return {before, N, lazy, ctx["store"].read()}
    ctx.provide("api", call)
    assert N >= 0
""",
}


def save(folder, n):
    for name, text in FILES.items():
        (folder / name).write_text(text.replace("{n}", str(n)))


async def call_until(stop, tree, tally, seed):
    pause = random.Random(seed)
    while not stop.is_set():
        try:
            with tree.lease() as gen:
                seen = await gen["api"](pause.uniform(0, 0.1))
                tally["mixed"] += seen != {gen.number}
                tally["calls_across_a_reload"] += tree.lease().number != gen.number
        except Exception:
            tally["failed"] += 1
            await anyio.sleep(0)
        tally["calls"] += 1


async def churn(tree, folder, tally, reloads, callers):
    """Returns what the process holds once it is quiet again."""
    stop = anyio.Event()
    async with anyio.create_task_group() as tasks:
        for seed in range(callers):
            tasks.start_soon(call_until, stop, tree, tally, seed)
        for step in range(reloads):
            if step % 10 == 0:
                save(folder, -1)  # starts one row, fails in the next, and is rolled back
                try:
                    await tree.reload()
                except CompositionError:
                    tally["refused"] += 1
            save(folder, tree.lease().number + 1)
            await tree.reload()
            await anyio.sleep(0.001)
        stop.set()
    with tree.lease() as gen:  # no caller may have reached the last generation, and made its lazy import
        await gen["api"](0)
    await tree.drained()
    await anyio.wait_all_tasks_blocked()
    gc.collect()
    return {
        "modules": len(sys.modules),
        "tasks": len(anyio.get_running_tasks()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "memory_kib": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024,
    }


async def stress(folder, reloads, callers):
    (folder / "kit").mkdir()
    save(folder, 1)
    tally = Counter(calls=0, calls_across_a_reload=0, failed=0, mixed=0, refused=0)
    async with Tree.open(folder / "app.yml", report=lambda report: None) as tree:
        before = await churn(tree, folder, Counter(), WARM_UP, callers)
        began = time.monotonic()
        after = await churn(tree, folder, tally, reloads, callers)
        done = tree.lease().number - 1 - WARM_UP
    growth = {name: after[name] - before[name] for name in before}
    return {"reloads": done, "callers": callers, **tally, "growth": growth, "seconds": round(time.monotonic() - began)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reloads", type=int, default=1000)
    parser.add_argument("--callers", type=int, default=100)
    parser.add_argument("--backend", choices=["asyncio", "trio"], default="asyncio")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        result = anyio.run(stress, Path(folder), options.reloads, options.callers, backend=options.backend)
    print(json.dumps(result))
    growth = dict(result["growth"])
    too_big = growth.pop("memory_kib") >= 5 * 1024
    return int(bool(result["failed"] or result["mixed"] or too_big or max(growth.values()) > 0))


if __name__ == "__main__":
    sys.exit(main())
