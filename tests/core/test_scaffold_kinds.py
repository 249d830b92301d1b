"""Each kind of new plugin passes its own tests, runs and is typed. A build does so from its wheel."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.support.code import environment, install, shell
from tests.support.parts import ROOT

KINDS = ("plugin", "service", "tool", "command", "adapter", "build")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    env = {**environment(folder / "venv"), "DSH_HOME": str(folder / "home")}
    for kind in KINDS:
        shell(f"dsh new-plugin my-{kind} --kind {kind}", folder, env)
    shell("pip install --no-deps --no-build-isolation ./my-build", folder, env)
    for kind in KINDS[:-1]:  # these share the default kind's pyproject.toml, which test_scaffold.py gives to pip
        project = tomllib.loads((folder / f"my-{kind}/pyproject.toml").read_text())["project"]
        install(folder / f"my-{kind}/src", f"my_{kind}", project["entry-points"]["dsh.plugins"])
    env["PYTHONPATH"] = os.pathsep.join(str(folder / f"my-{kind}/src") for kind in KINDS[:-1])
    return folder, env


def test_their_own_tests_pass(made):
    tests = " ".join(f"my-{kind}/tests" for kind in KINDS)
    assert " passed" in shell(f"pytest -q --import-mode=importlib -k 'not trio' {tests}", *made)


def test_they_run_as_their_readmes_say(made):
    assert shell("dsh llm --patch my-adapter/app.yml --model my-adapter/echo Hello </dev/null", *made) == "Hello\n"
    patches = " ".join(f"--patch my-{kind}/app.yml" for kind in KINDS if kind != "tool")  # the build has that tool
    assert shell(f"my-build {patches} --model my-adapter/echo '/my-command tides' </dev/null", *made).endswith(
        "Explain tides to a new colleague.\n"
    )


def test_they_are_typed(made):
    sources = [str(made[0] / f"my-{kind}/src/my_{kind}") for kind in KINDS]
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *sources]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
