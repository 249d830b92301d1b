"""Layers of YAML in, rows out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ._composer import GROUP_NAME, Command, Composer, Composition, Layer, remembered
from ._files import is_name

__all__ = ["GROUP_NAME", "Command", "Composition", "Layer", "compose", "is_name", "remembered"]


def compose(layers: Sequence[Layer], previous: Composition | None = None, only: Path | None = None) -> Composition:
    """Apply *layers* in order. *previous* is the composition now running, if this is a reload.

    With *only*, that file is read again, and every other is taken as *previous* read it.
    """
    composer = Composer(previous, only)
    for index, layer in enumerate(layers):
        composer.layer(layer, first=not index)
    return composer.finish()
