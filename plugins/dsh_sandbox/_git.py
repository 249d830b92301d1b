"""Where a workspace's Git repository keeps its data, and which of its files Git runs or obeys.

Git is not asked, since its answer follows files that a command can write. For the same reason, a `.git` file opens
the folder that it names only if that folder names it back.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .seam import within

_MAX_BYTES = 1 << 20


class Repository(NamedTuple):
    checkouts: tuple[str, ...] = ()
    """The top of the checkout, then that of the main one if this is a linked worktree."""
    data: str = ""
    """The folder that a commit writes in."""
    guarded: tuple[str, ...] = ()


def repository_of(workspace: str) -> Repository:
    top = workspace
    while not os.path.lexists(dot_git := os.path.join(top, ".git")):
        if top == (above := os.path.dirname(top)):
            return Repository(guarded=tuple(_obeyed(os.path.join(workspace, ".git"))))
        top = above
    if os.path.isdir(dot_git) and not os.path.islink(dot_git):
        data = dot_git if os.path.isfile(f"{dot_git}/HEAD") else ""
        return Repository((top,), data, tuple(_guarded(dot_git, top, workspace)))

    own = _pointed_at(dot_git, top, r"gitdir: (.+)")
    if own and _pointed_at(f"{own}/gitdir", own, r"(.+)") == dot_git:  # a linked worktree
        common = os.path.dirname(os.path.dirname(own))
        if os.path.basename(os.path.dirname(own)) == "worktrees" and os.path.isdir(f"{common}/objects"):
            main = [os.path.dirname(common)] if os.path.basename(common) == ".git" else []
            guarded = (
                dot_git,
                f"{own}/gitdir",
                *_redirecting(own),
                *_guarded(common, top, workspace),
                *_submodules(own),
            )
            return Repository((top, *main), common, guarded)
    if own and _setting(own, "worktree", own) == top:  # a submodule
        return Repository((top,), own, (dot_git, *_guarded(own, top, workspace)))
    return Repository((top,), guarded=(dot_git, *_obeyed(own)) if own else (dot_git,))


def _guarded(data: str, top: str, workspace: str) -> Iterator[str]:
    yield from _obeyed(data)
    hooks = _setting(data, "hooksPath", top)
    if hooks and not within(workspace, [hooks]):
        yield hooks
    for worktree in _folders_in(f"{data}/worktrees"):
        checkout = _pointed_at(f"{worktree}/gitdir", worktree, r"(.+)")
        if not checkout.startswith(f"{workspace}/"):  # one that a command made inside, it may also remove
            yield from _redirecting(worktree)
    yield from _submodules(data)


def _obeyed(data: str) -> Iterator[str]:
    yield f"{data}/hooks"
    yield f"{data}/config"
    yield from _redirecting(data)


def _redirecting(data: str) -> tuple[str, ...]:
    """The files that would bring in another config."""
    return f"{data}/config.worktree", f"{data}/commondir"


def _submodules(data: str) -> Iterator[str]:
    folders = _folders_in(f"{data}/modules")
    while folders:
        folder = folders.pop()
        if not os.path.isfile(f"{folder}/HEAD"):  # part of a name with a slash
            folders += _folders_in(folder)
            continue
        yield from _obeyed(folder)
        if checkout := _setting(folder, "worktree", folder):
            yield f"{checkout}/.git"
        folders += _folders_in(f"{folder}/modules")


def _setting(data: str, key: str, base: str) -> str:
    return _pointed_at(f"{data}/config", base, rf'(?i)\s*{key}\s*=\s*(?:"([^"]+)"|([^"#;]+?))\s*(?:[#;].*)?')


def _pointed_at(file: str, base: str, pattern: str) -> str:
    """The real path that the last line of *file* to match *pattern* names, or nothing."""
    if not os.path.isfile(file):
        return ""
    try:
        with open(file, "rb", buffering=0) as opened:
            lines = os.fsdecode(opened.read(_MAX_BYTES)).splitlines()
        found = [match[match.lastindex or 0] for match in map(re.compile(pattern).fullmatch, lines) if match]
        return os.path.realpath(os.path.join(base, os.path.expanduser(found[-1]))) if found else ""
    except (OSError, ValueError):
        return ""


def _folders_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []
