"""Plugins mounted by other plugins."""

import anyio
import pytest

from dsh_core import CompositionError, ServiceError, plugin
from tests.support.kernel import add, capture, change, look, recorder, refused, states, tree_of


def owner(*children, **declared):
    @plugin(name="owner", **declared)
    def body(ctx):
        for key in declared.get("provides", ()):
            ctx.provide(key, "owner")
        for child in children:
            ctx.plugin(child)

    return body


async def test_children_go_with_their_owner_as_a_block_at_their_position():
    log = []

    @plugin
    def middle(ctx):
        ctx.effect(lambda: log.append("middle"))
        ctx.plugin(recorder(log, "leaf"))

    @plugin
    async def top(ctx):
        ctx.effect(lambda: log.append("before"))
        await ctx.plugin(middle)
        ctx.effect(lambda: log.append("after"))

    async with tree_of(top=top) as tree:
        await change(tree, "remove", "top")
        assert (log, tree.rows(), tree.draining()) == (["+leaf", "after", "-leaf", "middle", "before"], [], [])


async def test_a_child_waits_for_its_need_and_follows_it_while_its_owner_stays():
    log = []
    async with tree_of(a=owner(recorder(log, "child", inject=["db"]))) as tree:
        assert states(tree) == {"a": "active", "a/child#1": "pending"}
        await add(tree, db=recorder(log, "db", provides=["db"]))
        await change(tree, "update", "db", config={"value": 2})
        assert tree.history[-1].started == ("db", "a/child#1")
        await change(tree, "remove", "db")
        assert states(tree) == {"a": "active", "a/child#1": "pending"}
    assert log == ["+db", "+child", "+db", "+child", "-child", "-db", "-child", "-db"]


async def test_a_child_that_uses_a_service_waits_for_it_but_is_not_rebuilt():
    log = []
    async with tree_of(a=owner(recorder(log, "child", uses=["db"]))) as tree:
        await add(tree, db=recorder([], "db", provides=["db"]))
        await change(tree, "update", "db", config={"value": 2})
        assert log == ["+child"]
        await change(tree, "remove", "db")
        assert log == ["+child", "-child"]


async def test_children_feed_each_other_and_can_inject_their_owner():
    log = []
    second = recorder(log, "second", inject=["first"])
    first = recorder(log, "first", provides=["first"], inject=["own"])
    async with tree_of(a=owner(second, first, provides=["own"])) as tree:
        assert (log, look(tree, "first")) == (["+first", "+second"], "first")
        failure = await refused(add(tree, b=recorder([], "b", inject=["first"])))
        assert "needs the service 'first', and only the nested plugin 'a/first#2' provides it" in str(failure)
    assert log[2:] == ["-second", "-first"]


async def test_children_that_optionally_inject_each_other_are_a_cycle():
    a = recorder([], "a", provides=["a"], inject=["b?"])
    b = recorder([], "b", provides=["b"], inject=["a?"])
    async with tree_of() as tree:
        assert "cycle" in str(await refused(add(tree, top=owner(a, b))))


async def test_a_child_reads_what_its_owner_injects_unless_isolated_from_it():
    contexts = []

    @plugin(inject=["db"])
    def top(ctx):
        ctx.plugin(capture(contexts))
        ctx.plugin(capture(contexts), isolate={"db": True})

    async with tree_of(db=recorder([], "db", provides=["db"]), top=top):
        assert contexts[0]["db"] == "db"
        with pytest.raises(ServiceError):
            contexts[1]["db"]


async def test_a_failing_child_fails_the_change_that_started_it():
    async with tree_of(a=owner(plugin(inject=["db"])(lambda ctx: 1 / 0))) as tree:
        error = await refused(add(tree, db=recorder([], "db", provides=["db"])))
        assert error.problems[0].row == "a/#1"
        assert states(tree) == {"a": "active", "a/#1": "pending"}


async def test_a_later_mount_can_be_awaited_disposed_of_and_repeated():
    log, contexts = [], []

    @plugin
    def listener(ctx):
        async def close():
            await anyio.sleep(0.01)
            log.append("closed")

        ctx.on("ping", lambda: log.append("pong"))
        ctx.effect(close)

    async with tree_of(a=capture(contexts)) as tree:
        [ctx] = contexts
        before = tree.rows()
        for _ in range(2):
            child = await ctx.plugin(listener)
            assert child.state == "active"
            ctx.emit("ping")
            await child.dispose()
            await child.dispose()
            ctx.emit("ping")
            assert (log, child.state, tree.rows()) == (["pong", "closed"], "disposed", before)
            log.clear()

        assert (await ctx.plugin(recorder(log, "waits", inject=["absent"]))).state == "pending"
        broken = ctx.plugin(plugin(lambda ctx: 1 / 0))
        with pytest.raises(CompositionError, match="ZeroDivisionError"):
            await broken
        assert broken.state == "failed"


async def test_a_reload_leaves_later_mounts_alone():
    log, contexts = [], []
    async with tree_of(a=capture(contexts)) as tree:
        await contexts[0].plugin(recorder(log, "child"))
        await tree.reload()
        assert log == ["+child"]


async def test_a_child_of_a_retired_owner_never_starts():
    log, contexts = [], []
    async with tree_of(a=capture(contexts)) as tree:
        with contexts[0].hold():
            await change(tree, "remove", "a")
            await contexts[0].plugin(recorder(log, "child"))
        await tree.drained()
    assert log == []


async def test_a_child_can_be_held_while_it_waits_for_its_owner():
    log, contexts = [], []

    @plugin
    def top(ctx):
        contexts.append(ctx)
        ctx.effect(lambda: log.append("top"))
        ctx.plugin(capture(contexts))

    async with tree_of(a=top) as tree:
        outer, inner = contexts[0].hold(), contexts[1].hold()
        outer.__enter__()
        await change(tree, "remove", "a")
        with inner:
            outer.__exit__(None, None, None)
            await anyio.wait_all_tasks_blocked()
            assert log == []
        await tree.drained()
        assert log == ["top"]
