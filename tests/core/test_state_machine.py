"""Any history of edits, failures, leases, threads and cancellations keeps the kernel's promises.

`DSH_EXAMPLES=5000 pytest tests/core/test_state_machine.py --timeout 0` is the long form.
"""

import os
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from dsh_core import CompositionError, Tree, plugin
from tests.support.kernel import Value

EXAMPLES = int(os.environ.get("DSH_EXAMPLES", "100"))
NAMES = "xyz"
GROUPS = ("outer", "inner")

needs = st.lists(st.sampled_from(["x", "y", "z", "x?", "y?", "z?"]), max_size=2, unique_by=lambda need: need[0])
shapes = st.tuples(st.lists(st.sampled_from(NAMES), max_size=1), needs).map(
    lambda shape: (tuple(shape[0]), tuple(need for need in shape[1] if need[0] not in shape[0]))
)
threads = st.sampled_from(["the loop", "another thread"])
ids = st.sampled_from("abcde")
parents = st.sampled_from([None, None, *GROUPS])
moods = st.sampled_from(["plain"] * 6 + ["slow", "bad disposer", "raises", "hangs", "cannot enter"])
steps = st.one_of(
    st.tuples(st.just("put"), ids, shapes, st.none() | shapes, moods, parents),
    st.tuples(st.just("put"), ids, shapes, st.none(), st.just("plain"), st.none()),
    st.tuples(st.just("config"), ids, moods),
    st.tuples(st.just("remove"), ids),
    st.tuples(st.just("move"), ids, parents),
    st.tuples(st.just("disabled"), ids | st.sampled_from(GROUPS), st.booleans()),
    st.tuples(st.just("isolate"), st.sampled_from(GROUPS), st.dictionaries(st.sampled_from(NAMES), st.booleans())),
)
meanwhile = st.lists(st.sampled_from(["lease", "release", "amend", "reload", "edit"]), min_size=1, max_size=4)


@dataclass(eq=False)
class Life:
    """One instance, which is also the value of each service and contribution that it offers."""

    ctx: object
    id: str
    mood: str
    needs: list = field(default_factory=list)
    disposals: int = 0


class World:
    """The plugins, and a record of what happens to their instances."""

    def __init__(self):
        self.lives = []
        self.leased = []
        self.breaches = []
        self.inside = {}
        """The life that is inside each exclusive section."""
        self.interlude = None
        """What the next body calls, in the middle of its transaction."""

    @contextmanager
    def section(self, life):
        if life.mood == "cannot enter":
            raise OSError
        if self.inside.setdefault(life.id, life) is not life:
            self.breaches.append(f"two of {life.id} were inside at once")
        yield
        del self.inside[life.id]

    @asynccontextmanager
    async def slow_section(self, life):
        await anyio.sleep(0)
        with self.section(life):
            yield
            await anyio.sleep(0)

    def plugin(self, shape, child=None):
        provides, inject = shape

        @plugin(name="p", provides=provides, inject=inject, config=Value)
        async def body(ctx, config):
            life = Life(ctx, ctx.id, config.value)
            life.needs = [found for need in inject if (found := ctx.get(need[0]))]
            self.lives.append(life)

            async def dispose():
                if life.mood == "slow":
                    await anyio.sleep(0)
                if any(life in other.needs and not other.disposals for other in self.lives):
                    self.breaches.append(f"{life.id} went before a dependant")
                if any(life in held for held in self.leased):
                    self.breaches.append(f"{life.id} went while leased")
                life.disposals += 1
                if life.mood == "bad disposer":
                    raise OSError

            ctx.effect(dispose)
            ctx.exclusive(ctx.id, lambda: self.slow_section(life) if life.mood == "slow" else self.section(life))
            if interlude := self.interlude:
                self.interlude = None
                interlude()
            ctx.spawn(anyio.sleep_forever)
            ctx.contribute("lives", ctx.id, life)
            for name in provides:
                ctx.provide(name, life)
            if child:
                ctx.plugin(self.plugin(child))
            if life.mood == "raises":
                raise ValueError
            if life.mood != "plain" and life.mood:
                await anyio.sleep(60 if life.mood == "hangs" else 0)

        return body

    async def build(self, tree, rows):
        async with tree.edit() as edit:
            for id, row in rows.items():
                made = self.plugin(row["shape"], row["child"]) if "shape" in row else None
                edit.add(id, made, **{k: v for k, v in row.items() if k not in ("shape", "child")})


