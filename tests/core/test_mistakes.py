"""No plugin's mistake ends or hangs its host."""

import asyncio
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import anyio
import pytest
from pydantic import BaseModel, model_validator

from dsh_core import BEFORE_RELOAD, REPORT, STATE, ContextError, Tree, plugin
from tests.support.kernel import add, capture, change, faults, recorder, refused, states, tree_of
from tests.support.waiting import until

only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def leave(*_):
    sys.exit(3)


async def leave_later(*_):
    await anyio.sleep(0)
    sys.exit(3)


async def leave_in_a_group(*_):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(leave_later)


class Leaves(BaseModel):
    check = model_validator(mode="before")(lambda data: leave())


@pytest.mark.parametrize(
    "mistaken",
    [
        plugin(config=Leaves)(lambda ctx, config: None),
        plugin(leave),
        plugin(leave_later),
        plugin(leave_in_a_group),
        plugin(lambda ctx: ctx.keep("k", leave_in_a_group)),
        plugin(lambda ctx: ctx.exclusive("k", leave)),
    ],
)
async def test_an_exit_during_set_up_refuses_the_change(mistaken):
    async with tree_of() as tree:
        assert "SystemExit: 3" in str(await refused(add(tree, a=mistaken)))


@only_asyncio
async def test_so_does_one_under_gather_and_the_hosts_own_tasks_are_left_alone(anyio_backend):
    @plugin
    async def body(ctx):
        await asyncio.gather(leave_later())

    async with tree_of() as tree:
        assert "a task called sys.exit(3)" in str(await refused(add(tree, a=body)))
        own = asyncio.sleep(0)
        task = asyncio.create_task(own)
        assert task.get_coro() is own
        await task
    assert asyncio.get_running_loop().get_task_factory() is None


@only_asyncio
async def test_a_listeners_own_task_cannot_end_the_host_that_sent_the_event(anyio_backend):
    async def listener(*_):
        await asyncio.gather(leave_later())

    async with tree_of(a=plugin(lambda ctx: ctx.on("event", listener) and None)) as tree:
        with tree.lease() as gen:
            for sending in (gen.serial("event"), gen.waterfall("event", inner=print)):
                with pytest.raises(RuntimeError, match=r"a task called sys\.exit\(3\)"):
                    await sending
        own = asyncio.sleep(0)
        task = asyncio.create_task(own)
        assert task.get_coro() is own
        await task


@pytest.mark.parametrize(
    "register",
    [
        lambda ctx: ctx.on(REPORT, leave),
        lambda ctx: ctx.on(STATE, leave),
        lambda ctx: ctx.spawn(leave_in_a_group),
        lambda ctx: ctx.effect(leave_in_a_group)(),
        lambda ctx: ctx.effect(leave)(),
    ],
)
async def test_a_later_exit_is_a_fault(register):
    async with tree_of(a=plugin(lambda ctx: register(ctx) and None)) as tree:
        assert "SystemExit: 3" in (await until(lambda: faults(tree)))[0]


async def test_a_listeners_exit_reaches_the_sender_as_an_ordinary_error():
    @plugin
    def body(ctx):
        ctx.on("now", leave)
        ctx.on("later", leave_later)
        ctx.on(BEFORE_RELOAD, leave)

    async with tree_of(a=body) as tree:
        with tree.lease() as gen:
            for send in (gen.emit, gen.bail):
                with pytest.raises(RuntimeError, match=r"a listener of 'now' called sys.exit\(3\)"):
                    send("now")
            with pytest.raises(RuntimeError):
                await gen.serial("later")
            with pytest.raises(ExceptionGroup):
                await gen.parallel("later")
        with pytest.raises(Exception, match=r"sys\.exit|SystemExit"):
            await tree.reload()


async def test_so_does_one_in_a_waterfall():
    @plugin
    def body(ctx):
        ctx.on("plain", leave)
        ctx.on("awaited", leave_later)

    async with tree_of(a=body) as tree:
        with tree.lease() as gen:
            with pytest.raises(RuntimeError, match=r"'plain' called sys\.exit"):
                gen.waterfall("plain", inner=list)
            with pytest.raises(RuntimeError, match=r"'awaited' called sys\.exit"):
                await gen.waterfall("awaited", inner=anyio.lowlevel.checkpoint)


