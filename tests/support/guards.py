"""The real guard rows, and a way to run a command under them."""

import os
import sys
from contextlib import aclosing

import pytest

from dsh_core import Tree
from dsh_sandbox.seam import POLICY, SANDBOX
from tests.support.parts import ROOT, program

GUARDS = str(ROOT / "compositions/base/guards.yml")
PYTHON = os.path.realpath(sys.executable)
# Under bubblewrap /tmp is a command's own, so a Python that is installed there must be let in by name.
PYTHON_ROOTS = [sys.base_prefix] if PYTHON.startswith("/tmp/") else []
linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and Landlock are Linux's")


def guards(backend="auto", *layers, **policy):
    if backend == "bubblewrap":
        program("bwrap")
    rows = [{"id": "sandbox", "config": {"backend": backend}}, {"id": "sandbox-policy", "config": policy}]
    return Tree.open(GUARDS, rows, *layers)


async def start(tree, script, cwd, mode=None):
    with tree.lease() as gen:
        return await gen[SANDBOX].spawn(["bash", "-c", script], gen[POLICY].resolve(gen, cwd, mode), cwd, os.environ)


async def run(tree, script, cwd, mode=None):
    """The exit code and the output."""
    async with aclosing(await start(tree, script, cwd, mode)) as process:
        output = b""
        while piece := await process.read():
            output += piece
        return await process.wait(), output.decode()
