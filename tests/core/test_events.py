"""The five event modes, their order and their filters."""

import anyio
import pytest

from dsh_core import Event, plugin
from tests.support.kernel import Value, capture, change, tree_of

PING = Event[int]("ping")


@pytest.fixture
async def ctx():
    contexts = []
    async with tree_of(a=capture(contexts)):
        yield contexts[0]


async def send(sender, mode, *args):
    if mode == "waterfall":
        return sender.waterfall(PING, *args, inner=lambda *_: None)
    result = getattr(sender, mode)(PING, *args)
    return await result if mode in ("serial", "parallel") else result


async def test_order_is_by_row_then_registration_with_the_last_prepended_first():
    log = []

    @plugin(config=Value)
    def listener(ctx, config):
        for name, prepend in (("1", False), ("2", False), ("^", True)):
            ctx.on(PING, lambda name=name: log.append(ctx.id + name), prepend=prepend)

    async with tree_of(a=listener, b=listener) as tree:
        await change(tree, "update", "a", config={"value": 1})
        with tree.lease() as gen:
            gen.emit(PING)
    assert log == ["b^", "a^", "a1", "a2", "b1", "b2"]


async def test_a_dispatch_works_on_the_listeners_it_began_with(ctx):
    log = []

    def first(n):
        remove()
        remove()
        ctx.on(PING, lambda n: log.append(f"added {n}"))

    stop = ctx.on(PING, first)
    remove = ctx.on(PING, lambda n: log.append(f"removed {n}"))
    ctx.emit(PING, 1)
    stop()
    ctx.emit(PING, 2)
    assert log == ["removed 1", "added 2"]


async def test_once_holds_inside_itself_and_across_generations(ctx):
    log = []
    ctx.on(PING, lambda n: (log.append(n), ctx.emit(PING, n + 1)), once=True)
    ctx.on("wrap", lambda next: next() + "!", once=True)
    with ctx.lease() as old:
        ctx.emit(PING, 1)
        old.emit(PING, 9)
        assert [old.waterfall("wrap", inner=lambda: "x") for _ in range(2)] == ["x!", "x"]
    assert log == [1]


@pytest.mark.parametrize("mode", ["emit", "parallel", "serial", "bail", "waterfall"])
async def test_every_mode_works_with_no_listeners(ctx, mode):
    with ctx.lease() as gen:
        assert await send(gen, mode, 1) is None


@pytest.mark.parametrize("mode", ["emit", "serial", "bail", "waterfall"])
async def test_the_first_error_reaches_the_sender_and_skips_the_rest(ctx, mode):
    log = []
    ctx.on(PING, lambda *_: 1 / 0)
    ctx.on(PING, lambda *_: log.append("later"))
    with ctx.lease() as gen, pytest.raises(ZeroDivisionError):
        await send(gen, mode, 1)
    assert log == []


@pytest.mark.parametrize("mode", ["emit", "bail"])
async def test_an_async_listener_under_a_sync_mode_is_an_error(ctx, mode):
    async def listener(n):
        pass

    ctx.on(PING, listener)
    with ctx.lease() as gen, pytest.raises(TypeError, match="listener is async"):
        await send(gen, mode, 1)


async def test_parallel_runs_all_at_once_and_raises_all_errors_at_the_end(ctx):
    log = []
    second_began = anyio.Event()

    async def first(n):
        await second_began.wait()
        await anyio.sleep(0.01)
        log.append("finished")
        raise KeyError

    async def second(n):
        second_began.set()
        raise ValueError

    ctx.on(PING, first)
    ctx.on(PING, second)
    with ctx.lease() as gen, pytest.raises(ExceptionGroup) as caught:
        await gen.parallel(PING, 1)
    assert (log, [type(e) for e in caught.value.exceptions]) == (["finished"], [ValueError, KeyError])


@pytest.mark.parametrize("mode", ["serial", "bail"])
@pytest.mark.parametrize("answer", [0, "", []])
async def test_only_none_and_false_are_no_answer(ctx, mode, answer):
    for result in (None, False, answer, "too late"):
        ctx.on(PING, lambda n, result=result: result)
    with ctx.lease() as gen:
        assert await send(gen, mode, 1) is answer


async def test_a_waterfall_wraps_rewrites_retries_and_cuts_short(ctx):
    calls = []

    async def outer(n, next):
        return [await next(), await next(n + 1)]

    async def middle(n, next):
        return "cached" if n == 3 else f"<{await next()}>"

    async def inner(n):
        calls.append(n)
        return n

    ctx.on("call", outer)
    ctx.on("call", middle)
    with ctx.lease() as gen:
        assert await gen.waterfall("call", 1, inner=inner) == ["<1>", "<2>"]
        assert await gen.waterfall("call", 3, inner=inner) == ["cached", "<4>"]
    assert calls == [1, 2, 4]


@pytest.mark.parametrize("mode", ["emit", "parallel", "serial", "bail", "waterfall"])
async def test_events_are_tree_wide_unless_filtered(mode):
    heard, contexts = set(), []

    @plugin
    def listener(ctx):
        contexts.append(ctx)
        ctx.on(PING, lambda *next: heard.add(ctx.id) or (next[0]() if next else None), everywhere=ctx.id == "all")

    async def audience(sender):
        heard.clear()
        await send(sender, mode)
        return heard

    async with tree_of(outer=listener, all=listener) as tree:
        await change(tree, "add", "inner", listener, isolate={"db": True})
        with tree.lease() as gen, contexts[2].lease() as inside:
            assert await audience(gen) == {"outer", "all", "inner"}
            assert await audience(gen.to(lambda ctx: ctx.id == "inner")) == {"all", "inner"}
            assert await audience(gen.to("db")) == {"outer", "all"}
            assert await audience(inside.to("db")) == {"all", "inner"}
