"""Finding and reading the files of a composition."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path

from .._code.entry_points import COMPOSITIONS, installed
from .._code.saving import cut_in_mid_line, open_for_writing
from .._model.errors import CompositionError, Problem, suggest
from ._value import Value

MAX_BYTES = 4 * 2**20


def is_name(text: str) -> bool:
    """Whether *text* names an installed composition, and not a file."""
    return os.path.basename(text) == text and not text.lower().endswith((".yml", ".yaml", ".json"))


def locate(name: str, at: Value) -> Path:
    """The file of an installed composition. Its own package is not imported."""
    known = installed(COMPOSITIONS)
    if name not in known:
        fix = suggest(name, known) or (
            f" Install its package, and list that under `requires`. Installed: {', '.join(sorted(known))}."
        )
        raise at.error(f"no composition named {name!r} is installed.{fix} For a file, write ./{name}.")
    if len(known[name]) > 1:
        owners = " and ".join(f"{entry.owner} ({entry.file})" for entry in sorted(known[name]))
        raise at.error(f"{owners} both offer the composition {name!r}. Uninstall one, or give the file's path.")
    package, owner = known[name][0].value, known[name][0].owner
    try:
        spec = find_spec(package)
    except Exception:  # finding a subpackage runs its parent's code
        spec = None
    for folder in (spec and spec.submodule_search_locations) or ():
        if (path := Path(folder, f"{name}.yml")).is_file():
            return path
    if not spec:
        fix = "That package cannot be found. Reinstall it, or mend the entry point."
    elif spec.submodule_search_locations is None:
        fix = "That is a module. The entry point must name the package that holds the file."
    else:
        fix = (
            "It was probably built without its package data. With setuptools, add "
            f'`"{package}" = ["*.yml"]` under [tool.setuptools.package-data], then build and install it again.'
        )
    raise at.error(f"{owner} offers the composition {name!r}, but has no {name}.yml in {package!r}. {fix}")


def read(path: Path, at: Value) -> str:
    """The text of *path*, which *at* asked for."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        absent = isinstance(error, FileNotFoundError) and os.access(path.parent, os.R_OK)
        nearby = suggest(path.name, os.listdir(path.parent)) if absent else ""
        cause = getattr(error, "strerror", error)
        raise at.error(f"cannot read {path}: {cause}.{nearby or ' Check the path.'}") from None
    if len(data) > MAX_BYTES:
        raise refusal(path, 1, f"the file is larger than {MAX_BYTES >> 20} MiB, the limit. Split it with `include`.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise refusal(path, line, "this is not UTF-8 text. Save the file as UTF-8.") from None


def refusal(path: Path, line: int, message: str) -> CompositionError:
    return CompositionError([Problem(message, f"{path}:{line}")])


def check_whole(path: Path, text: str, before: str) -> None:
    """Refuse a file that has shrunk from *before* to *text*, and still parses, if it looks half saved."""
    line = text.rstrip("\n").count("\n") + 1
    if cut_in_mid_line(text.encode(), before.encode()):
        raise refusal(path, line, "the file stops part-way through this line, as if half saved. If not, end the line.")
    if open_for_writing(path) or read(path, Value(None)) != text:  # the writer may have finished just now
        raise refusal(path, line, "the file ends here, and is still open for writing. Close it, or save it again.")
