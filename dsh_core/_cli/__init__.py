"""The `dsh` command. It reads its arguments with the standard library alone, then imports what they ask for."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence

from ._arguments import Launch, parse


def main(argv: Sequence[str] | None = None) -> int:
    gc.disable()  # start-up makes little garbage, and many objects for a collection to walk
    try:
        try:
            return _dispatch(parse(list(sys.argv[1:] if argv is None else argv)))
        finally:
            if sys.stdout and not sys.stdout.closed:
                sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the interpreter's own last flush complains
        if isinstance(error, BrokenPipeError):
            return 141
        print(f"dsh: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        gc.freeze()  # spares the interpreter its collections at exit
        gc.enable()


def _dispatch(launch: Launch) -> int:
    from .._model.errors import CompositionError

    try:
        if launch.tool:
            from ._tools import TOOLS

            return TOOLS[launch.tool](launch)
        from ._run import run

        return run(launch)
    except CompositionError as error:
        for problem in error.problems:
            print(f"dsh: {problem}", file=sys.stderr)
        return 2
