"""Waiting for a program that changes many files as one: Git, or pip.

Between two of its files the disk can hold still for seconds, in a state that nobody meant.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from .._code.entry_points import site_folders

GIT = 10.0
"""An older lock is a crashed Git's, or that of one that waits for a commit message or for a conflict to be resolved."""
PIP = 60.0
"""The same for what pip has set aside."""
_GIT_AT_WORK = ("index.lock", "rebase-merge", "rebase-apply", "sequencer")
"""The lock lasts from the first file of a checkout, merge or reset to the last. The folders last through all the
commits of a rebase or a cherry-pick, and change with each."""


async def writers_done(files: Iterable[Path]) -> None:
    """Return once Git is not at work on any of *files*, and pip is not replacing a package."""
    locks = list(_git_locks(files))
    while any(_age(lock) < GIT for lock in locks) or any(_age(stash) < PIP for stash in _pip_stashes()):
        await anyio.sleep(0.02)


def _git_locks(files: Iterable[Path]) -> Iterator[Path]:
    """What is there while Git is at work, in each repository that holds one of *files*."""
    folders = set()
    for folder in map(os.path.realpath, {os.path.dirname(file) for file in files}):
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    for git in (os.path.join(folder, ".git") for folder in folders):
        if os.path.isdir(git):
            yield from (Path(git, name) for name in _GIT_AT_WORK)
        elif os.path.isfile(git):  # in a worktree or a submodule, it says where the real one is
            with suppress(OSError):
                real = os.fsdecode(Path(git).read_bytes().removeprefix(b"gitdir:").strip())
                yield from (Path(git).parent / real / name for name in _GIT_AT_WORK)


def _pip_stashes() -> Iterator[Path]:
    """pip renames the old version to `~name`, and removes that when the new one is whole."""
    for folder in site_folders():
        yield from (Path(folder, name) for name in os.listdir(folder) if name.startswith("~"))


def _age(path: Path) -> float:
    try:
        return abs(time.time() - os.stat(path).st_ctime)
    except (OSError, ValueError):
        return float("inf")
