"""Leases, holds and contributions from threads other than the loop's."""

import sys
import threading
from contextlib import ExitStack
from functools import partial

import anyio
import pytest
from anyio.to_thread import run_sync

from dsh_core import ContextError, plugin
from tests.support.kernel import Value, capture, change, recorder, tree_of
from tests.support.waiting import until


@pytest.mark.parametrize("pin", ["lease", "hold", "shared lease"])
async def test_a_thread_keeps_the_old_instance_until_it_lets_go(pin):
    log = []
    async with tree_of(a=recorder(log, "1", provides=["a"])) as tree:
        stack = ExitStack()
        with tree.lease() as gen:
            take = {"lease": tree.lease, "hold": partial(tree.hold, "a"), "shared lease": lambda: gen}[pin]
            await run_sync(lambda: stack.enter_context(take()))
        await change(tree, "update", "a", recorder(log, "2", provides=["a"]))
        assert log == ["+1", "+2"] and "the host program" in tree.draining()[0].holders[0]
        await run_sync(stack.close)
        await tree.drained()
        assert log == ["+1", "+2", "-1"]


async def test_a_commit_between_asking_and_entering_gives_the_new_generation():
    async with tree_of(a=recorder([], "1", provides=["a"])) as tree:
        asked = await run_sync(tree.lease)
        await change(tree, "update", "a", recorder([], "2", provides=["a"]))
        with asked as gen:
            assert gen["a"] == "2"
        with pytest.raises(ContextError, match="has ended"):
            gen["a"]


async def test_shutdown_gives_a_thread_its_grace_and_no_more():
    log, stack = [], ExitStack()
    async with tree_of({"grace": 0.05}, a=recorder(log, "a", provides=["a"])) as tree:
        await run_sync(lambda: (stack.enter_context(tree.lease()), stack.enter_context(tree.hold("a"))))
    await run_sync(stack.close)
    assert log == ["+a", "-a"]
    with pytest.raises(ContextError, match="closed"):
        await run_sync(tree.lease)


async def test_a_thread_can_contribute_spawn_and_emit():
    contexts, heard = [], []

    async def note():
        heard.append("task")

    def work(ctx):
        ctx.on("event", heard.append)
        ctx.contribute("point", "key", 1)
        ctx.emit("event", "emitted")
        ctx.spawn(note)

    async with tree_of(a=capture(contexts)) as tree:
        await run_sync(work, contexts[0])
        await until(lambda: heard == ["emitted", "task"])
        assert tree.lease().contributions("point") == {"key": 1}


async def test_threads_that_race_with_commits_never_see_a_disposed_service():
    @plugin(provides=["state"], config=Value)
    def body(ctx, config):
        ctx.provide("state", state := {"open": True})
        ctx.effect(state.clear)

    stop, seen = threading.Event(), set()

    def hammer():
        while not stop.is_set():
            with tree.lease() as gen:
                seen.add(gen.number)
                assert all(gen["state"] for _ in range(20))

    interval = sys.getswitchinterval()
    async with tree_of(a=body) as tree:
        async with anyio.create_task_group() as tasks:
            sys.setswitchinterval(1e-5)
            try:
                for _ in range(3):
                    tasks.start_soon(run_sync, hammer)
                for round in range(60):
                    async with tree.edit() as edit:
                        edit.update("a", config={"value": round})
                    await until(lambda: tree.lease().number in seen)
            finally:
                stop.set()
                sys.setswitchinterval(interval)
        await tree.drained()
