"""A point that checks what is contributed to it."""

import pytest

from dsh_core import CompositionError, Point, plugin
from tests.support.kernel import add, capture, refused, tree_of


def a_function(value):
    if not callable(value):
        raise TypeError(f"a section is a function, and this is a {type(value).__name__}.")


PROMPT = Point[object]("prompt", check=a_function)


def contributor(point, value):
    return plugin(lambda ctx: ctx.contribute(point, ctx.id, value))


async def test_a_bad_contribution_refuses_the_change_and_names_its_row_and_line():
    async with tree_of(good=contributor(PROMPT, str)) as tree:
        [problem] = (await refused(add(tree, style=contributor(PROMPT, "text")))).problems
        first, *frames = problem.message.splitlines()
        assert first == "'style' cannot contribute 'style' to 'prompt': a section is a function, and this is a str."
        assert problem.row == "style" and "test_points.py" in frames[0]
        assert list(tree.lease().contributions(PROMPT)) == ["good"]


async def test_after_set_up_a_bad_contribution_takes_its_whole_amendment_with_it():
    contexts = []
    async with tree_of(a=capture(contexts)) as tree:
        with pytest.raises(CompositionError, match="'a' cannot contribute 'bad'"), contexts[0].amend():
            contexts[0].contribute(PROMPT, "good", str)
            contexts[0].contribute(PROMPT, "bad", 1)
        assert not tree.lease().contributions(PROMPT)


@pytest.mark.parametrize("order", [list, reversed])
async def test_a_plain_name_is_held_to_the_check_that_another_row_brought(order):
    rows = dict(order([("typed", contributor(PROMPT, str)), ("plain", contributor("prompt", "text"))]))
    async with tree_of() as tree:
        assert "'plain' cannot contribute" in str(await refused(add(tree, **rows)))


async def awaited(value): ...


@pytest.mark.parametrize(
    ("check", "cause"),
    [(callable, "does not take this int"), (awaited, "check is async"), (lambda value: value.name, "AttributeError")],
)
async def test_other_ways_for_a_check_to_say_no(check, cause):
    async with tree_of() as tree:
        assert cause in str(await refused(add(tree, a=contributor(Point("p", check=check), 1))))
