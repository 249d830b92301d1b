"""A row: one line of a composition, after every layer has been applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .plugin import Plugin

KeyPath = tuple[str | int, ...]
_NONE: Mapping[Any, Any] = {}
"""Shared, since every new container brings the next garbage collection nearer."""


@dataclass(frozen=True, slots=True)
class Mark:
    """Where a value was written. Lines count from 1."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class EnvMark(Mark):
    """The mark of a value that depends on environment variables."""

    variables: tuple[str, ...] = ()
    """Those whose text may be in the value."""
    unset: tuple[str, ...] = ()
    """Those that were looked for, and were not set."""


class Loss(NamedTuple):
    """An entry of a list, where it was written, and the list in a later layer that lacks it."""

    entry: Any
    at: Mark
    by: Mark


@dataclass(frozen=True, slots=True)
class Dropping(Mark):
    """The mark of a value that took the place of an earlier layer's list, without saying `!replace`."""

    losses: tuple[Loss, ...] = ()


class Appended(list[Any]):
    """A list in a config that was only ever `!append`ed to, and so extends its field's default."""


@dataclass(slots=True, eq=False)
class Row:
    """Never changed once made: a change is a new row under the same id."""

    id: str
    name: str = ""
    """An entry-point name, `package.module:attr` or a path. Empty for a group."""
    plugin: Plugin | None = None
    """Set in place of `name` for a row made in code."""
    config: Any = None
    """Plain data, not yet validated. `None` is no config."""
    parent: str | None = None
    position: tuple[float, ...] = (0,)
    """Sorts the row among its siblings."""
    group: bool = False
    disabled: bool = False
    spare: bool = False
    """With an unmet need it counts as disabled, where any other row is an error."""
    standby: bool = False
    """It counts as disabled if it provides `MAIN`, and so does a row that is not on standby."""
    inject: tuple[str, ...] = ()
    isolate: Mapping[str, bool | str] = field(default_factory=lambda: _NONE)
    intercept: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: _NONE)
    marks: Mapping[KeyPath, Mark] = field(default_factory=lambda: _NONE)
    """Keyed by path from the row: `()` is the row itself, `("config", "a", 0)` a value in its config."""
    base: Path | None = None
    """The folder of the file that set `name`, against which a relative name resolves."""

    @property
    def cited(self) -> str:
        """Its id, with its line if it has one, for a message that is placed at another row."""
        return f"{self.id!r} ({where})" if (where := self.where()) else repr(self.id)

    def where(self, *path: str | int) -> str:
        """`file:line` of the value at *path*, or of the nearest value that holds it."""
        for length in range(len(path), -1, -1):
            if mark := self.marks.get(path[:length]):
                return str(mark)
        return ""
