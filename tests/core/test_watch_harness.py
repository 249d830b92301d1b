"""The harness's own packages reload like anyone's."""

import os
import shutil

from tests.support.code import serving, write
from tests.support.parts import DSH, ROOT


def test_editing_one_tool_restarts_that_row_alone(tmp_path):
    shutil.copytree(ROOT / "plugins", tmp_path / "plugins", ignore=shutil.ignore_patterns("__pycache__"))
    write(tmp_path, {"app.yml": "- include: base\n"})
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "plugins")}

    def edit(name):
        with (tmp_path / "plugins" / name).open("a") as file:
            file.write("# edited\n")

    with serving([DSH, "--profile", "app.yml", "--watch"], cwd=tmp_path, env=env) as until:
        until("generation 1")
        edit("dsh_tools/todo.py")
        assert ": restarted tool-todo (" in until("restarted")
        edit("dsh_llm/seam/chunks.py")
        assert "restart needed" in until("chunks.py")
