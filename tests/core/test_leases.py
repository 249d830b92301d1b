"""Leases, holds, draining, contributions and shutdown."""

import gc
import weakref

import anyio
import pytest

from dsh_core import BEFORE_RELOAD, REPORT, CompositionError, ContextError, Point, plugin
from tests.support.kernel import Value, add, capture, change, faults, recorder, refused, tree_of

TOOLS = Point[object]("tools")


@plugin(config=Value)
def tool(ctx, config):
    ctx.contribute(TOOLS, ctx.id, config.value)


def tools(tree):
    with tree.lease() as gen:
        return dict(gen.contributions(TOOLS))


async def test_a_lease_keeps_its_generation_and_only_the_instances_in_it():
    log = []
    async with tree_of(a=recorder(log, "1", provides=["a"]), tool=tool) as tree:
        with tree.lease() as old:
            await change(tree, "update", "a", recorder(log, "2", provides=["a"]))
            await change(tree, "update", "a", recorder(log, "3", provides=["a"]))
            await change(tree, "remove", "tool")
            assert (old["a"], list(old.contributions(TOOLS)), tools(tree)) == ("1", ["tool"], {})
            assert log == ["+1", "+2", "+3", "-2"]
            assert tree.draining()[0].holders == ("the host program (a lease on generation 2)",)
        await tree.drained()
        assert log[4:] == ["-1"]


async def test_an_instance_waits_for_every_generation_that_holds_it():
    log = []
    async with tree_of(a=recorder(log, "a")) as tree:
        with tree.lease():
            await add(tree, tool=tool)
            with tree.lease():
                await change(tree, "remove", "a")
            await anyio.wait_all_tasks_blocked()
            assert log == ["+a"]
        await tree.drained()
        assert log == ["+a", "-a"]


async def test_an_ended_lease_cannot_be_used():
    async with tree_of(a=recorder([], "a", provides=["a"])) as tree:
        with tree.lease() as gen:
            await change(tree, "remove", "a")
        for use in (lambda: gen["a"], lambda: gen.emit("e"), gen.__enter__):
            with pytest.raises(ContextError, match="has ended"):
                use()


async def test_a_hold_pins_its_instance_and_its_injects_and_nothing_else():
    log = []
    async with tree_of(
        a=recorder(log, "a", provides=["a"]),
        b=recorder(log, "b", provides=["b"], inject=["a"]),
        c=recorder(log, "c"),
    ) as tree:
        log.clear()
        with tree.hold("b") as service:
            async with tree.edit() as edit:
                for id in "abc":
                    edit.remove(id)
            await anyio.wait_all_tasks_blocked()
            assert (service, log) == ("b", ["-c"])
        await tree.drained()
        assert log == ["-c", "-b", "-a"]


async def test_a_long_hold_is_reported_once_with_its_holder():
    contexts = []
    async with tree_of({"patience": 0.01}, a=capture(contexts)) as tree:
        with contexts[0].hold("turn 7"):
            await change(tree, "remove", "a")
            while tree.history[-1].kind != "warning":
                await anyio.sleep(0.01)
            await anyio.sleep(0.05)
        [warning] = [report for report in tree.history if report.kind == "warning"]
        assert "the old 'a'" in warning.message and "turn 7" in warning.message
        with pytest.raises(ContextError), contexts[0].hold():
            pass


async def test_contributions_keep_row_order_through_restarts_and_moves():
    async with tree_of(a=tool, b=tool, c=tool) as tree:
        await change(tree, "update", "a", config={"value": 1})
        assert list(tools(tree)) == ["a", "b", "c"]
        await change(tree, "move", "c", index=1)
        assert list(tools(tree)) == ["a", "c", "b"]
        assert tree.history[-1].started == ()


async def test_two_rows_cannot_contribute_one_key():
    async with tree_of(a=tool) as tree:
        error = await refused(add(tree, b=plugin(lambda ctx: ctx.contribute(TOOLS, "a", 2))))
        assert "'b' contributes 'a' to 'tools', and so does 'a'" in str(error)
        assert tools(tree) == {"a": None}


