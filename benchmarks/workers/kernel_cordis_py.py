"""One kernel job on cordis-python, in a process of its own. Prints seconds."""

import asyncio
import os
import sys
from statistics import median
from time import perf_counter

from cordis_py import Context, inject

CALLS = 200_000


def numbered(i, chain):
    def body(ctx, config):
        ctx.provide(f"s{i}", i)
        ctx.on("tick", lambda: None)
        ctx.effect(lambda: lambda: None)

    return inject(f"s{i - 1}")(body) if chain and i else body


async def mount(root, count, chain=False, fibers=None):
    plugins = [numbered(i, chain) for i in range(count)]
    began = perf_counter()
    mounted = [root.plugin(made) for made in plugins]
    for fiber in mounted:
        await fiber
    seconds = perf_counter() - began
    assert root.get(f"s{count - 1}") == count - 1
    if fibers is not None:
        fibers += mounted
    return seconds


async def chain(root, count):
    return await mount(root, count, chain=True)


async def replace(root, count):
    fibers, times = [], []
    await mount(root, count, fibers=fibers)
    for _ in range(21):
        made = numbered(count - 1, False)
        began = perf_counter()
        await fibers.pop().dispose()
        fibers.append(await root.plugin(made))
        times.append(perf_counter() - began)
    return median(times)


async def lookup(root, count):
    await mount(root, count)
    contexts = []
    await root.plugin(inject("s0")(lambda ctx, config: contexts.append(ctx)))
    [ctx], began = contexts, perf_counter()
    for _ in range(CALLS):
        value = ctx.s0
    assert value == 0
    return (perf_counter() - began) / CALLS


async def main(job, count):
    print(await globals()[job](Context(), int(count)), flush=True)
    os._exit(0)


asyncio.run(main(*sys.argv[1:]))
