"""Finding the file that the model meant, when there is none of the name that it wrote."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from .seam import Invocation, ToolError

_PLAIN_PUNCTUATION = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u200b\u200e\u200f\ufeff"
)
_ALIKE = 0.85
_MAX_PARTS = 100
_NOT_A_NAME = {
    r"\A\s|\s\Z|\n": "has a line end, or a space at one end",
    r"""\A(["'`]).*\1\Z""": "is in quotes",
    r"\Afile:/": "is a URL",
    r"\\": "has a backslash",
    r"\A(\$\([^)]*\)/|\$\{\w+:|%\w+%/)": "starts with something that is not expanded",
    r"/\Z": "ends in /, as a folder does",
}


def located(call: Invocation, written: str) -> Path:
    """The path as written; or, for each part of it that does not exist, the only name that looks the same."""
    path = call.path(written)
    if os.path.lexists(path) or len(path.parts) > _MAX_PARTS:
        return path
    found = Path(path.anchor)
    for name in path.parts[1:]:
        alike = [] if os.path.lexists(found / name) else look_alikes(found, name)
        found /= alike[0] if len(alike) == 1 else name
    return found


def located_to_read(call: Invocation, written: str) -> Path:
    """Like `located`, and it also mends a slip in the working folder's own path. A wrong guess here changes nothing."""
    path = located(call, written)
    meant = miscopied(call, path)
    return meant if meant and os.path.exists(meant) else path


def check_new_name(written: str) -> None:
    """Raises `ToolError` for a path that is legal, but would make a file that nobody meant."""
    for pattern, fault in _NOT_A_NAME.items():
        if re.search(pattern, written):
            raise ToolError(f"The path {written!r} {fault}. Give a file's plain path, such as src/app.py.")


def look_alikes(folder: Path, name: str) -> list[str]:
    """The names in *folder* that differ from *name* only in kinds of space, quote or dash, or in Unicode's form."""
    wanted = appearance(name)
    with suppress(OSError):
        return sorted(other for other in os.listdir(folder) if appearance(other) == wanted)
    return []


def appearance(name: str) -> str:
    return name if name.isascii() else unicodedata.normalize("NFKC", name).translate(_PLAIN_PUNCTUATION)


def miscopied(call: Invocation, path: Path) -> Path | None:
    """*path* within the working folder, if it starts with a folder that does not exist and is spelt almost so."""
    if path.is_relative_to(call.cwd) or os.path.exists(path.parent) or os.path.lexists(path):
        return None
    if len(path.parts) > _MAX_PARTS:
        return None
    from difflib import SequenceMatcher

    depth = len(call.cwd.parts)
    starts = [
        above for above in (path, *path.parents) if abs(len(above.parts) - depth) <= 1 and not os.path.exists(above)
    ]
    ranked = [(SequenceMatcher(None, str(start)[:300], str(call.cwd)[:300]).ratio(), start) for start in starts]
    ratio, start = max(ranked, default=(0.0, path))
    return call.cwd / path.relative_to(start) if ratio >= _ALIKE else None


def hint(call: Invocation, path: Path) -> str:
    """A sentence on what may have been meant by *path*, which does not exist; or nothing."""
    if len(path.parts) > _MAX_PARTS:
        return ""
    if alike := look_alikes(path.parent, path.name):
        return f" These look the same: {', '.join(map(ascii, alike))}."
    endings = (call.cwd.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    if meant := miscopied(call, path) or next(filter(os.path.exists, chain(_respelt(call, path), endings)), None):
        return f" Did you mean {os.path.relpath(meant, call.cwd)}? Paths can be relative to the working folder."
    return ""


def _respelt(call: Invocation, path: Path) -> Iterator[Path]:
    """*path* as it may have been before it was put in a message, a command or a URL, or was given another case."""
    from urllib.parse import unquote

    written = str(path).removeprefix(f"{call.cwd}/").strip().strip("\"'`").removeprefix("@")
    written = re.sub(r"(:\d+){1,2}\Z", "", written)
    for spelling in (re.sub(r"\\(.)", r"\1", written), written.replace("\\", "/"), unquote(written)):
        yield call.cwd / spelling
    with suppress(OSError):
        yield from (path.with_name(name) for name in os.listdir(path.parent) if name.lower() == path.name.lower())
