"""`@path` in an instruction file, which brings in that file too."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

_MAX_DEPTH = 5
_CODE = r"(?ms)^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|(`+)[^\n]*?\2|<!--.*?-->"
_IMPORT = r"(?<![^\s(\[*\uff08\uff1a])@((?:\\ |[^\s()\u3001\u3002\uff01-\uff1f])+)"
"""It may be in bold, or a link's text. The ranges are of Chinese and Japanese punctuation, which no space follows."""


def imported(
    path: str,
    text: str,
    within: str,
    seen: set[str],
    read: Callable[[str], str | None],
    tell: Callable[[str], None],
    depth: int = 1,
) -> Iterator[tuple[str, str]]:
    """The path and text of each file that *text* brings in, at any depth, less those in *seen*, to which it adds."""
    for written, alone in _mentions(text):
        target = os.path.realpath(os.path.join(os.path.dirname(path), os.path.expanduser(written)))
        problem = f"The import @{written} in {path} was left out"
        if target in seen:
            continue
        if not os.path.isfile(target):
            if alone or written.endswith(".md"):  # anything else is likely a person or a package
                tell(f"{problem}: there is no such file.")
        elif not Path(target).is_relative_to(os.path.realpath(within)):
            tell(f"{problem}: it is outside {within}.")
        elif depth > _MAX_DEPTH:
            tell(f"{problem}: imports may be nested {_MAX_DEPTH} deep.")
        elif inner := read(target):
            seen.add(target)
            yield target.encode(errors="replace").decode(), inner
            yield from imported(target, inner, within, seen, read, tell, depth + 1)


@lru_cache(maxsize=64)
def _mentions(text: str) -> list[tuple[str, bool]]:
    """Each path that follows an `@` outside code, and whether it has a line to itself."""
    if "@" not in text:
        return []
    return [
        (re.sub(r"(?<=\.md)#.*", "", found[1]).rstrip(".,;:!?*]").replace("\\ ", " "), found[0] == line.strip())
        for line in re.sub(_CODE, " ", text.replace("\0", " ")).splitlines()
        for found in re.finditer(_IMPORT, line)
    ]
