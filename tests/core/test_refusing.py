"""A body can refuse to start in its own words."""

import pytest

from dsh_core import CompositionError, Problem, Tree, plugin


async def test_a_bodys_own_refusal_names_the_row_and_has_no_traceback():
    @plugin
    def store(ctx):
        raise CompositionError([Problem("Set STORE_URL.")])

    with pytest.raises(CompositionError) as refused:
        async with Tree.open([{"id": "store", "name": store}]):
            pass
    assert str(refused.value) == "'store' failed to start: Set STORE_URL."
