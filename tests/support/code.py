"""Plugin code on disk, for the tests of loading and reloading."""

import os
import subprocess
import sys
import sysconfig
import venv
from contextlib import asynccontextmanager, contextmanager
from importlib.util import find_spec
from textwrap import dedent

import anyio

from dsh_core import Tree
from tests.support.parts import ROOT


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))


def provider(service, value, head=""):
    """The source of a plugin that provides the expression *value*."""
    return (
        f"from dsh_core import plugin\n{dedent(head)}\n"
        f"@plugin(provides=[{service!r}])\ndef main(ctx):\n    ctx.provide({service!r}, {value})\n"
    )


def rows(**names):
    return "".join(f"- id: {id}\n  name: {name}\n" for id, name in names.items())


def install(site, distribution, plugins, version="1.0"):
    """What pip leaves behind for a distribution with these entry points."""
    lines = "".join(f"{name} = {value}\n" for name, value in plugins.items())
    write(site, {f"{distribution}-{version}.dist-info/entry_points.txt": f"[dsh.plugins]\n{lines}"})


def get(tree, service):
    with tree.lease() as gen:
        return gen.get(service)


def versions():
    """The names of the versioned modules that the process holds."""
    return {name for name in sys.modules if name.startswith("_dsh")}


@asynccontextmanager
async def watched(*layers):
    """A watching tree, and an async function that gives its next report."""
    send, receive = anyio.create_memory_object_stream(1000)

    def report(report):
        if report.kind != "start" and f"needed: {ROOT}" not in report.message:  # an edit to this checkout
            send.send_nowait(report)

    async def next_report():
        with anyio.fail_after(20):
            return await receive.receive()

    with send, receive:
        async with Tree.open(*layers, watch=True, report=report) as tree:
            yield tree, next_report


def environment(folder):
    """The variables for a new virtual environment that sees this one's packages, and installs into its own."""
    venv.create(folder, symlinks=True, with_pip=not find_spec("pip"))
    (site,) = folder.glob("lib/*/site-packages")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    commands = {"dsh": "dsh_core._cli import main", "pytest": "pytest import console_main"}
    commands["pip"] = "pip._internal.cli.main import main"
    for name, source in commands.items():
        (folder / "bin" / name).write_text(f"#!{folder}/bin/python\nfrom {source} as run\nraise SystemExit(run())\n")
        (folder / "bin" / name).chmod(0o755)
    return {**os.environ, "PATH": f"{folder}/bin:{os.environ['PATH']}", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def shell(command, folder, env):
    done = subprocess.run(command, shell=True, cwd=folder, env=env, text=True, capture_output=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def serving(command, **options):
    """Run a program that must end cleanly on SIGTERM. Gives a function that reads on to a line holding some text."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes, **options) as process:

        def until(text):
            for line in process.stdout:
                print(line, end="")
                if text in line:
                    return line
            raise AssertionError(f"the program ended without saying {text!r}")

        try:
            yield until
        finally:
            process.terminate()
            print(process.communicate(timeout=30)[0])
    assert process.returncode == 143