async def test_an_amendment_is_one_generation_or_none():
    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        [ctx] = contexts
        remove = ctx.contribute(TOOLS, "x", 1)
        with tree.lease() as before:
            with ctx.amend():
                remove()
                ctx.contribute(TOOLS, "x", 2)
                ctx.contribute(TOOLS, "y", 3)
            assert (tree.lease().number, before.contributions(TOOLS)) == (before.number + 1, {"x": 1})
        with pytest.raises(CompositionError), ctx.amend():
            ctx.contribute(TOOLS, "z", 4)
            ctx.contribute(TOOLS, "y", 5)
        assert tools(tree) == {"x": 2, "y": 3}
        await change(tree, "remove", "a")
        with ctx.amend():
            ctx.contribute(TOOLS, "late", 6)
        assert tools(tree) == {}


async def test_a_commit_keeps_an_amendment_made_while_it_was_building():
    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        await add(tree, b=plugin(lambda ctx: contexts[0].contribute(TOOLS, "meanwhile", 1)), c=tool)
        assert list(tools(tree)) == ["meanwhile", "c"]


async def test_a_change_that_changes_nothing_makes_no_generation():
    async with tree_of(a=tool) as tree:
        await tree.reload()
        await change(tree, "update", "a", disabled=False)
        assert tree.lease().number == 2


async def test_a_replaced_service_is_collected():
    class Thing:
        pass

    made = []

    @plugin(provides=["thing"], config=Value)
    def body(ctx, config):
        made.append(weakref.ref(thing := Thing()))
        ctx.provide("thing", thing)
        ctx.on("e", lambda: thing)

    async with tree_of(a=body) as tree:
        with tree.lease() as gen:
            await change(tree, "update", "a", config={"value": 1})
        await tree.drained()
        gc.collect()
        assert [ref() is None for ref in made] == [True, False]
        assert gen.number == 2


async def test_shutdown_lets_a_call_finish_then_cancels_every_task_before_any_disposer():
    log = []

    def worker(name, busy):
        @plugin
        def body(ctx):
            async def work():
                try:
                    if busy:
                        with ctx.lease():
                            await ctx.retired.wait()
                            await anyio.sleep(0.02)
                            log.append("finished")
                    await anyio.sleep_forever()
                finally:
                    log.append("cancelled")

            ctx.spawn(work)
            ctx.effect(lambda: log.append("disposed"))

        return body

    async with tree_of(a=worker("a", False), b=worker("b", True)):
        await anyio.wait_all_tasks_blocked()
    assert log == ["finished", "cancelled", "cancelled", "disposed", "disposed"]


async def test_shutdown_outlasts_neither_its_grace_nor_a_cancelled_host():
    log, contexts = [], []
    with anyio.CancelScope() as scope:
        async with tree_of({"grace": 0.02}, a=recorder(log, "a"), b=capture(contexts)) as tree:
            lease, hold = tree.lease().__enter__(), contexts[0].hold()
            hold.__enter__()
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught and log == ["+a", "-a"]
    lease.__exit__(None, None, None)
    hold.__exit__(None, None, None)
    assert log == ["+a", "-a"]


async def test_shutdown_cancels_a_change_under_way():
    log = []

    @plugin
    async def hangs(ctx):
        await anyio.sleep_forever()

    async def attempt(tree):
        with pytest.raises(ContextError, match="closing"):
            await add(tree, a=recorder(log, "a"), b=hangs)
        log.append("refused")

    async with anyio.create_task_group() as tasks, tree_of() as tree:
        tasks.start_soon(attempt, tree)
        await anyio.wait_all_tasks_blocked()
    assert log == ["+a", "-a", "refused"]


async def test_a_reload_can_be_vetoed_and_a_broken_observer_stops_nothing():
    kinds = []

    @plugin
    def body(ctx):
        ctx.on(REPORT, lambda report: 1 / 0)
        ctx.on(REPORT, lambda report: kinds.append(report.kind))
        ctx.on(BEFORE_RELOAD, lambda: "not now", once=True)

    async with tree_of(a=body) as tree:
        assert str(await refused(tree.reload())) == "not now"
        await tree.reload()
    assert kinds == ["change", "refused", "reload"]
    assert len(faults(tree)) == 3 and "'tree/report' failed: ZeroDivisionError" in faults(tree)[0]


async def test_an_async_observer_is_reported_and_not_just_left_unrun():
    async def observer(report): ...

    reports = []
    async with tree_of({"report": reports.append}, a=plugin(lambda ctx: ctx.on(REPORT, observer))):
        assert "observer is async" in reports[-1].message
