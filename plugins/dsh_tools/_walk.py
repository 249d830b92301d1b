"""Which files a search covers. Without ripgrep, this walk follows the same rules."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from .seam import ToolError

Pattern = tuple[bool, bool, list[str]]
"""Whether it ignores or takes back, whether it is for folders only, and its parts."""
Rules = tuple[int, int, str, list[Pattern]]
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
                if entry.name == ".git" or _ignored(entry.path, is_folder, rules):
                    continue
                if is_folder:
                    folders.append((entry.path + "/", rules))
                elif entry.is_file(follow_symlinks=False):
                    yield entry.path[len(top) :]


def _enter(folder: str, above: list[Rules]) -> list[Rules]:
    # Git's rules stop at the top of a repository.
    rules = [rule for rule in above if rule[0] < 2] if os.path.exists(folder + ".git") else list(above)
    for rank, name in enumerate(_IGNORE_FILES):
        if os.path.isfile(folder + name):
            with suppress(OSError):
                lines = Path(folder + name).read_text("utf-8-sig", "replace").split("\n")
                patterns = [_pattern(line) for line in reversed(lines) if line.strip() and line[0] != "#"]
                rules.append((rank, -len(folder), folder, patterns))
    return sorted(rules, key=lambda rule: rule[:2])


def _pattern(line: str) -> Pattern:
    """A line of an ignore file. It matches an entry itself, never by its parents, unlike pathspec's patterns."""
    glob = re.sub(r"(?<!\\) +$", "", line.removeprefix("!")).replace("[^", "[!")
    glob = re.sub(r"\\(.)", lambda escaped: f"[{escaped[1]}]" if escaped[1] in "*?[" else escaped[1], glob)
    parts = glob.strip("/").split("/") if "/" in glob.rstrip("/") else ["**", glob.rstrip("/")]
    return not line.startswith("!"), glob.endswith("/"), [*parts, "*"] if parts[-1] == "**" else parts


def _ignored(path: str, is_folder: bool, rules: list[Rules]) -> bool:
    for _, _, folder, patterns in rules:
        names = path[len(folder) :].split("/")
        for ignores, folders_only, parts in patterns:
            if (is_folder or not folders_only) and _matches(parts, names):
                return ignores
    return False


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
    if "**" not in parts and len(parts) != len(names):
        return False
    reached = {0}  # how many names the parts so far can account for
    for part in parts:
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatch.fnmatchcase(names[at], part)}
    return len(names) in reached
