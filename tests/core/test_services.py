"""Providing and needing services."""

import anyio
import pytest

from dsh_core import ContextError, Service, ServiceError, optional, plugin
from tests.support.kernel import add, capture, change, look, recorder, refused, tree_of


async def test_providers_finish_starting_first_whatever_the_row_order():
    log = []

    @plugin(provides=["clock"])
    async def clock(ctx):
        ctx.provide("clock", 1)
        await anyio.sleep(0)
        log.append("clock ready")

    async with tree_of(user=recorder(log, "user", inject=["clock"]), clock=clock):
        assert log == ["clock ready", "+user"]


@pytest.mark.parametrize("need", ["inject", "uses"])
async def test_an_unmet_need_names_the_row_and_the_nearest_service(need):
    async with tree_of(clock=recorder([], "clock", provides=["clock"])) as tree:
        error = await refused(add(tree, user=recorder([], "user", **{need: ["clokc"]})))
    assert "'user' needs the service 'clokc'" in str(error)
    assert "Did you mean 'clock'?" in str(error)


async def test_a_cycle_names_its_rows_and_uses_breaks_it():
    a = recorder([], "a", provides=["a"], inject=["b"])
    async with tree_of() as tree:
        error = await refused(add(tree, a=a, b=recorder([], "b", provides=["b"], inject=["a"])))
        assert "'a' -> 'b' -> 'a'" in str(error)
        await add(tree, a=a, b=recorder([], "b", provides=["b"], uses=["a"]))


async def test_a_cycle_closed_by_a_later_change_is_refused():
    a = recorder([], "a", provides=["a"], inject=["b?"])
    async with tree_of(a=a) as tree:
        assert "cycle" in str(await refused(add(tree, b=recorder([], "b", provides=["b"], inject=["a"]))))


async def test_replacing_a_provider_restarts_its_injectors_alone_and_they_leave_first():
    log = []
    async with tree_of(
        a=recorder(log, "a", provides=["a"]),
        b=recorder(log, "b", provides=["b"], inject=["a"]),
        c=recorder(log, "c", inject=["b"]),
        user=recorder(log, "user", uses=["a"]),
        other=recorder(log, "other"),
    ) as tree:
        log.clear()
        await change(tree, "update", "a", config={"value": 2})
        assert log == ["+a", "+b", "+c", "-c", "-b", "-a"]
        assert str(tree.history[-1]).startswith("generation 3: restarted a, b, c (")


@pytest.mark.parametrize("need", ["inject", "uses"])
async def test_a_needed_provider_cannot_be_removed(need):
    async with tree_of(a=recorder([], "a", provides=["a"]), b=recorder([], "b", **{need: ["a"]})) as tree:
        await refused(change(tree, "remove", "a"))
        await refused(change(tree, "update", "a", disabled=True))
        assert look(tree, "a") == "a"


async def test_a_dependant_can_use_its_provider_while_cleaning_up():
    log = []

    @plugin(inject=["a"])
    def user(ctx):
        async def close():
            await anyio.sleep(0.01)
            log.append(f"used {ctx['a']}")

        ctx.effect(close)

    async with tree_of(a=recorder(log, "a", provides=["a"]), user=user):
        pass
    assert log == ["+a", "used a", "-a"]


async def test_a_context_reads_only_what_it_declared_and_only_while_it_lives():
    contexts = []

    @plugin(provides=["own"], inject=["a"])
    def user(ctx):
        ctx.provide("own", 1)
        contexts.append(ctx)

    async with tree_of(a=recorder([], "a", provides=["a", "b"]), user=user) as tree:
        [ctx] = contexts
        assert (ctx["a"], ctx["own"]) == ("a", 1)
        with pytest.raises(ServiceError, match="'user' did not inject 'b'"):
            ctx["b"]
        await change(tree, "remove", "user")
        with pytest.raises(ContextError):
            ctx["a"]


async def test_an_optional_inject_is_an_edge_in_both_directions():
    seen = []
    clock = Service[str]("clock")
    user = plugin(inject=[optional(clock)])(lambda ctx: seen.append(ctx.get(clock)))
    async with tree_of(user=user) as tree:
        await add(tree, clock=recorder([], "clock", provides=[clock]))
        await change(tree, "remove", "clock")
    assert seen == [None, "clock", None]


async def test_uses_sees_each_new_provider_and_a_typed_error_once_it_has_gone():
    contexts = []
    async with tree_of(a=recorder([], "a", provides=["a"]), user=capture(contexts, uses=["a"])) as tree:
        await change(tree, "update", "a", config={"value": "new"})
        [ctx] = contexts
        with ctx.lease() as gen:
            assert gen["a"] == "new"
        with ctx.hold():
            async with tree.edit() as edit:
                edit.remove("a")
                edit.remove("user")
            with ctx.lease() as gen, pytest.raises(ServiceError, match="no service 'a'"):
                gen["a"]


async def test_a_rows_own_inject_adds_to_the_plugins():
    contexts = []
    async with tree_of(a=recorder([], "a", provides=["a"]), user=capture(contexts)) as tree:
        await change(tree, "update", "user", inject=["a"])
        assert len(contexts) == 2 and contexts[1]["a"] == "a"


async def test_a_second_provider_is_refused_by_the_plan_with_both_named():
    log = []
    async with tree_of(first=recorder([], "first", provides=["x"])) as tree:
        error = await refused(add(tree, second=recorder(log, "second", provides=["x"])))
    assert "'second' provides 'x', and so does 'first'" in str(error)
    assert log == []


async def test_a_provider_can_be_swapped_for_another_row_in_one_change():
    log = []
    async with tree_of(old=recorder(log, "old", provides=["x"]), user=recorder(log, "user", inject=["x"])) as tree:
        async with tree.edit() as edit:
            edit.add("new", recorder(log, "new", provides=["x"]))
            edit.remove("old")
        await tree.drained()
        assert log[2:] == ["+new", "+user", "-user", "-old"]


@pytest.mark.parametrize(
    ("mounted", "words"),
    [
        (plugin(provides=["x"])(lambda ctx: None), "declares that it provides 'x'"),
        (plugin(lambda ctx: ctx.provide("x", 1)), "must list 'x'"),
        (plugin(provides=["x"])(lambda ctx: (ctx.provide("x", 1), ctx.provide("x", 2))), "only once"),
        (plugin(lambda ctx: ctx.lease()), "cannot take a lease during set-up"),
    ],
)
async def test_a_body_is_held_to_its_declaration(mounted, words):
    async with tree_of() as tree:
        assert words in str(await refused(add(tree, a=mounted)))


async def test_nobody_sees_a_service_before_the_commit():
    seen = []
    async with tree_of() as tree:
        peek = plugin(inject=["a"])(lambda ctx: seen.append(look(tree, "a")))
        await add(tree, a=recorder([], "a", provides=["a"]), peek=peek)
        assert (seen, look(tree, "a")) == ([None], "a")


async def test_a_chain_far_deeper_than_the_stack_starts_restarts_and_stops():
    log = []
    depth = 3000
    rows = {
        f"r{i}": recorder(log, str(i), provides=[f"s{i}"], inject=[f"s{i - 1}"] if i else [])
        for i in reversed(range(depth))
    }
    async with tree_of(**rows) as tree:
        log.clear()
        async with tree.edit() as edit:
            edit.update("r0", config={"value": 1})
        await tree.drained()
        assert log == [f"+{i}" for i in range(depth)] + [f"-{i}" for i in reversed(range(depth))]
