"""`dsh new-plugin NAME`: a package to start from."""

from __future__ import annotations

import keyword
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template

from .._code.entry_points import PLUGINS, installed

TEMPLATES = Path(__file__).with_name("_template")
FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "app.yml": "app.yml",
    "gitignore": ".gitignore",
    "init.py": "src/$package/__init__.py",
    "plugin.py": "src/$package/plugin.py",
    "test.py": "tests/test_plugin.py",
}


def new_plugin(name: str, folder: Path) -> int:
    """Write the package into `folder/name`. Returns the exit code."""
    target = folder / name
    package = re.sub("[-_]+", "_", name)
    if problem := _problem(name, package, target):
        print(f"dsh: {problem}", file=sys.stderr)
        return 2
    words = {"name": name, "package": package}
    try:
        for template, place in FILES.items():
            path = target / Template(place).substitute(words)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (TEMPLATES / f"{template}.txt").read_text("utf-8")
            path.write_text(Template(text).substitute(words), "utf-8")
    except OSError as error:
        print(f"dsh: cannot write {error.filename}: {error.strerror}. Run this in another folder.", file=sys.stderr)
        return 1
    python = shlex.quote(sys.executable)
    print(
        f"Wrote {target}. Next:\n\n  cd {name}\n  {python} -m pip install -e '.[test]'\n  {python} -m pytest\n"
        f"  dsh --profile app.yml --watch    # then edit src/{package}/plugin.py"
    )
    return 0


def _problem(name: str, package: str, target: Path) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 64:
        return f"{name!r} cannot name a package. Use up to 64 lower-case letters, digits and hyphens, as in my-plugin."
    if entries := installed(PLUGINS).get(name):
        return f"{entries[0].owner} already has a plugin named {name!r}. Choose another name."
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        return f"{target} already exists. Choose another name, or move it away."
    reserved = keyword.iskeyword(package) or package in ("seam", "dsh_py", *sys.stdlib_module_names)
    if reserved or ((spec := find_spec(package)) and spec.origin):
        return f"the name {package!r} is taken in Python. Choose another, such as dsh-{name}-plugin."
    return ""
