"""`ctx.every`, `spawn(restart=True)` and `ctx.logger`."""

import logging
import sys

import anyio
import pytest

from dsh_core import plugin
from tests.support.kernel import Value, add, change, faults, refused, states, tree_of
from tests.support.waiting import until


async def test_a_call_overlaps_neither_itself_nor_its_predecessor_and_ends_on_its_own_code():
    log, gate = [], anyio.Event()

    @plugin(config=Value)
    def body(ctx, config):
        async def refresh(name):
            log.append(f"{name} begins")
            await gate.wait()
            log.append(f"{name} ends")

        ctx.effect(lambda: log.append(f"{config.value} disposed"))
        ctx.every(0.001, refresh, config.value)

    async with tree_of(a=body) as tree:
        await until(lambda: log)
        await change(tree, "update", "a", config={"value": "skipped"})
        await change(tree, "update", "a", config={"value": "new"})
        await anyio.sleep(0.02)
        assert log == ["None begins", "skipped disposed"]
        gate.set()
        await until(lambda: "new ends" in log)
    assert log[2] == "None ends" and log.count("None begins") == 1 and "skipped begins" not in log


async def test_a_retired_timer_fires_no_more_while_its_instance_drains():
    calls = []
    async with tree_of(a=plugin(lambda ctx: ctx.every(0.001, calls.append, 1))) as tree:
        await until(lambda: calls)
        with tree.lease():
            await change(tree, "remove", "a")
            calls.clear()
            await anyio.sleep(0.02)
    assert calls == []


async def test_reloads_that_come_faster_than_the_interval_do_not_starve_it():
    calls = []
    body = plugin(config=Value)(lambda ctx, config: ctx.every(0.2, calls.append, 1))
    async with tree_of(a=body) as tree:
        for round in range(40):
            await change(tree, "update", "a", config={"value": round})
            await anyio.sleep(0.01)
            if calls:
                break
    assert calls


async def test_a_timer_outlives_its_crashes_and_can_be_stopped():
    calls, stops = [], []

    def refresh():
        calls.append(1)
        if len(calls) == 1:
            sys.exit(3)
        if len(calls) == 2:
            raise ValueError("boom")
        stops[0]()

    async with tree_of(a=plugin(lambda ctx: stops.append(ctx.every(0.001, refresh)))) as tree:
        await until(lambda: tree.rows()[0].effects == ())
        assert (len(calls), states(tree)) == (3, {"a": "active"})
        assert "SystemExit: 3" in faults(tree)[0] and "ValueError: boom" in faults(tree)[1]


@pytest.mark.parametrize("arguments", [(0, print), (float("nan"), print), (print, 60), (60, None)])
async def test_a_wrong_argument_refuses_the_change(arguments):
    async with tree_of() as tree:
        assert "ctx.every() " in str(await refused(add(tree, a=plugin(lambda ctx: ctx.every(*arguments)))))


async def test_a_task_restarts_after_longer_and_longer_pauses_until_it_returns():
    runs = []

    async def consume(queue):
        runs.append(anyio.current_time())
        if len(runs) < 3:
            raise OSError(f"{queue} is down")

    async with tree_of(a=plugin(lambda ctx: ctx.spawn(consume, "jobs", restart=True))) as tree:
        await until(lambda: len(runs) == 3)
        first, second = faults(tree)
        assert "starts again in 0.1 s: OSError: jobs is down" in first and "0.2 s" in second
        assert runs[2] - runs[1] >= 0.19 and states(tree) == {"a": "active"}


async def test_a_retired_task_is_not_restarted():
    runs = []

    @plugin
    def body(ctx):
        async def consume():
            runs.append(1)
            await ctx.retired.wait()
            raise OSError

        ctx.spawn(consume, restart=True)

    async with tree_of(a=body) as tree:
        with tree.lease():
            await change(tree, "remove", "a")
            await anyio.sleep(0.15)
    assert runs == [1] and "starts again" not in faults(tree)[0]


async def test_the_logger_is_a_standard_one_named_for_the_row(caplog):
    caplog.set_level(logging.INFO, "dsh")
    async with tree_of(billing=plugin(lambda ctx: ctx.logger.info("ready"))):
        assert caplog.record_tuples == [("dsh.billing", logging.INFO, "ready")]
