"""dsh as a user gets it: installed outside the checkout, from a wheel or a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.model_server import ModelServer, call
from tests.support.parts import ROOT, missing

SOURCES = {
    "dsh_core/": "dsh_core/",
    "plugins/": "",
    "compositions/": "dsh_compositions/",
    "integrations/pi/": "dsh_pi_extension/",
}


def run(*command, cwd, **env):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement):
    """A new environment that holds *requirement*; gives its scripts folder."""
    scripts, uv = folder / "venv" / "bin", shutil.which("uv")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [uv, "pip", "install", "-p", scripts / "python"] if uv else [*PIP, scripts / "python", "install"]
    run(*pip, "-q", "-c", ROOT / "constraints.txt", requirement, cwd=folder)
    return scripts


PIP = [sys.executable, "-m", "pip", "--python"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the checkout's files as they are now, so that no build writes into the checkout."""
    if not (ROOT / ".git").exists():
        missing("this is not a git checkout")
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        run(*git, *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "build", "--installer", "uv" if shutil.which("uv") else "pip", cwd=source)
    return next((source / "dist").glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), wheel)


@pytest.fixture(scope="module")
def from_git(source, tmp_path_factory):
    return install(tmp_path_factory.mktemp("git"), f"git+{source.as_uri()}")


def test_the_wheel_holds_every_source_file_and_nothing_else(source, wheel):
    expected = {
        inside + name.removeprefix(folder)
        for name in run("git", "ls-files", cwd=source).splitlines()
        for folder, inside in SOURCES.items()
        if name.startswith(folder)
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("installed", ["from_wheel", "from_git"])
def test_the_demo_and_a_task_run(installed, request, tmp_path):
    dsh = request.getfixturevalue(installed) / "dsh"
    assert "generation 2" in run(dsh, "demo", cwd=tmp_path)
    with ModelServer() as model:
        model.will(call("write", file_path="made.txt", content="hello"), "Done.")
        assert run(dsh, "Make a file", cwd=tmp_path, **model.env) == "Done.\n"
    assert (tmp_path / "made.txt").read_text() == "hello"


def test_a_package_installed_with_pip_is_mounted_by_name_and_its_tool_is_called(from_wheel, source, tmp_path):
    run(*PIP, from_wheel / "python", "install", "-q", source / "examples" / "tool-plugin", cwd=tmp_path)
    (tmp_path / "mine.yml").write_text("- include: headless\n- id: words\n  name: word-count\n")
    (tmp_path / "a.txt").write_text("pear plum pear")
    with ModelServer() as model:
        model.will(call("word_count", file_path="a.txt"), "Pear.")
        assert run(from_wheel / "dsh", "--profile", "mine.yml", "Count", cwd=tmp_path, **model.env) == "Pear.\n"
    [result] = model.requests[1].results
    assert "pear" in result and "2" in result and not result.startswith("Error")
