"""What the launcher needs to know of the product that ships with the kernel. It is data, beside its compositions."""

from __future__ import annotations

import json
import os
from functools import cache
from importlib.util import find_spec
from typing import TypedDict


class Product(TypedDict):
    profile: str
    """What runs when no command is given."""
    terminal: str
    """The same, at a terminal."""
    profilePatch: str
    """Where in the home folder a user patches the profile `{profile}`."""
    checkStarts: list[str]
    """The modules whose plugins only register things as they start, so that `dsh check` may run them."""
    checkSkips: list[str]
    """Those that it must not run, and that no check depends on. Both are lists of globs."""


def folder() -> str:
    spec = find_spec("dsh_compositions")
    assert spec and spec.origin
    return os.path.dirname(spec.origin)


@cache
def product() -> Product:
    with open(os.path.join(folder(), "launcher.json"), encoding="utf-8") as file:
        loaded: Product = json.load(file)
    return loaded
