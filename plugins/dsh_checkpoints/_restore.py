"""Work out what taking back a run of checkpoints means for each file, and do it."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from uuid import uuid4

from ._config import Config
from ._scan import can_be_saved
from ._store import Change, Changes, File, Store

LINK, PROGRAM = "120000", "100755"


class Net(NamedTuple):
    """The sum of several checkpoints."""

    changes: dict[str, Change]
    shared: set[str]
    """The files that someone else also changed along the way."""


class Plan(NamedTuple):
    changes: dict[str, Change]
    """From each file as it is now to what it should be."""
    edited: set[str]
    """Those of `changes` that would lose someone else's edit."""
    blocked: set[str]
    """Paths that hold something that cannot be saved first, so they are never touched."""


def net(checkpoints: Iterable[tuple[Changes, Collection[str]]]) -> Net:
    """Sum checkpoints, oldest first. Each comes with the files that someone else may have changed during it."""
    total: dict[str, Change] = {}
    shared: set[str] = set()
    for changes, unsure in checkpoints:
        shared.update(unsure)
        for path, change in changes.items():
            earlier = total.get(path)
            seen_twice = change == earlier  # by a turn, and by a subagent in the background
            if earlier and earlier.after != change.before and not seen_twice:
                shared.add(path)
            total[path] = Change((earlier or change).before, change.after)
    return Net({path: change for path, change in total.items() if change.before != change.after}, shared)


def plan(store: Store, undone: Net, config: Config) -> Plan:
    found = {path: _look(store.workspace, path) for path in undone.changes}
    files = {path: facts for path, facts in found.items() if facts and not stat.S_ISDIR(facts.st_mode)}
    blocked = {path for path, facts in files.items() if not can_be_saved(store.workspace / path, facts, config)}
    now = store.take_in(files.keys() - blocked)
    changes, edited = {}, set()
    for path, (wanted, expected) in undone.changes.items():
        if path not in blocked and now.get(path) != wanted:
            changes[path] = Change(now.get(path), wanted)
            if now.get(path) != expected or path in undone.shared:
                edited.add(path)
    return Plan(changes, edited, blocked)


def apply(store: Store, changes: Mapping[str, Change]) -> set[str]:
    """Make the changes, and return the paths that something stood in the way of."""
    failed = set()
    # Deletions come first, since a file may be where a folder has to go, or the other way round.
    for path, change in sorted(changes.items(), key=lambda item: item[1].after is not None):
        try:
            if change.after:
                _write(store, path, change.after)
            else:
                _delete(store.workspace, path)
        except OSError:
            failed.add(path)
    return failed


def _folders_to(workspace: Path, path: str) -> list[Path]:
    """The folders between the workspace and the file, outermost first."""
    return [workspace / folder for folder in reversed(PurePosixPath(path).parents[:-1])]


def _look(workspace: Path, path: str) -> os.stat_result | None:
    """What is at *path*. Whatever lies behind a link is not in the workspace."""
    if any(folder.is_symlink() for folder in _folders_to(workspace, path)):
        return None
    try:
        return (workspace / path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _delete(workspace: Path, path: str) -> None:
    (workspace / path).unlink()
    with suppress(OSError):
        for folder in reversed(_folders_to(workspace, path)):
            folder.rmdir()


def _write(store: Store, path: str, file: File) -> None:
    target = store.workspace / path
    for folder in _folders_to(store.workspace, path):
        if folder.is_symlink():
            raise NotADirectoryError(folder)
        folder.mkdir(exist_ok=True)
    present = _look(store.workspace, path)
    if present and stat.S_ISDIR(present.st_mode):
        target.rmdir()
    draft = target.with_name(f".dsh-{uuid4().hex}")
    try:
        if file.mode == LINK:
            draft.symlink_to(os.fsdecode(store.content(file)))
        else:
            draft.touch()
            like = present if present and stat.S_ISREG(present.st_mode) else draft.stat()
            draft.chmod(_permissions(like.st_mode, program=file.mode == PROGRAM) | stat.S_IWUSR)
            draft.write_bytes(store.content(file))
            draft.chmod(_permissions(like.st_mode, program=file.mode == PROGRAM))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _permissions(mode: int, *, program: bool) -> int:
    """Git records only whether a file is a program. If it is, whoever may read it may run it."""
    if bool(mode & stat.S_IXUSR) == program:
        return stat.S_IMODE(mode)
    plain = mode & 0o666
    return plain | (plain & 0o444) >> 2 if program else plain
