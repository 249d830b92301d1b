"""How a plugin points out a composition that can run, but is probably not what its author meant."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .keys import Point


@dataclass(frozen=True, slots=True)
class Finding:
    """Something wrong with a row that shows only beside the other rows, such as a name that none of them offers."""

    message: str
    path: tuple[str | int, ...] = ()
    """The place in the row's config, as it is written there. It decides which line is named."""


CHECKS = Point[Callable[[Any], Iterable[Finding]]]("tree/checks")
"""Functions of a `Generation`, each under its row's id. They run after a start or a reload, and in `dsh check`."""


@dataclass(frozen=True, slots=True)
class Restriction:
    """Marks a config field as a list of things forbidden: `deny: Annotated[list[str], Restriction()]`.

    A layer that drops an earlier layer's entries, and does not say `!replace`, then gets a warning.
    """
