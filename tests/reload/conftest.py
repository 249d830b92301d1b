import sys

import pytest

from dsh_core import Tree
from tests.support.code import rows, write


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, all named kit*."""
    (folder := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield folder
    for name in [name for name in sys.modules if name.startswith("kit")]:
        del sys.modules[name]


@pytest.fixture
def app(tmp_path):
    """Writes the files and a row for each name, and opens the tree."""

    def app(files, watch=False, **names):
        write(tmp_path, {**files, "app.yml": rows(**names)})
        return Tree.open(tmp_path / "app.yml", watch=watch, report=lambda report: None)

    return app


@pytest.fixture(params=["installed", "installed, watched", "by path"])
def kit(request, app, site, tmp_path):
    """Opens a tree on the modules of the package `kit`, in each of the ways that it can be loaded."""

    def kit(files, *modules):
        write(kit.folder, {"kit/__init__.py": "", **files})
        spelling = "./kit/{}.py" if request.param == "by path" else "kit.{}"
        return app({}, "watched" in request.param, **{module: spelling.format(module) for module in modules})

    kit.folder = tmp_path if request.param == "by path" else site
    kit.reloads = request.param != "installed"
    return kit
