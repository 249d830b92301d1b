"""Which files a search covers. Without ripgrep, this walk follows the same rules."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .seam import ToolError

Rules = tuple[int, int, str, Any]
"""One ignore file: its rank (the lowest wins), minus its depth, its folder with a final slash, and its patterns."""
_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore", ".git/info/exclude")


def walk(root: Path, stopped: Callable[[], bool]) -> Iterator[str]:
    """The regular files below *root* that no ignore file excludes, relative to it. Links are not followed."""
    inherited: list[Rules] = []
    for parent in reversed(root.parents):
        inherited = _enter(os.path.join(parent, ""), inherited)
    top = os.path.join(root, "")
    folders = [(top, inherited)]
    while folders and not stopped():
        folder, above = folders.pop()
        rules = _enter(folder, above)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or _ignored(entry.path + "/" * is_folder, rules):
                    continue
                if is_folder:
                    folders.append((entry.path + "/", rules))
                elif entry.is_file(follow_symlinks=False):
                    yield entry.path[len(top) :]


def _enter(folder: str, above: list[Rules]) -> list[Rules]:
    from pathspec import GitIgnoreSpec

    # Git's rules stop at the top of a repository.
    rules = [rule for rule in above if rule[0] < 2] if os.path.exists(folder + ".git") else list(above)
    for rank, name in enumerate(_IGNORE_FILES):
        if os.path.isfile(folder + name):
            patterns: list[Any] = []
            with suppress(OSError):
                for line in Path(folder + name).read_text("utf-8-sig", "replace").split("\n"):
                    with suppress(ValueError, re.error):  # Git skips a malformed pattern too
                        patterns += GitIgnoreSpec.from_lines([line]).patterns
            rules.append((rank, -len(folder), folder, GitIgnoreSpec(patterns)))
    return sorted(rules, key=lambda rule: rule[:2])


def _ignored(path: str, rules: list[Rules]) -> bool:
    verdicts = (spec.check_file(path[len(folder) :]).include for _, _, folder, spec in rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def matcher(glob: str) -> Callable[[str], bool]:
    """A test of relative paths. A glob with no `/` matches a name at any depth; `!` negates; `{a,b}` is either."""
    negated, waiting, globs = glob.startswith("!"), [glob.removeprefix("!")], []
    while waiting:
        one = waiting.pop()
        if braces := re.search(r"\{([^{}]*)\}", one):
            waiting += (one[: braces.start()] + choice + one[braces.end() :] for choice in braces[1].split(","))
        else:
            parts = one.removeprefix("./").split("/") if "/" in one else ["**", one]
            globs.append([part or "**" for part in parts])
        if len(waiting) + len(globs) > 256:
            raise ToolError("The glob has over 256 alternatives.")
    return lambda path: negated != any(_matches(parts, path.split("/")) for parts in globs)


def _matches(parts: list[str], names: list[str]) -> bool:
    if len(parts) == 2 and parts[0] == "**":
        return fnmatch.fnmatchcase(names[-1], parts[1])
    reached = {0}  # how many names the parts so far can account for
    for part in parts:
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatch.fnmatchcase(names[at], part)}
    return len(names) in reached