def lives_in(gen):
    return list(gen.contributions("lives").values())


def outline(tree):
    """All that a user can observe of a tree, without identities."""
    with tree.lease() as gen:
        return (
            [(row.id, row.state, row.providers, row.config) for row in tree.rows()],
            [(life.id, life.mood, [need.id for need in life.needs]) for life in lives_in(gen)],
            [(life := gen.get(name)) and life.id for name in NAMES],
        )


def opened():
    return Tree.open(report=lambda report: None, start_timeout=0.02, grace=0)


async def fresh_start(rows):
    async with opened() as tree:
        try:
            await World().build(tree, rows)
        except CompositionError as error:
            return error
        return outline(tree)


def timed_out(error):
    """A loaded machine can make any body miss so short a limit, and that is a fair refusal."""
    return "did not start within" in str(error) or "it took over" in str(error)


class Machine(RuleBasedStateMachine):
    def __init__(self, portal):
        super().__init__()
        self.portal = portal
        self.world = World()
        self.rows = {"outer": {}, "inner": {"parent": "outer"}}
        self.pins = []
        self.stack = ExitStack()
        self.tree = self.stack.enter_context(portal.wrap_async_context_manager(opened()))
        portal.call(self.world.build, self.tree, self.rows)

    def apply(self, edit, rows, verb, id, *args):
        if verb == "put":
            shape, child, mood, parent = args
            made, config = self.world.plugin(shape, child), {"value": mood}
            if id in rows:
                edit.update(id, made, config=config)
            else:
                edit.add(id, made, config=config, parent=parent)
            rows[id] = {"parent": parent, **rows.get(id, {}), "shape": shape, "child": child, "config": config}
        elif id not in rows:
            pass
        elif verb == "remove":
            edit.remove(id)
            del rows[id]
        elif verb == "move":
            edit.move(id, args[0])
            rows[id] = {**rows.pop(id), "parent": args[0]}
        else:
            fields = {verb: {"value": args[0]} if verb == "config" else args[0]}
            edit.update(id, **fields)
            rows[id] = {**rows[id], **fields}

    @rule(steps=st.lists(steps, min_size=1, max_size=3), cancel=st.sampled_from([False] * 5 + [True]))
    def edit(self, steps, cancel):
        async def run():
            rows = dict(self.rows)
            with self.tree.lease() as gen:
                before = gen.number, lives_in(gen), self.tree.rows()
            known = len(self.world.lives)
            committed = False
            try:
                with anyio.move_on_after(0 if cancel else None):
                    async with self.tree.edit() as edit:
                        for step in steps:
                            self.apply(edit, rows, *step)
                    committed, self.rows = True, rows
            except CompositionError as error:
                assert timed_out(error) or isinstance(await fresh_start(rows), CompositionError)
            if committed:
                fresh = await fresh_start(rows)
                assert timed_out(fresh) or outline(self.tree) == fresh
            else:
                with self.tree.lease() as gen:
                    assert (gen.number, lives_in(gen), self.tree.rows()) == before
                assert all(life.disposals == 1 for life in self.world.lives[known:])

        self.portal.call(run)

    @rule()
    def reload(self):
        before = self.portal.call(outline, self.tree), len(self.world.lives)
        self.portal.call(self.tree.reload)
        assert (self.portal.call(outline, self.tree), len(self.world.lives)) == before

    @rule(steps=st.lists(steps, min_size=1, max_size=2), actions=meanwhile, group=st.sampled_from(GROUPS))
    def edit_while_more_happens(self, steps, actions, group):
        """Leases, amendments and further changes arrive while a transaction is running its bodies."""
        amended = []

        async def change(steps):
            """The rows after it, or `None` if it is refused."""
            rows = dict(self.rows)
            with suppress(CompositionError):
                async with self.tree.edit() as edit:
                    for step in steps:
                        self.apply(edit, rows, *step)
                return rows

        async def toggle_group():
            disabled = not self.rows[group].get("disabled")
            if await change([("disabled", group, disabled)]):
                self.rows = {**self.rows, group: {**self.rows[group], "disabled": disabled}}

        async def reload():
            with suppress(CompositionError):
                await self.tree.reload()

        def interlude(tasks):
            for action in actions:
                if action == "lease":
                    self.pins.append(lease := self.leased())
                    lease.__enter__()
                elif action == "release" and self.pins:
                    self.pins.pop(0).__exit__(None, None, None)
                elif action == "amend":
                    for life in lives_in(self.tree.lease())[:1]:
                        amended.append(life)
                        life.ctx.contribute("notes", f"note {len(self.world.lives)} {len(amended)}", life)
                elif action != "release":
                    tasks.start_soon(reload if action == "reload" else toggle_group)

        async def run():
            async with anyio.create_task_group() as tasks:
                self.world.interlude = lambda: interlude(tasks)
                self.rows = await change(steps) or self.rows
                self.world.interlude = None
            fresh = await fresh_start(self.rows)
            assert timed_out(fresh) or outline(self.tree) == fresh
            with self.tree.lease() as gen:
                noted, lives = set(gen.contributions("notes").values()), set(lives_in(gen))
                assert lives & set(amended) <= noted <= lives

        self.portal.call(run)

    def on(self, thread, function, *args):
        return function(*args) if thread == "another thread" else self.portal.call(function, *args)

    def pin(self, manager, thread):
        self.on(thread, manager.__enter__)
        self.pins.append(manager)

    @contextmanager
    def protecting(self, lives):
        self.world.leased.append(lives)
        yield
        self.world.leased.remove(lives)

    @contextmanager
    def leased(self):
        with self.tree.lease() as gen, self.protecting(lives := lives_in(gen)):
            services = [gen.get(name) for name in NAMES]
            assert all(need in lives for life in lives for need in life.needs)
            yield
            if self.tree:
                assert (lives_in(gen), [gen.get(name) for name in NAMES]) == (lives, services)

    @rule(thread=threads)
    def lease(self, thread):
        self.pin(self.leased(), thread)

    @rule(choice=st.integers(0, 9), thread=threads)
    def hold(self, choice, thread):
        @contextmanager
        def held():
            with self.tree.lease() as gen, ExitStack() as stack:
                for life in lives_in(gen)[choice % 3 :][:1]:
                    stack.enter_context(life.ctx.hold())
                    stack.enter_context(self.protecting([life, *life.needs]))
                stack = stack.pop_all()
            with stack:
                yield

        self.pin(held(), thread)

    @precondition(lambda self: self.pins)
    @rule(choice=st.integers(0, 9), thread=threads)
    def release(self, choice, thread):
        self.on(thread, self.pins.pop(choice % len(self.pins)).__exit__, None, None, None)

    @invariant()
    def only_what_is_in_use_survives(self):
        async def run():
            assert set(self.world.inside.values()) == set(lives_in(self.tree.lease()))
            if not self.pins:
                await self.tree.drained()
                with self.tree.lease() as gen:
                    assert {life for life in self.world.lives if not life.disposals} == set(lives_in(gen))

        self.portal.call(run)
        assert self.world.breaches == []

    def teardown(self):
        """Shutdown, with whatever leases and holds are still open."""
        leased, self.world.leased, self.tree = self.world.leased, [], None
        self.stack.close()
        self.world.leased = leased
        while self.pins:
            self.release(0, "the loop")
        assert self.world.breaches == []
        assert all(life.disposals == 1 for life in self.world.lives) and not self.world.inside


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_every_history_keeps_the_promises(backend):
    options = settings(
        max_examples=EXAMPLES,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with start_blocking_portal(backend) as portal:
        run_state_machine_as_test(lambda: Machine(portal), settings=options)
