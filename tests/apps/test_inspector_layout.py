"""The graph's layout, for shapes that a composition can have: cycles of `uses`, long edges, and separate parts."""

import random
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest

from dsh_apps.web._layout import figures


@pytest.mark.parametrize("has_the_extra", [True, False])
def test_every_edge_is_drawn_once_and_no_two_rows_overlap(has_the_extra, monkeypatch):
    if not has_the_extra:
        monkeypatch.setitem(sys.modules, "fast_sugiyama", None)
    chance = random.Random(0)
    for _ in range(150):
        ids = [f"row{number}" for number in range(chance.randint(2, 30))]
        needs = {id: chance.sample(ids, chance.randint(0, 2)) for id in ids}
        rows = [SimpleNamespace(id=id, provides=[id], inject=[], providers=needs[id]) for id in ids]
        drawn = figures(rows)

        wanted = [(row.id, provider) for row in rows for provider in row.providers if provider != row.id]
        assert sorted((edge["from"], edge["to"]) for figure in drawn for edge in figure["edges"]) == sorted(wanted)
        for figure in drawn:
            places = sorted(figure["nodes"].values())
            assert all(a[0] != b[0] or b[1] - a[1] >= 28 for a, b in pairwise(places))
            for edge in filter(lambda edge: edge["through"], figure["edges"]):
                first, last = figure["nodes"][edge["from"]][0], figure["nodes"][edge["to"]][0]
                assert [column for column, _ in edge["through"]] == list(range(first + 1, last))
