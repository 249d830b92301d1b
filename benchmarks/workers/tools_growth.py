"""Run tool calls at two sizes: `tools_growth.py SHRINK`. Prints {job: figures}. SHRINK divides every size."""

import json
import os
import resource
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from time import perf_counter, process_time
from unittest.mock import patch

import anyio
from aiohttp import web
from aiohttp.test_utils import TestServer

from dsh_core import Tree
from dsh_llm.seam import ToolCall
from dsh_sessions.jsonl import JsonlStore
from dsh_tools.seam import PIPELINE, Caller

BASE = Path(__file__).resolve().parents[2] / "compositions" / "base"
Call = Callable[..., Awaitable[str]]
Job = Callable[[], Awaitable[object]]


def cpu() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


@asynccontextmanager
async def replace_all(call: Call, folder: Path, size: int) -> AsyncIterator[Job]:
    async def job() -> None:
        (folder / "f").write_text("".join(f"value {n} = old\nsame\n" for n in range(size // 2)))
        await call("read", file_path="f", limit=1)
        await call("edit", file_path="f", old_string="old", new_string="new", replace_all=True)

    yield job


@asynccontextmanager
async def grep_beside_zeros(call: Call, folder: Path, size: int) -> AsyncIterator[Job]:
    (folder / "a.txt").write_text("needle\n")
    with open(folder / "zeros", "wb") as file:
        file.truncate(size << 20)
    with patch.dict(os.environ, PATH=""):
        yield lambda: call("grep", pattern="needle")


@asynccontextmanager
async def glob_under_ignore_rules(call: Call, folder: Path, size: int) -> AsyncIterator[Job]:
    forms = ("*.ext{}", "name{}", "build{}/", "/top{}/*.log", "tmp{}*")
    (folder / ".gitignore").write_text("\n".join(forms[n % 5].format(n) for n in range(250)))
    for number in range(size):
        if number % 50 == 0:
            (inner := folder / f"d{number // 50}").mkdir()
        (inner / f"f{number}.py").touch()
    with patch.dict(os.environ, PATH=""):
        yield lambda: call("glob", pattern="**/f7.py")


@asynccontextmanager
async def fetch_code(call: Call, folder: Path, size: int) -> AsyncIterator[Job]:
    async def page(request: web.Request) -> web.Response:
        text = "<pre>" + "if (a &lt; b) x;\n" * size + "if (a<b && c)\n" * size
        return web.Response(text=text, content_type="text/html")

    app = web.Application()
    app.router.add_get("/", page)
    async with TestServer(app, host="127.0.0.1") as server:
        yield lambda: call("web_fetch", url=f"http://127.0.0.1:{server.port}/")


@asynccontextmanager
async def landlock_in_a_full_home(call: Call, folder: Path, size: int) -> AsyncIterator[Job]:
    for number in range(size):
        (folder.parent / "home" / f"entry{number}").touch()

    async def job() -> None:
        for _ in range(10):
            await call("bash", command="true")

    yield job


JOBS = {
    "`replace_all` on {:,} lines": (replace_all, 90_000),
    "`grep` beside {:,} MB of zeros, peak memory": (grep_beside_zeros, 500),
    "`glob` of {:,} files under 250 ignore rules": (glob_under_ignore_rules, 100_000),
    "`web_fetch` of {:,} lines of unescaped code": (fetch_code, 100_000),
    "Ten commands under Landlock, {:,} entries in the home folder": (landlock_in_a_full_home, 20_000),
}


async def session(tree: Tree, stack: AsyncExitStack, folder: Path) -> Call:
    folder.mkdir()
    log = await JsonlStore(folder.parent / "sessions").open(folder.name, folder)
    stack.callback(log.close)
    caller = Caller(log, folder, resources=stack)

    async def call(name: str, **arguments: object) -> str:
        with tree.lease() as gen:
            result = await gen[PIPELINE].execute(gen, ToolCall("c", name, json.dumps(arguments)), caller)
        assert not result.is_error, result.text
        return result.text

    return call


async def measure(prepare: Callable, size: int) -> dict[str, float]:
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (root / "home").mkdir()
        (root / "home" / "key").touch()
        os.environ["DSH_HOME"] = str(root / "dsh")
        rows = [
            {"id": "sandbox", "config": {"backend": "landlock"}},
            {"id": "sandbox-policy", "config": {"hiddenPaths": [str(root / "home" / "key")]}},
            {"id": "tool-web", "config": {"allowPrivate": ["127.0.0.1"]}},
        ]
        tree = await stack.enter_async_context(Tree.open(BASE / "guards.yml", BASE / "tools.yml", rows))
        call, other = await session(tree, stack, root / "a"), await session(tree, stack, root / "b")
        job = await stack.enter_async_context(prepare(call, root / "a", size))
        costs = []
        for _ in range(3):
            began = cpu()
            await job()
            costs.append(cpu() - began)

        waits: list[float] = []

        async def keep_writing() -> None:
            while not finished:
                began = perf_counter()
                await other("write", file_path="note", content=str(len(waits)))
                waits.append(perf_counter() - began)

        finished = True
        await other("write", file_path="note", content="warm")
        async with anyio.create_task_group() as tasks:
            finished, began = False, perf_counter()
            tasks.start_soon(keep_writing)
            await job()
            finished, wall = True, perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return {"cpu": min(costs) * 1e3, "peak": peak, "wall": wall * 1e3, "slowest_write": max(waits) * 1e3}


async def main(shrink: int) -> None:
    results = {}
    # The search goes first: a child's peak memory starts from this process's, which later grows.
    for name, (prepare, size) in sorted(JOBS.items(), key=lambda job: job[1][0] is not grep_beside_zeros):
        size //= shrink
        small, large = await measure(prepare, size // 10), await measure(prepare, size)
        if prepare is grep_beside_zeros:
            results[name.format(size)] = {"unit": "MiB", "small": small["peak"], "large": large["peak"]}
        else:
            results[name.format(size)] = {**large, "unit": "ms", "small": small["cpu"], "large": large["cpu"]}
    print(json.dumps(results))


anyio.run(main, int(sys.argv[1]))
