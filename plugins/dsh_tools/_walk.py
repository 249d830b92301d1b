"""Which files a search covers. Without ripgrep, this walk follows the same rules."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from .seam import ToolError

_IGNORE_FILES = (".rgignore", ".ignore", ".gitignore", ".git/info/exclude")
"""The first wins."""
_GITS_OWN = 2
"""From this one on, the files are Git's, whose rules stop at the top of a repository."""


class _Pattern(NamedTuple):
    """A line of an ignore file. It matches an entry itself, never by its parents, unlike pathspec's patterns."""

    line: int
    ignores: bool
    folders_only: bool
    parts: list[str]


class _ByName:
    """Patterns by their last part, so that a name is tried only against the few that it could match."""

    def __init__(self, patterns: Sequence[_Pattern]) -> None:
        self._exact: dict[str, list[_Pattern]] = {}
        self._by_start: dict[str, list[_Pattern]] = {}
        self._by_end: dict[str, list[_Pattern]] = {}
        self._others: list[_Pattern] = []
        for pattern in patterns:
            start, *wild = re.split(r"[*?\[\]]", pattern.parts[-1])
            if not wild:
                self._exact.setdefault(start, []).append(pattern)
            elif len(wild[-1]) >= 2:
                self._by_end.setdefault(wild[-1][-2:], []).append(pattern)
            elif len(start) >= 2:
                self._by_start.setdefault(start[:2], []).append(pattern)
            else:
                self._others.append(pattern)
        self._any_other = re.compile("|".join(fnmatch.translate(p.parts[-1]) for p in self._others) or "(?!)").match

    def matching(self, name: str) -> list[_Pattern]:
        likely = [*self._by_end.get(name[-2:], ()), *self._by_start.get(name[:2], ())]
        if self._any_other(name):
            likely += self._others
        return [*self._exact.get(name, ()), *(p for p in likely if fnmatch.fnmatchcase(name, p.parts[-1]))]


class _IgnoreFile:
    def __init__(self, rank: int, folder: str, text: str) -> None:
        self.rank = rank
        self.folder = folder
        lines = enumerate(text.split("\n"))
        self._patterns = _ByName([_pattern(n, line) for n, line in lines if line.strip() and line[0] != "#"])
        self._last_folder = ""
        self._applies: dict[int, bool] = {}

    def verdict(self, folder: str, name: str, is_folder: bool) -> bool | None:
        """Whether the last line that matches ignores the entry; `None` if none does."""
        if not (candidates := self._patterns.matching(name)):
            return None
        if folder != self._last_folder:
            self._last_folder, self._applies = folder, {}
        for pattern in sorted(candidates, reverse=True):
            if pattern.line not in self._applies:
                self._applies[pattern.line] = _matches(pattern.parts[:-1], folder[len(self.folder) :].split("/")[:-1])
            if self._applies[pattern.line] and (is_folder or not pattern.folders_only):
                return pattern.ignores
        return None


def walk(root: Path, stopped: Callable[[], bool], within: Sequence[str] = ()) -> Iterator[str]:
    """The regular files below *root* that no ignore file excludes, relative to it. Links are not followed.

    Only paths that start with the names *within* are visited.
    """
    inherited: list[_IgnoreFile] = []
    for parent in reversed(root.parents):
        inherited = _enter(os.path.join(parent, ""), inherited)
    top = os.path.join(root, "")
    folders = [(top, inherited, 0)]
    while folders and not stopped():
        folder, above, depth = folders.pop()
        files = _enter(folder, above)
        only = within[depth] if depth < len(within) else None
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == ".git" or (only and entry.name != only):
                    continue
                is_folder = entry.is_dir(follow_symlinks=False)
                if _ignored(folder, entry.name, is_folder, files):
                    continue
                if is_folder:
                    folders.append((entry.path + "/", files, depth + 1))
                elif entry.is_file(follow_symlinks=False):
                    yield entry.path[len(top) :]


def _enter(folder: str, above: list[_IgnoreFile]) -> list[_IgnoreFile]:
    """The ignore files that count in *folder*, the strongest first."""
    is_top = os.path.exists(folder + ".git")
    files = [file for file in above if not is_top or file.rank < _GITS_OWN]
    for rank, name in enumerate(_IGNORE_FILES):
        if os.path.isfile(folder + name):
            with suppress(OSError):
                files.append(_IgnoreFile(rank, folder, Path(folder + name).read_text("utf-8-sig", "replace")))
    return sorted(files, key=lambda file: (file.rank, -len(file.folder)))


def _pattern(number: int, line: str) -> _Pattern:
    glob = _for_fnmatch(re.sub(r"(?<!\\) +$", "", line.removeprefix("!")))
    parts = glob.strip("/").split("/") if "/" in glob.rstrip("/") else ["**", glob.rstrip("/")]
    return _Pattern(number, not line.startswith("!"), glob.endswith("/"), [*parts, "*"] if parts[-1] == "**" else parts)


def _ignored(folder: str, name: str, is_folder: bool, files: list[_IgnoreFile]) -> bool:
    for file in files:
        if (verdict := file.verdict(folder, name, is_folder)) is not None:
            return verdict
    return False


def fixed_start(glob: str) -> list[str]:
    """The names that every path which matches *glob* starts with."""
    if "/" not in glob or glob.startswith("!"):
        return []
    return list(takewhile(lambda name: name and not re.search(r"[*?\[{\\]", name), glob.removeprefix("./").split("/")))


def matcher(glob: str) -> Callable[[str], bool]:
    """A test of relative paths. A glob with no `/` matches a name at any depth; `!` negates; `{a,b}` is either."""
    negated, waiting, globs = glob.startswith("!"), [glob.removeprefix("!")], []
    while waiting:
        one = waiting.pop()
        if braces := re.search(r"\{([^{}]*)\}", one):
            choices = re.split(", ?", braces[1])
            waiting += (one[: braces.start()] + choice + one[braces.end() :] for choice in choices)
        else:
            for reading in _readings(one):
                parts = reading.removeprefix("./").split("/") if "/" in reading else ["**", reading]
                globs.append([part or "**" for part in parts])
        if len(waiting) + len(globs) > 256:
            raise ToolError("The glob has over 256 alternatives.")
    return lambda path: negated != any(_matches(parts, path.split("/")) for parts in globs)


def _readings(glob: str) -> set[str]:
    """What a glob with no braces may mean. `[id]` is also a folder's name, and `*.py,*.ts` a list."""
    listed = re.split(", ?", glob) if "/" not in glob else []
    return {glob.replace("[", "[[]"), *(_for_fnmatch(one) for one in (glob, *filter(None, listed)))}


def _for_fnmatch(glob: str) -> str:
    """It has no backslash, and only `!` negates a set."""
    glob = glob.replace("[^", "[!")
    return re.sub(r"\\(.)", lambda escaped: f"[{escaped[1]}]" if escaped[1] in "*?[" else escaped[1], glob)


def _matches(parts: list[str], names: list[str]) -> bool:
    if len(parts) == 2 and parts[0] == "**" and names:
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
