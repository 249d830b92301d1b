"""The `dsh` command. It reads its arguments with the standard library alone, then imports what they ask for."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence

from .._model import brand
from .._model.brand import Brand, say
from ._arguments import Launch, parse


def main(
    argv: Sequence[str] | None = None,
    *,
    profile: str | None = None,
    terminal: str | None = None,
    name: str = "dsh",
    version: str | None = None,
    description: str | None = None,
) -> int:
    """Run the command line, and return its exit code. With keywords, it is the command of a build of your own.

    *profile* is the build's composition. It runs when no command is given, and lies beneath each command that is,
    so that the command sees the build's rows. *terminal* is the command to run at a terminal when none is given.
    *name*, *version* and *description* are for messages, `--version` and `--help`.
    """
    brand.current = Brand(name, profile, terminal, version, description)
    words = list(sys.argv[1:] if argv is None else argv)
    gc.disable()  # start-up makes little garbage, and many objects for a collection to walk
    try:
        try:
            return _dispatch(parse(list(words)), words)
        finally:
            if sys.stdout and not sys.stdout.closed:
                sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the interpreter's own last flush complains
        if isinstance(error, BrokenPipeError):
            return 141
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()  # spares the interpreter its collections at exit
        gc.enable()


def _dispatch(launch: Launch, words: list[str]) -> int:
    parent = None
    if launch.watch and not launch.tool and os.name == "posix":
        from . import _parent

        parent = _parent.Parent.find()
        if not parent:
            gc.enable()
            return _parent.supervise(_same_command(words))

        from ._reserve import import_kernel

        import_kernel()
        if not parent.wait_until_needed():
            return 0

    from .._model.errors import CompositionError

    try:
        if launch.tool:
            from ._tools import TOOLS

            return TOOLS[launch.tool](launch)
        from ._run import run

        return run(launch, parent)
    except CompositionError as error:
        for problem in error.problems:
            say(str(problem))
        return 2


def _same_command(words: list[str]) -> list[str]:
    """What brings a new process to this same call of `main`."""
    if words == sys.argv[1:] and sys.argv[0] not in ("", "-"):
        return [sys.executable, *sys.orig_argv[1:]]
    # The program made up the arguments, or came from standard input. Running it again could do anything.
    call = f"main({words!r}, **{brand.current._asdict()!r})"
    program = f"import sys; sys.path[:] = {sys.path!r}; from dsh_core import main; sys.exit({call})"
    return [sys.executable, "-c", program]