async def test_an_error_that_cannot_be_printed_is_still_reported():
    class Unprintable(Exception):
        __str__ = None

    async def crash():
        raise Unprintable

    async with tree_of(a=plugin(lambda ctx: ctx.spawn(crash))) as tree:
        assert "Unprintable" in (await until(lambda: faults(tree)))[0]


async def test_a_body_that_waits_for_a_change_is_told_so():
    async with tree_of() as tree:
        error = await refused(add(tree, a=plugin(lambda ctx: ctx.tree.reload())))
        assert isinstance(error.problems[0].cause, ContextError)


def stubborn(rounds):
    async def loop(*_):
        with anyio.move_on_after(3600):
            while True:
                try:
                    rounds.append(1)
                    await anyio.sleep(60)
                except:  # noqa: E722
                    pass

    return loop


@asynccontextmanager
async def ending_in(function):
    yield
    await function()


@pytest.mark.parametrize("place", ["task", "disposer", "resource", "body"])
async def test_a_bare_except_neither_spins_nor_keeps_the_tree_from_closing(place):
    log, rounds = [], []
    loop = stubborn(rounds)
    body = {
        "task": lambda ctx: ctx.spawn(loop),
        "disposer": lambda ctx: ctx.effect(loop),
        "resource": lambda ctx: ctx.enter(ending_in(loop)),
        "body": loop,
    }[place]
    async with tree_of({"stop_timeout": 0.1}, first=recorder(log, "first")) as tree:
        if place == "body":
            with anyio.move_on_after(0.05):
                await add(tree, a=plugin(body))
        else:
            await add(tree, a=plugin(body))
            await change(tree, "remove", "a")
            await tree.drained()
            assert "0.1 s" in faults(tree)[0]
    assert log == ["+first", "-first"] and 0 < len(rounds) < 40


async def test_a_body_that_is_cancelled_has_time_to_clean_up():
    log = []

    @plugin
    async def body(ctx):
        try:
            caller.cancel()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.7)
            log.append("cleaned up")

    async with tree_of() as tree:
        with anyio.CancelScope() as caller:
            await add(tree, a=body)
        assert (log, states(tree)) == (["cleaned up"], {})


@only_asyncio
async def test_a_task_that_waits_for_a_stuck_thread_is_given_up(anyio_backend):
    stuck = threading.Event()
    body = plugin(lambda ctx: ctx.spawn(anyio.to_thread.run_sync, stuck.wait))
    try:
        async with tree_of({"stop_timeout": 0.05}, a=body) as tree:
            await anyio.wait_all_tasks_blocked()
        assert "still running 0.05 s after it was cancelled" in faults(tree)[0]
    finally:
        stuck.set()


def test_the_process_ends_too(anyio_backend):
    script = """
import anyio, sys
from dsh_core import Tree, plugin
async def loop():
    while True:
        try:
            await anyio.sleep(60)
        except:
            pass
async def main():
    async with Tree.open([{"id": "a", "name": plugin(lambda ctx: ctx.spawn(loop))}], stop_timeout=0.05):
        await anyio.sleep(0)
anyio.run(main, backend=sys.argv[1])
"""
    ran = subprocess.run([sys.executable, "-c", script, anyio_backend], capture_output=True, text=True, timeout=60)
    assert ran.returncode == 0 and "bare `except:`" in ran.stderr and "Traceback" not in ran.stderr


async def test_a_tree_opened_in_one_task_is_used_and_closed_in_others_as_in_a_notebook(tmp_path):
    log, contexts = [], []
    (tmp_path / "app.yml").write_text("[]\n")
    opening = Tree.open(tmp_path / "app.yml", watch=True)
    trees = []

    async def first_cell():
        trees.append(await opening.__aenter__())

    async def second_cell():
        await add(trees[0], a=recorder(log, "a"), b=capture(contexts))
        contexts[0].spawn(anyio.sleep_forever)
        await contexts[0].enter(anyio.create_task_group())
        assert states(trees[0]) == {"a": "active", "b": "active"}

    for cell in (first_cell, second_cell, lambda: opening.__aexit__(None, None, None)):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cell)
    assert log == ["+a", "-a"] and faults(trees[0]) == []
