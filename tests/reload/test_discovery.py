"""Other distributions' plugins go through stevedore, and cost nothing until a row names one."""

import os
import subprocess
import sys

import pytest

from dsh_core import CompositionError
from tests.support.code import get, install, provider, write

SCRIPT = """
import anyio, sys
from dsh_core import Tree
async def main():
    for name in ("llm", "notes"):
        async with Tree.open([{"id": "row", "name": name}]):
            print("stevedore" in sys.modules)
anyio.run(main)
"""


def test_stevedore_is_imported_only_for_a_row_that_names_another_distributions_plugin(tmp_path):
    install(tmp_path, "kit", {"notes": "kit:main"})
    write(tmp_path, {"kit.py": provider("x", 1)})
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=env, text=True).split() == ["False", "True"]


@pytest.mark.parametrize("value", ["kit", "kit:main", "kit : main [extra]", "kit:holder.main"])
async def test_every_form_of_entry_point_loads(app, site, value):
    install(site, "kit", {"notes": value})
    write(site, {"kit.py": provider("x", 1) + "class holder:\n    main = main\n"})
    async with app({}, row="notes") as tree:
        assert get(tree, "x") == 1


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [("notes", "kit:mian", "Did you mean 'main'"), ("llm", "kit:main", r"dsh-py.* and kit 1\.0 each declare")],
)
async def test_a_mistaken_entry_point_is_explained(app, site, name, value, said):
    install(site, "kit", {name: value})
    write(site, {"kit.py": provider("x", 1)})
    with pytest.raises(CompositionError, match=said):
        async with app({}, row=name):
            pass


async def test_another_distributions_malformed_file_harms_no_other_plugin(app, site):
    install(site, "kit", {"notes": "kit:main"})
    install(site, "kit_odd", {"odd": "not an import path!"})
    write(site, {"kit.py": provider("x", 1), "kit_bad-1.dist-info/entry_points.txt": "[dsh.plugins]\nno equals sign\n"})
    (site / "kit_old-1.dist-info").mkdir()
    (site / "kit_old-1.dist-info/entry_points.txt").write_bytes(b"[console_scripts]\ncaf\xe9 = kit:main\n")
    async with app({}, row="notes") as tree:
        assert get(tree, "x") == 1
