"""The entry points of installed distributions, as they are on disk now."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import Distribution, EntryPoint, distributions
from pathlib import Path


def entry_points(group: str, search_path: Sequence[str]) -> list[EntryPoint]:
    """As with imports, the first distribution of a name on the path hides the others."""
    found: dict[str, Distribution] = {}
    for distribution in distributions(path=list(search_path)):
        name = identify(distribution)[0]
        if not name.startswith("~"):  # pip renames what it is removing to ~name
            found.setdefault(name, distribution)
    points: list[EntryPoint] = []
    for distribution in found.values():
        with suppress(ValueError, TypeError):  # one distribution's malformed file must not hide the others
            if group in (distribution.read_text("entry_points.txt") or ""):
                points += distribution.entry_points.select(group=group)
    return points


def identify(distribution: Distribution) -> tuple[str, str, Path]:
    """Its name, version and metadata folder. The folder's name says the first two, and spares parsing `METADATA`."""
    folder = Path(str(getattr(distribution, "_path", "")))
    name, _, version = folder.stem.partition("-")
    return name.replace("_", "-").replace(".", "-").lower(), version.partition("-")[0], folder
