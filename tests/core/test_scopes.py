"""Groups, isolate, intercept, and editing rows from code."""

import pytest

from dsh_core import ContextError, plugin
from tests.support.kernel import add, capture, change, look, recorder, refused, states, tree_of

db = recorder([], "db", provides=["db"])


def reader(seen):
    return plugin(inject=["db"])(lambda ctx: seen.append((ctx.id, ctx["db"])))


async def realms(tree, seen, **labels):
    """For each keyword: a group that isolates `db` under that label, with a reader in it."""
    async with tree.edit() as edit:
        for group, label in labels.items():
            edit.add(group, isolate={"db": label})
            edit.add(f"{group}-reader", reader(seen), parent=group)
            if group != "guest":
                edit.add(f"{group}-db", db, parent=group, config={"value": group})


async def test_private_realms_share_nothing_and_restart_alone():
    seen = []
    async with tree_of(db=db, outer=reader(seen)) as tree:
        await realms(tree, seen, a=True, b=True)
        assert seen == [("outer", "db"), ("a-reader", "a"), ("b-reader", "b")]
        assert look(tree, "db") == "db"
        await change(tree, "update", "a-db", config={"value": "new"})
        assert seen[3:] == [("a-reader", "new")]


async def test_an_isolate_has_no_fallback():
    async with tree_of(db=db) as tree:
        assert "in this realm" in str(await refused(realms(tree, [], guest=True)))


async def test_a_label_joins_a_realm_even_from_inside_another_and_other_names_pass_through():
    seen, contexts = [], []
    async with tree_of(clock=recorder([], "clock", provides=["clock"])) as tree:
        await realms(tree, seen, a="left", b="right", guest="left")
        await change(tree, "add", "deep", capture(contexts, inject=["db", "clock"]), parent="b", isolate={"db": "left"})
        assert ("guest-reader", "a") in seen
        assert (contexts[0]["db"], contexts[0]["clock"]) == ("a", "clock")
        with contexts[0].lease() as gen:
            assert gen["db"] == "a"


async def test_changing_a_label_rebinds_readers_and_hands_providers_over():
    seen = []
    async with tree_of() as tree:
        await realms(tree, seen, a="left", b="right", guest="left")
        seen.clear()
        await change(tree, "update", "guest", isolate={"db": "right"})
        assert seen == [("guest-reader", "b")]
        async with tree.edit() as edit:
            edit.update("a", isolate={"db": "right"})
            edit.update("b", isolate={"db": "left"})
        assert seen[1:] == [("guest-reader", "a")]


async def test_an_isolate_that_changes_no_binding_restarts_nothing():
    seen = []
    async with tree_of() as tree:
        await realms(tree, seen, a=False)
        assert look(tree, "db") == "a"
        await change(tree, "update", "a", isolate={"db": True})
        assert (len(seen), tree.history[-1].started, look(tree, "db")) == (1, (), None)


async def test_a_move_that_strands_a_row_is_refused_but_both_ends_can_move_at_once():
    seen = []
    async with tree_of(db=db, reader=reader(seen)) as tree:
        await change(tree, "add", "box", isolate={"db": True})
        await refused(change(tree, "move", "db", "box"))
        async with tree.edit() as edit:
            edit.move("db", "box")
            edit.move("reader", "box")
        assert len(seen) == 1


async def test_a_contribution_point_can_be_isolated():
    contexts = []

    @plugin
    def tool(ctx):
        contexts.append(ctx)
        ctx.contribute("tools", "same-key", ctx.id)

    async with tree_of(outer=tool) as tree:
        await change(tree, "add", "inner", tool, isolate={"tools": True})
        for ctx in contexts:
            with ctx.lease() as gen:
                assert gen.contributions("tools") == {"same-key": ctx.id}


async def test_intercepts_merge_from_the_outside_in_and_spare_siblings():
    contexts = []
    async with tree_of(sibling=capture(contexts)) as tree:
        async with tree.edit() as edit:
            edit.add("outer", intercept={"http": {"timeout": 1, "proxy": "p", "tls": {"a": 1}}})
            edit.add("inner", parent="outer", intercept={"http": {"timeout": 2, "tls": {"b": 2}}})
            edit.add("row", capture(contexts), parent="inner", intercept={"http": {"timeout": 3}})
        assert [ctx.intercept("http") for ctx in contexts] == [{}, {"timeout": 3, "proxy": "p", "tls": {"b": 2}}]
        await change(tree, "update", "outer", intercept={})
        assert contexts[2].intercept("http") == {"timeout": 3, "tls": {"b": 2}}


async def test_groups_switch_what_is_below_them():
    log = []
    async with tree_of() as tree:
        async with tree.edit() as edit:
            edit.add("off", disabled=True)
            edit.add("on")
            edit.add("inner", parent="off")
            edit.add("a", recorder(log, "a"), parent="inner")
            edit.add("b", "never.imported:b", parent="inner", disabled=True)
        assert (log, states(tree)["a"]) == ([], "disabled")
        await change(tree, "move", "a", "on")
        await change(tree, "move", "a")
        assert log == ["+a"]
        await change(tree, "move", "a", "inner")
        await change(tree, "update", "off", disabled=False)
        await change(tree, "remove", "off")
        assert (log, list(states(tree))) == (["+a", "-a", "+a", "-a"], ["on"])


async def test_rows_go_where_their_index_says():
    expected = []
    async with tree_of() as tree:
        for number, index in enumerate([0, 0, 1, 1, 2, 1, 99, 3, -1, 0]):
            await change(tree, "add", str(number), index=index)
            expected.insert(index, str(number))
        assert list(states(tree)) == expected


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (("update", "bd"), "no row 'bd'"),
        (("remove", "boxx"), "Did you mean 'box'?"),
        (("add", "db"), "already a row"),
        (("move", "box", "db"), "not a group"),
        (("move", "box", "box"), "inside itself"),
        (("update", "box", db), "is a group"),
    ],
)
async def test_a_senseless_edit_is_refused(step, words):
    async with tree_of(db=db, box=None) as tree:
        before = tree.rows()
        assert words in str(await refused(change(tree, *step)))
        assert tree.rows() == before


async def test_an_edit_that_would_be_misread_or_lost_is_an_error():
    async with tree_of() as tree:
        assert "a config and no plugin" in str(await refused(change(tree, "add", "db", config={"value": 1})))
        async with tree.edit() as edit:
            with pytest.raises(TypeError, match="list of names"):
                edit.add("db", db, inject="clock")
        with pytest.raises(ContextError, match="has ended"):
            edit.add("db", db)
        assert tree.rows() == []


async def test_a_body_that_waits_for_another_change_is_told_what_to_do():
    async with tree_of() as tree:
        failure = await refused(add(tree, a=plugin(lambda ctx: ctx.tree.reload())))
        assert "A change cannot wait for another" in str(failure)


async def test_a_block_that_raises_changes_nothing():
    async with tree_of() as tree:
        with pytest.raises(TypeError, match="Did you mean 'config'"):
            async with tree.edit() as edit:
                edit.add("db", db)
                edit.update("db", confg={})
        assert tree.rows() == []
