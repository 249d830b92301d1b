"""A `requires` item: the distributions that a composition needs installed."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution, PackageNotFoundError, distribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from .._model.errors import Problem
from ._value import Value


def unmet(entry: Value) -> Iterator[Problem]:
    """What is wrong with one entry of `requires`."""
    text = entry.expect(str, "each entry in `requires`", "a requirement such as acme-tools>=1.2")
    try:
        requirement = Requirement(text)
        if not _applies(requirement):
            return
    except (InvalidRequirement, ValueError):
        fix = "Write one such as acme-tools>=1.2, in quotes if it has a comma or brackets."
        yield entry.problem(f"{text!r} is not a requirement. {fix}")
        return
    fix = f"Run: pip install {shlex.quote(text)}"
    if not (found := _installed(requirement.name)):
        yield entry.problem(f"this needs {requirement.name}, which is not installed. {fix}")
    elif not requirement.specifier.contains(found.version, prereleases=True):
        yield entry.problem(f"this needs {requirement}, and version {found.version} is installed. {fix}")
    elif requirement.extras and (missing := [name for name, each in closure([requirement]).items() if not each]):
        yield entry.problem(f"this needs {requirement}, which lacks {', '.join(missing)}. {fix}")


def closure(requirements: Iterable[Requirement]) -> dict[str, Distribution | None]:
    """These distributions and all that they need on this machine, by name. One that is not installed is `None`."""
    found: dict[str, Distribution | None] = {}
    followed: set[tuple[str, str]] = set()
    waiting = list(filter(_applies, requirements))
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name not in found:
            found[name] = _installed(name)
        for extra in ("", *requirement.extras):
            if (each := found[name]) and (name, extra) not in followed:
                followed.add((name, extra))
                waiting += (need for need in map(Requirement, each.requires or ()) if _applies(need, extra))
    return found


def _applies(requirement: Requirement, extra: str = "") -> bool:
    return not requirement.marker or requirement.marker.evaluate({"extra": extra})


def _installed(name: str) -> Distribution | None:
    try:
        return distribution(name)
    except PackageNotFoundError:
        return None
