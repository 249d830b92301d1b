"""Effects, tasks, and entered and kept resources."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import anyio
import pytest

from dsh_core import plugin
from tests.support.kernel import Value, add, capture, change, faults, refused, states, tree_of


def resource(log, name):
    @asynccontextmanager
    async def manage():
        log.append(f"open {name}")
        try:
            async with anyio.create_task_group() as tasks:
                yield tasks
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0)
            log.append(f"close {name}")

    return manage


async def test_a_disposer_runs_once_and_leaves_the_list():
    log, contexts = [], []
    async with tree_of(a=capture(contexts)) as tree:
        undo = contexts[0].effect(lambda: log.append("undone"), "mine")
        assert tree.rows()[0].effects == ("mine",)
        undo()
        await undo()
        assert tree.rows()[0].effects == ()
    assert log == ["undone"]


async def test_disposers_run_newest_first_one_at_a_time_and_all_get_their_turn():
    log = []

    @contextmanager
    def entered():
        yield "value"
        log.append("entered")

    async def slow():
        log.append("slow begins")
        await anyio.sleep(0.01)
        log.append("slow ends")

    async def broken():
        raise OSError("disk")

    @plugin
    def body(ctx):
        ctx.effect(lambda: log.append("oldest"))
        assert ctx.enter(entered()) == "value"
        ctx.effect(anyio.sleep_forever, "stuck")
        ctx.effect(lambda: 1 / 0)
        ctx.effect(broken)
        ctx.effect(slow)

    async with tree_of({"stop_timeout": 0.2}, a=body) as tree:
        pass
    assert log == ["slow begins", "slow ends", "entered", "oldest"]
    first, second, third = faults(tree)
    assert "OSError: disk" in first and "ZeroDivisionError" in second and "stuck took over 0.2 s" in third


async def test_disposal_waits_for_a_clean_up_begun_by_hand():
    log, contexts = [], []

    async def slow():
        await anyio.sleep(0.02)
        log.append("slow")

    async with tree_of(a=capture(contexts)):
        contexts[0].effect(lambda: log.append("older"))
        contexts[0].effect(slow)()
    assert log == ["slow", "older"]


async def test_tasks_start_after_the_commit_and_end_before_the_disposers():
    log = []

    @plugin
    async def body(ctx):
        async def tick():
            try:
                with ctx.lease() as gen:
                    log.append(f"started on {gen.number}")
                await ctx.retired.wait()
                log.append("told")
                await anyio.sleep_forever()
            finally:
                log.append("cancelled")

        ctx.spawn(tick)
        ctx.spawn(log.append, "never")()
        ctx.effect(lambda: log.append("disposed"))
        await anyio.sleep(0.01)
        log.append("set up")

    async with tree_of(a=body) as tree:
        await anyio.wait_all_tasks_blocked()
        with tree.lease():
            await change(tree, "remove", "a")
            assert log == ["set up", "started on 2", "told"]
    assert log[3:] == ["cancelled", "disposed"]


async def test_a_crashed_task_fails_its_instance_closes_nothing_and_a_reload_rebuilds_it():
    log = []

    @plugin
    def body(ctx):
        async def crash_once():
            if log.count("start") == 1:
                raise ValueError("boom")

        log.append("start")
        ctx.effect(lambda: log.append("stop"))
        ctx.spawn(crash_once)

    async with tree_of(a=body) as tree:
        await anyio.wait_all_tasks_blocked()
        assert (states(tree), log) == ({"a": "failed"}, ["start"])
        assert "ValueError: boom" in faults(tree)[0]
        await tree.reload()
        await tree.drained()
        assert (states(tree), log) == ({"a": "active"}, ["start", "start", "stop"])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("place", ["task", "body"])
async def test_awaiting_a_cancelled_future_is_a_failure_not_a_cancellation(anyio_backend, place):
    async def stray(*_):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    async with tree_of() as tree:
        if place == "body":
            assert "CancelledError" in str(await refused(add(tree, a=plugin(stray))))
        else:
            await add(tree, a=plugin(lambda ctx: ctx.spawn(stray)))
            await anyio.wait_all_tasks_blocked()
            assert states(tree) == {"a": "failed"}


async def test_a_kept_resource_lasts_through_restarts_and_closes_with_its_last_holder():
    log, got = [], []

    @plugin(config=Value)
    async def holder(ctx, config):
        got.append(await ctx.keep("socket", resource(log, "socket")))
        if config.value == "bad":
            raise ValueError

    async with tree_of(a=holder, b=holder) as tree:
        await change(tree, "update", "a", config={"value": 1})
        await refused(change(tree, "update", "a", config={"value": "bad"}))
        await change(tree, "remove", "a")
        assert log == ["open socket"] and len(set(got)) == 1
        await change(tree, "remove", "b")
        assert log == ["open socket", "close socket"]


async def test_a_resource_that_is_closing_is_waited_for_then_opened_afresh():
    log = []

    @asynccontextmanager
    async def port():
        log.append("bind")
        yield
        await anyio.sleep(0.03)
        log.append("unbind")

    @plugin
    async def holder(ctx):
        await ctx.keep("port", port)

    async with tree_of(a=holder) as tree:
        await change(tree, "remove", "a")
        await add(tree, b=holder)
        assert log == ["bind", "unbind", "bind"]


async def test_keep_takes_plain_values_and_coroutines_also_after_set_up():
    async def connect():
        return "connection"

    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        [ctx] = contexts
        assert await ctx.keep("state", dict) is await ctx.keep("state", dict)
        assert await ctx.keep(("db", "s3cret"), connect) == "connection"
        assert tree.rows()[0].effects == ("keep('state')", "keep('db')")


async def test_a_resource_that_fails_to_open_raises_and_can_be_tried_again():
    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        with pytest.raises(ZeroDivisionError):
            await contexts[0].keep("k", lambda: 1 / 0)
        assert await contexts[0].keep("k", lambda: 2) == 2
    assert faults(tree) == []


async def test_a_set_up_cut_off_in_mid_opening_undoes_what_it_had_opened():
    log = []

    @asynccontextmanager
    async def never():
        try:
            await anyio.sleep_forever()
            yield
        finally:
            log.append("gave up")

    @plugin
    async def body(ctx):
        await ctx.enter(resource(log, "first")())
        await ctx.enter(never())

    async with tree_of({"start_timeout": 0.05}) as tree:
        await refused(add(tree, a=body))
        assert log == ["open first", "gave up", "close first"]


async def test_a_crash_in_an_entered_task_group_closes_nothing_under_a_lease():
    log = []

    async def crash():
        raise ValueError("inner")

    @plugin(provides=["tasks"])
    async def body(ctx):
        ctx.provide("tasks", await ctx.enter(resource(log, "group")()))

    async with tree_of(a=body) as tree:
        with tree.lease() as gen:
            gen["tasks"].start_soon(crash)
            while not faults(tree):
                await anyio.sleep(0.001)
            assert (states(tree), log) == ({"a": "failed"}, ["open group"])
            await change(tree, "remove", "a")
            assert log == ["open group"]
        await tree.drained()
        assert log == ["open group", "close group"]
        assert "ValueError: inner" in faults(tree)[-1]


async def test_a_crash_in_an_entered_task_group_during_set_up_refuses_the_change():
    log = []

    async def crash():
        raise ValueError("inner")

    @plugin
    async def body(ctx):
        (await ctx.enter(resource(log, "group")())).start_soon(crash)
        while not faults(ctx.tree):
            await anyio.sleep(0.001)

    async with tree_of() as tree:
        assert "'a' failed to start" in str(await refused(add(tree, a=body)))
        assert (states(tree), log) == ({}, ["open group", "close group"])
        assert "the disposer resource.<locals>" in faults(tree)[-1] and "ValueError: inner" in faults(tree)[-1]


async def test_a_body_that_returns_its_effect_starts():
    log = []
    mounted = plugin(lambda ctx: ctx.effect(lambda: log.append("closed")))
    async with tree_of({"start_timeout": 1}, a=mounted):
        assert log == []
    assert log == ["closed"]
