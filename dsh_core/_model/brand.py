"""Which command this process is: `dsh` itself, or a build with a name of its own."""

from __future__ import annotations

import sys
from typing import NamedTuple


class Brand(NamedTuple):
    """The arguments of `main`."""

    name: str = "dsh"
    profile: str | None = None
    terminal: str | None = None
    version: str | None = None
    description: str | None = None


current = Brand()


def command_name() -> str:
    """`dsh`, or the name of the build that is running. Use it to begin a message, and in advice on what to run."""
    return current.name


def say(message: str, *, masked: bool = True) -> None:
    """Print *message* on standard error, after the command's name.

    It passes through `mask`. Turn that off only for what the user must have whole, such as an address to open.
    """
    from .masking import mask

    if sys.stderr:
        print(f"{current.name}: {mask(message) if masked else message}", file=sys.stderr, flush=True)
