"""One kernel job on dsh, or on pluggy, in a process of its own. Prints seconds."""

import inspect
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import anyio

from dsh_core import Tree, plugin

CALLS = 200_000


def numbered(i, chain):
    def body(ctx):
        ctx.provide(f"s{i}", i)
        ctx.on("tick", lambda: None)
        ctx.effect(lambda: None)

    return plugin(provides=[f"s{i}"], inject=[f"s{i - 1}"] if chain and i else [])(body)


async def mount(tree, count, chain=False):
    plugins = [numbered(i, chain) for i in range(count)]
    began = perf_counter()
    async with tree.edit() as edit:
        for i, made in enumerate(plugins):
            edit.add(f"p{i}", made)
    seconds = perf_counter() - began
    assert tree.lease()[f"s{count - 1}"] == count - 1
    return seconds


async def mount_yaml(_, count):
    source = f"from dsh_core import plugin\n\n{inspect.getsource(numbered)}\n"
    Path("many.py").write_text(source + "".join(f"p{i} = numbered({i}, False)\n" for i in range(count)))
    Path("app.yml").write_text("".join(f"- id: p{i}\n  name: ./many.py:p{i}\n" for i in range(count)))
    began = perf_counter()
    async with Tree.open("app.yml") as tree:
        assert tree.lease()[f"s{count - 1}"] == count - 1
        return perf_counter() - began


async def chain(tree, count):
    return await mount(tree, count, chain=True)


async def replace(tree, count):
    await mount(tree, count)
    times = []
    for _ in range(21):
        made = numbered(count - 1, False)
        began = perf_counter()
        async with tree.edit() as edit:
            edit.update(f"p{count - 1}", made)
        await tree.drained()
        times.append(perf_counter() - began)
    return median(times)


async def lookup(tree, count):
    await mount(tree, count)
    began = perf_counter()
    for _ in range(CALLS):
        with tree.lease() as gen:
            gen["s0"]
    return (perf_counter() - began) / CALLS


async def listening(tree, count, listener):
    async with tree.edit() as edit:
        for i in range(count):
            edit.add(f"p{i}", plugin(lambda ctx: ctx.on("event", listener)))


async def emit(tree, count):
    await listening(tree, count, lambda value: None)
    with tree.lease() as gen:
        began = perf_counter()
        for _ in range(CALLS):
            gen.emit("event", 1)
        return (perf_counter() - began) / CALLS


async def waterfall(tree, count):
    await listening(tree, count, lambda value, next: next() + 1)
    with tree.lease() as gen:
        began = perf_counter()
        for _ in range(CALLS):
            result = gen.waterfall("event", 0, inner=int)
        assert result == count
        return (perf_counter() - began) / CALLS


async def pluggy(tree, count, wrap=False):
    from pluggy import HookimplMarker, HookspecMarker, PluginManager

    manager, implements = PluginManager("b"), HookimplMarker("b")

    class Spec:
        @HookspecMarker("b")(firstresult=wrap)
        def event(self, value): ...

    def wrapper(value):
        return (yield) + 1

    manager.add_hookspecs(Spec)
    for _ in range(count):
        listener = implements(wrapper=True)(wrapper) if wrap else implements(lambda value: None)
        manager.register(type("Listener", (), {"event": staticmethod(listener)})())
    if wrap:
        manager.register(type("Inner", (), {"event": staticmethod(implements(lambda value: value))})())
    hook, began = manager.hook.event, perf_counter()
    for _ in range(CALLS):
        result = hook(value=0)
    assert result == (count if wrap else [])
    return (perf_counter() - began) / CALLS


async def pluggy_wrappers(tree, count):
    return await pluggy(tree, count, wrap=True)


async def save(_, count):
    def write(version):
        Path("leaf.py").write_text(
            "from dsh_core import plugin\n"
            f"leaf = plugin(provides=['version'])(lambda ctx: ctx.provide('version', {version}))\n"
        )

    write(0)
    Path("app.yml").write_text("- {id: leaf, name: ./leaf.py:leaf}\n")
    times = []
    async with Tree.open("app.yml", watch=True) as tree:
        for version in range(1, count + 1):
            await anyio.sleep(0.3)
            began = perf_counter()
            write(version)
            while tree.lease()["version"] != version:
                await anyio.sleep(0.001)
            times.append(perf_counter() - began)
    return median(times)


async def main(job, count):
    async with Tree.open() as tree:
        print(await globals()[job](tree, int(count)))


anyio.run(main, *sys.argv[1:])
