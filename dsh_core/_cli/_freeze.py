"""`dsh freeze`: the distributions that a composition uses, and theirs, as a requirements file."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from importlib.metadata import Distribution, packages_distributions

from packaging.requirements import Requirement

from .._code.entry_points import COMPOSITIONS, DISTRIBUTION, PLUGINS, installed
from .._composition._requires import closure
from .._model.brand import say
from ._arguments import Launch
from ._planned import Planned, plan


def freeze(launch: Launch) -> int:
    before = set(sys.modules)
    planned = plan(launch)
    planned.raise_problems()
    imported = {module.partition(".")[0] for module in sys.modules.keys() - before}
    wanted = [DISTRIBUTION, *planned.composition.requires, *_used(planned, imported)]
    found = closure(map(Requirement, wanted))
    for name in sorted(found):
        if distribution := found[name]:
            print(_pin(name, distribution))
        else:
            say(f"warning: {name} is needed and is not installed, so it is left out")
    return 0


def _used(planned: Planned, imported: set[str]) -> Iterator[str]:
    """The distributions of the compositions, of the enabled rows' plugins, and of whatever loading those imported."""
    for name in planned.composition.installed:
        yield installed(COMPOSITIONS)[name][0].distribution
    for row in planned.rows:
        if row.state == "enabled" and row.name in installed(PLUGINS):
            yield installed(PLUGINS)[row.name][0].distribution
    owners = packages_distributions()
    for package in imported:
        yield from owners.get(package, ())


def _pin(name: str, distribution: Distribution) -> str:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{folder}"
    if origin:
        say(f"warning: {name} was installed from a folder or a file. Publish it, or hand its wheel over too.")
    return f"{name}=={distribution.version}"
