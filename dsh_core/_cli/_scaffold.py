"""`dsh new-plugin NAME`: a package to start from."""

from __future__ import annotations

import keyword
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template

from .._code.entry_points import COMPOSITIONS, DISTRIBUTION, PLUGINS, installed
from .._model.brand import say
from . import _product

DEFAULT_KIND = "plugin"
_SUFFIX = ".txt"
"""Each template has it, so that no tool takes one for code."""


def kinds() -> dict[str, Path]:
    """The folder of templates for each kind. The kernel has its own, and the product adds those that use its seams."""
    folders = [Path(__file__).with_name("_templates"), Path(_product.folder(), "templates")]
    return {kind.name: kind for folder in folders for kind in sorted(folder.iterdir()) if kind.is_dir()}


def new_plugin(name: str, kind: str, folder: Path) -> int:
    """Write the package into `folder/name`. Returns the exit code."""
    target = folder / name
    package = re.sub("[-_]+", "_", name)
    if problem := _problem(name, package, target):
        say(problem)
        return 2
    words = {"name": name, "package": package}
    try:
        for place, template in _templates(kind).items():
            path = target / place.replace("PACKAGE", package).replace("NAME", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(template.read_text("utf-8")).substitute(words), "utf-8")
    except OSError as error:
        say(f"cannot write {error.filename}: {error.strerror}. Run this in another folder.")
        return 1
    python = shlex.quote(sys.executable)
    print(
        f"Wrote {target}. Next:\n\n  cd {name}\n  {python} -m pip install -e '.[test]'\n  {python} -m pytest\n\n"
        f"Its README.md says how to run it. The code is in src/{package}/plugin.py."
    )
    return 0


def _templates(kind: str) -> dict[str, Path]:
    """By its place in the package, each template of the default kind, or the one of *kind* that replaces it."""
    return {
        file.relative_to(folder).as_posix().removesuffix(_SUFFIX).replace("dot-", "."): file
        for folder in (kinds()[DEFAULT_KIND], kinds()[kind])
        for file in sorted(folder.rglob(f"*{_SUFFIX}"))
    }


def _problem(name: str, package: str, target: Path) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 64:
        return f"{name!r} cannot name a package. Use up to 64 lower-case letters, digits and hyphens, as in my-plugin."
    if entries := installed(PLUGINS).get(name):
        return f"{entries[0].owner} already has a plugin named {name!r}. Choose another name."
    if entries := installed(COMPOSITIONS).get(name):
        return f"{entries[0].owner} already has a composition named {name!r}. Choose another name."
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        return f"{target} already exists. Choose another name, or move it away."
    reserved = ("seam", DISTRIBUTION.replace("-", "_"), *keyword.kwlist, *sys.stdlib_module_names)
    if package in reserved or ((spec := find_spec(package)) and spec.origin):
        return f"the name {package!r} is taken in Python. Choose another, such as dsh-{name}-plugin."
    return ""
