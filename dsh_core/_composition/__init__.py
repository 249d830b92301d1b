"""Layers of YAML in, rows out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import Problem
from .._row import Row

Layer = str | Path | Sequence[Mapping[str, Any]]


@dataclass(slots=True)
class Composition:
    rows: list[Row] = field(default_factory=list)
    """Empty if a problem, such as a file that does not parse, makes the rest not worth checking."""
    files: set[Path] = field(default_factory=set)
    """Every file that was read or looked for, also when there are problems."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def compose(layers: Sequence[Layer], previous: Composition | None = None) -> Composition:
    """Apply *layers* in order. *previous* is the composition now running, if this is a reload."""
    if layers:
        raise NotImplementedError
    return Composition()
