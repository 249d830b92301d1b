"""Plugin forms, config and states."""

import time

import anyio
import pytest
from pydantic import BaseModel, ConfigDict, field_validator

from dsh_core import STATE, ContextError, Tree, plugin
from tests.support.kernel import add, capture, change, faults, look, recorder, refused, states, tree_of


class Retry(BaseModel):
    attempts: int = 3


class Config(BaseModel):
    greeting: str = "hello"
    retry: Retry = Retry()


@plugin(provides=["config"], config=Config)
def configured(ctx, config):
    ctx.provide("config", config)


async def test_sync_and_async_bodies_run_once_each():
    log = []

    @plugin
    async def later(ctx):
        await anyio.sleep(0)
        log.append(ctx.id)

    async with tree_of(a=plugin(lambda ctx: log.append(ctx.id)), b=later):
        assert log == ["a", "b"]


async def test_what_is_no_plugin_is_refused_at_once():
    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        with pytest.raises(TypeError, match=r"got the function '<lambda>'.*@plugin"):
            await add(tree, b=lambda ctx: None)
        with pytest.raises(TypeError, match="got a int"):
            contexts[0].plugin(7)
        assert [(row.id, row.effects) for row in tree.rows()] == [("a", ())]


def test_a_body_that_yields_and_a_config_that_is_no_model_are_refused_at_once():
    def plain(ctx):
        yield

    async def later(ctx):
        yield

    for body in (plain, later):
        with pytest.raises(TypeError, match="cannot yield"):
            plugin(body)
    with pytest.raises(TypeError, match="BaseModel"):
        plugin(config=dict)


async def test_a_validator_that_crashes_refuses_the_change_with_its_own_frames():
    class Faulty(BaseModel):
        size: int

        @field_validator("size")
        @classmethod
        def check(cls, size):
            return 1 / size

    async with tree_of() as tree:
        error = await refused(change(tree, "add", "a", plugin(config=Faulty)(print), config={"size": 0}))
    assert (error.problems[0].stage, str(error).count("  File ")) == ("config", 1)
    assert "'a' failed to check its config: ZeroDivisionError" in str(error)


async def test_each_error_of_a_failed_task_group_is_shown():
    def body(ctx):
        raise ExceptionGroup("tasks", [KeyError("first"), ExceptionGroup("inner", [OSError("second")])])

    async with tree_of() as tree:
        assert str(await refused(add(tree, a=plugin(body)))).endswith("KeyError: 'first'\nOSError: second")


def test_a_bare_name_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match="list of names"):
        plugin(inject="clock")


async def test_one_plugin_mounted_twice_has_two_configs_and_two_lives():
    log = []

    @plugin(config=Config)
    def greet(ctx, config):
        ctx.effect(lambda: log.append(config.greeting))

    async with tree_of(a=greet) as tree:
        await change(tree, "add", "b", greet, config={"greeting": "salut"})
        await change(tree, "remove", "b")
        assert log == ["salut"]
    assert log == ["salut", "hello"]


async def test_names_come_from_the_declaration_then_the_function_then_the_owner():
    @plugin
    def parent(ctx):
        ctx.plugin(plugin(lambda ctx: None))
        ctx.plugin(plugin(name="declared")(lambda ctx: None))

    async with tree_of(a=parent) as tree:
        assert [row.name for row in tree.rows()] == ["parent", "parent", "declared"]


async def test_the_body_gets_validated_config_with_defaults():
    async with tree_of() as tree:
        await change(tree, "add", "a", configured, config={"retry": {"attempts": "5"}})
        assert look(tree, "config") == Config(greeting="hello", retry=Retry(attempts=5))


async def test_every_config_problem_is_listed_and_the_old_instance_stays():
    async with tree_of(a=configured) as tree:
        before = look(tree, "config")
        bad = {"greeting": 1.10, "retry": {"attemps": 1, "attempts": "s3cret"}}
        error = await refused(change(tree, "update", "a", config=bad))
        assert look(tree, "config") is before
    assert {(p.row, p.stage) for p in error.problems} == {("a", "config")}
    assert len(error.problems) == 3
    assert "config.greeting: Input should be a valid string. Put the value in quotes." in str(error)
    assert "config.retry.attemps: unknown key. Did you mean 'attempts'?" in str(error)
    assert "s3cret" not in str(error)
    assert error.__cause__ is None and error.__context__ is None


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("attemps", "Did you mean 'attempts'?"),
        ("greeting", "It belongs elsewhere in this config: move it, or remove it."),
        ("greting", "Remove it."),
    ],
)
async def test_only_a_key_that_fits_in_its_place_is_suggested(key, advice):
    class Routed(Config):
        routes: dict[str, list[Retry] | None] = {}

    async with tree_of() as tree:
        routed = plugin(config=Routed)(lambda ctx, config: None)
        error = await refused(change(tree, "add", "a", routed, config={"routes": {"r": [{key: 1}]}}))
    assert f"config.routes.r.0.{key}: unknown key. {advice}" in str(error)


async def test_a_model_that_allows_extras_gets_them():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")

    seen = []
    async with tree_of() as tree:
        await change(tree, "add", "a", plugin(config=Open)(lambda ctx, c: seen.append(c.x)), config={"x": 1})
    assert seen == [1]


