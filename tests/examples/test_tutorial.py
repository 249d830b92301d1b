"""The documentation's own code. A block with a title is a file; a console block is commands and what they print."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support.code import environment, serving, shell, write
from tests.support.parts import ROOT


def blocks(page):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', text, re.MULTILINE | re.DOTALL)


def follow(page, tmp_path):
    """Do as the page says, in an empty folder. Gives the number of commands that it ran."""
    env = environment(tmp_path / "venv")
    (folder := tmp_path / "work").mkdir()
    commands, until = 0, None
    with ExitStack() as running:
        for language, title, body in blocks(page):
            if title:
                write(folder, {title: body})
            elif language == "text":  # what the watching process says next
                for line in body.splitlines():
                    until(line.partition(" (")[0])
            elif language == "console":
                running.close()
                for command, *expected in (step.splitlines() for step in re.split(r"(?m)^\$ ", body)[1:]):
                    commands += 1
                    if command.startswith("cd "):
                        folder /= command[3:]
                    elif "--watch" in command:
                        until = running.enter_context(serving(shlex.split(command), cwd=folder, env=env))
                        for line in expected:
                            until(line.partition(" (")[0])
                    else:
                        output = shell(command, folder, env)
                        assert [line for line in expected if line not in output] == [], output
    return commands


def test_the_tutorial_runs_from_an_empty_folder_to_an_installed_wheel(tmp_path):
    assert follow("tutorial.md", tmp_path) >= 8
    assert list((tmp_path / "venv").glob("lib/*/site-packages/dice_cup/plugin.py"))


def test_a_build_goes_from_the_template_to_a_pinned_wheel(tmp_path):
    assert follow("builds.md", tmp_path) >= 8
    assert "acme==0.1.0" in (tmp_path / "work/acme/requirements.txt").read_text().splitlines()


@pytest.mark.parametrize("page", ["apps.md", "writing-tools.md"])
def test_a_guides_first_example_works(page, tmp_path):
    assert follow(page, tmp_path) >= 1


def test_the_example_on_the_testing_page_passes(tmp_path):
    write(tmp_path, {title: body for _, title, body in blocks("testing.md") if title})
    assert "2 passed" in subprocess.check_output([sys.executable, "-m", "pytest"], cwd=tmp_path, text=True)


def test_the_examples_in_the_kernel_reference_print_what_they_say():
    examples = [body for language, _, body in blocks("kernel.md") if language == "python"]
    assert examples
    for source in examples:
        said = re.findall(r"print\(.*\)  # (.*)", source)
        assert subprocess.check_output([sys.executable, "-c", source], text=True).splitlines() == said
