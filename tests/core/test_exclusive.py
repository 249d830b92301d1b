"""State outside the tree, which an instance and its successor cannot both have."""

from contextlib import asynccontextmanager, contextmanager

import anyio
import pytest

from dsh_core import ContextError, plugin
from tests.support.kernel import Value, add, capture, change, faults, refused, states, tree_of


@pytest.fixture(params=["sync", "async"])
def section(request):
    """Makes context managers that log, and fail where their name says so."""

    @contextmanager
    def plain(log, name):
        if name == "bad entry" or (name == "once only" and f"enter {name}" in log):
            raise OSError(name)
        log.append(f"enter {name}")
        yield
        log.append(f"leave {name}")
        if name == "bad exit":
            raise OSError(name)

    @asynccontextmanager
    async def waiting(log, name):
        async with anyio.create_task_group():  # which only the task that entered it can leave
            await anyio.sleep(0)
            with plain(log, name):
                yield

    return plain if request.param == "sync" else waiting


def job(section, log, key=lambda value: "nightly"):
    @plugin(config=Value)
    def body(ctx, config):
        ctx.exclusive(key(config.value), lambda: section(log, config.value or "first"))

    return body


async def test_the_old_is_left_before_the_new_is_entered_even_while_a_call_holds_it(section):
    log = []
    async with tree_of(a=job(section, log)) as tree:
        assert tree.rows()[0].effects == ("exclusive('nightly')",)
        with tree.lease():
            await change(tree, "update", "a", config={"value": "second"})
            assert log == ["enter first", "leave first", "enter second"]
        await tree.drained()
        assert len(log) == 3
    assert log[3:] == ["leave second"]


async def test_the_old_is_left_first_under_another_key_too(section):
    log = []
    async with tree_of(a=job(section, log, key=str)) as tree:
        await change(tree, "update", "a", config={"value": "second"})
        await change(tree, "remove", "a")
        assert log == ["enter first", "leave first", "enter second", "leave second"]


async def test_a_failed_entry_puts_every_predecessor_back(section):
    log = []
    async with tree_of(a=job(section, log), b=job(section, log, key=lambda value: "other")) as tree:
        log.clear()

        async def both():
            async with tree.edit() as edit:
                edit.update("a", config={"value": "second"})
                edit.update("b", config={"value": "bad entry"})

        assert "'b' failed to enter exclusive('other'): OSError: bad entry" in str(await refused(both()))
        assert log == ["leave first"] * 2 + ["enter second", "leave second"] + ["enter first"] * 2
        assert (states(tree), faults(tree)) == ({"a": "active", "b": "active"}, [])


async def test_a_change_that_is_refused_for_another_reason_leaves_nothing(section):
    log = []
    clash = plugin(lambda ctx: ctx.contribute("point", "key", 1))
    async with tree_of(a=job(section, log), b=clash) as tree:

        async def both():
            async with tree.edit() as edit:
                edit.update("a", config={"value": "second"})
                edit.add("c", clash)

        await refused(both())
        assert log == ["enter first"]


async def test_a_predecessor_that_cannot_go_back_in_is_failed_and_a_bad_exit_is_only_reported(section):
    log = []
    async with tree_of(a=job(section, log)) as tree:
        await change(tree, "update", "a", config={"value": "bad exit"})
        await change(tree, "update", "a", config={"value": "once only"})
        assert "failed to leave exclusive('nightly')" in faults(tree)[0]
        await refused(change(tree, "update", "a", config={"value": "bad entry"}))
        assert states(tree) == {"a": "failed"} and "again" in faults(tree)[1]


async def test_two_rows_cannot_share_a_key_but_one_can_pass_it_to_another(section):
    log = []
    async with tree_of(a=job(section, log)) as tree:
        assert "'b' asks for exclusive('nightly'), and so does 'a'" in str(
            await refused(add(tree, b=job(section, log)))
        )
        async with tree.edit() as edit:
            edit.remove("a")
            edit.add("b", job(section, log), config={"value": "second"})
        assert log == ["enter first", "leave first", "enter second"]


@pytest.mark.parametrize("cut_off_by", ["its limit", "the caller"])
async def test_an_entry_that_hangs_is_given_up_and_the_predecessor_goes_back_in(section, cut_off_by):
    log = []

    @asynccontextmanager
    async def hangs():
        if cut_off_by == "the caller":
            caller.cancel()
        await anyio.sleep_forever()
        yield

    async with tree_of({"start_timeout": 0.3}, a=job(section, log)) as tree:
        with anyio.CancelScope() as caller:
            error = await refused(change(tree, "update", "a", plugin(lambda ctx: ctx.exclusive("nightly", hangs))))
            assert "took over 0.3 s" in str(error)
        assert log == ["enter first", "leave first", "enter first"]


async def test_misuse_says_what_to_write(section):
    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        with pytest.raises(ContextError, match="only during set-up"):
            contexts[0].exclusive("k", lambda: section([], "late"))
        made = plugin(lambda ctx: ctx.exclusive("k", section([], "made")))
        assert "ctx.exclusive(key, lambda: ...)" in str(await refused(add(tree, b=made)))
        assert "@contextmanager" in str(await refused(add(tree, b=plugin(lambda ctx: ctx.exclusive("k", dict)))))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_schedulers_job_survives_a_change_of_its_config(anyio_backend):
    from apscheduler.schedulers.background import BackgroundScheduler

    scheduler = BackgroundScheduler(timezone="UTC")
    scheduler.start(paused=True)

    @contextmanager
    def scheduled(hours):
        scheduler.add_job(print, "interval", hours=hours, id="nightly", replace_existing=True)
        yield
        scheduler.remove_job("nightly")

    @plugin(config=Value)
    def nightly(ctx, config):
        ctx.exclusive("nightly", lambda: scheduled(config.value or 24))

    async with tree_of(a=nightly) as tree:
        await change(tree, "update", "a", config={"value": 12})
        await tree.drained()
        assert [job.trigger.interval.seconds for job in scheduler.get_jobs()] == [12 * 3600]
    assert scheduler.get_jobs() == []
    scheduler.shutdown()