async def test_no_body_runs_while_any_config_is_bad():
    log = []
    async with tree_of() as tree:

        async def both():
            async with tree.edit() as edit:
                edit.add("good", recorder(log, "good", provides=["x"]))
                edit.add("bad", recorder(log, "bad", inject=["x"]), config={"valeu": 1})
                edit.add("bare", plugin(lambda ctx: None), config={"x": 1})

        error = await refused(both())
    assert [problem.row for problem in error.problems] == ["bad", "bare"]
    assert log == []


@pytest.mark.parametrize(("old", "new", "restarts"), [(1, True, True), (1, 1.0, True), ([{"a": 1}], [{"a": 1}], False)])
async def test_config_is_compared_deeply_and_by_type(old, new, restarts):
    log = []
    async with tree_of() as tree:
        await change(tree, "add", "a", recorder(log, "a"), config={"value": old})
        await change(tree, "update", "a", config={"value": new})
        assert log == (["+a", "+a", "-a"] if restarts else ["+a"])


async def test_states_can_be_observed():
    seen = []
    watcher = plugin(lambda ctx: ctx.on(STATE, lambda id, state: id != "watcher" and seen.append(state)))
    async with tree_of(watcher=watcher) as tree:
        await add(tree, a=recorder([], "a"))
        await change(tree, "remove", "a")
        assert seen == ["loading", "active", "draining", "unloading", "disposed"]
        seen.clear()
        await refused(add(tree, b=plugin(lambda ctx: 1 / 0)))
        assert seen == ["loading", "failed", "unloading", "disposed"]


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(3)])
async def test_one_failing_body_undoes_the_whole_change_in_reverse(error):
    log = []

    @plugin(inject=["x"])
    def broken(ctx):
        ctx.on("ping", lambda: log.append("heard"))
        ctx.effect(lambda: log.append("first"))
        ctx.effect(lambda: log.append("second"))
        ctx.spawn(log.append, "task")
        raise error

    async with tree_of() as tree:
        number = tree.lease().number
        failure = await refused(add(tree, good=recorder(log, "good", provides=["x"]), broken=broken))
        with tree.lease() as gen:
            gen.emit("ping")
            assert gen.number == number
        assert tree.rows() == []
        assert tree.history[-1].kind == "refused"
    assert log == ["+good", "second", "first", "-good"]
    assert failure.__cause__ is error
    assert (failure.problems[0].row, failure.problems[0].stage) == ("broken", "start")
    assert "in broken" in str(failure)
    assert "_transaction.py" not in str(failure)


async def test_a_change_that_arrives_during_loading_waits_its_turn():
    log = []
    entered, go = anyio.Event(), anyio.Event()

    @plugin
    async def slow(ctx):
        entered.set()
        await go.wait()
        log.append("slow")

    async with tree_of() as tree, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: add(tree, slow=slow))
        await entered.wait()
        tasks.start_soon(lambda: add(tree, b=recorder(log, "b")))
        await anyio.wait_all_tasks_blocked()
        assert log == [] and tree.rows() == []
        go.set()
        await anyio.wait_all_tasks_blocked()
        assert log == ["slow", "+b"]


async def hangs(ctx):
    await anyio.sleep_forever()


@pytest.mark.parametrize("body", [hangs, lambda ctx: time.sleep(0.03)])
async def test_a_body_past_its_limit_fails_the_change(body):
    async with tree_of({"start_timeout": 0.02}) as tree:
        assert "did not start within 0.02 s" in str(await refused(add(tree, a=plugin(body))))


async def test_a_cancelled_change_is_rolled_back():
    log = []
    async with tree_of() as tree:
        with anyio.move_on_after(0.02):
            await add(tree, a=recorder(log, "a"), b=plugin(hangs))
        assert (log, tree.rows()) == (["+a", "-a"], [])


async def test_a_context_takes_nothing_more_once_it_is_unloading():
    errors = []

    @plugin(provides=["x"])
    def late(ctx):
        def attempt():
            for register in (
                lambda: ctx.effect(print),
                lambda: ctx.on("e", print),
                lambda: ctx.contribute("p", "k", 1),
                lambda: ctx.provide("x", 2),
                lambda: ctx.plugin(late),
                lambda: ctx.spawn(anyio.sleep_forever),
            ):
                with pytest.raises(ContextError) as caught:
                    register()
                errors.append(caught.value)

        ctx.provide("x", 1)
        ctx.effect(attempt)

    async with tree_of(a=late) as tree:
        await change(tree, "remove", "a")
        assert (len(errors), faults(tree)) == (6, [])


async def test_the_hosts_own_error_comes_out_as_itself_after_clean_up():
    log = []
    with pytest.raises(KeyError):
        async with tree_of(a=recorder(log, "a")):
            raise KeyError
    assert log == ["+a", "-a"]


async def test_a_closed_tree_refuses_leases_and_changes():
    async with Tree.open() as tree:
        assert (tree.lease().number, states(tree)) == (1, {})
    with pytest.raises(ContextError):
        tree.lease()
    with pytest.raises(ContextError):
        await tree.reload()


async def test_a_failed_start_shows_its_causes_each_once():
    def body(ctx):
        outer, inner = RuntimeError("no database"), OSError("no route")
        inner.__cause__ = outer
        raise outer from inner

    async with tree_of() as tree:
        text = str(await refused(add(tree, a=plugin(body))))
    assert text.count("RuntimeError: no database") == 1 and text.endswith("\ncaused by OSError: no route")
