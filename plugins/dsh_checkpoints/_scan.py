"""Look at the whole workspace, and find what differs between two such looks."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ._config import Config
from ._git import Git, terminated
from ._store import Change, Store
from .seam import CheckpointError

MANY_FILES = 500
EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"


class Snapshot(NamedTuple):
    commit: str
    skipped: tuple[str, ...]
    """Files that exist, but are too large or cannot be read."""


def scan(store: Store, config: Config, hidden: Sequence[Path]) -> Snapshot:
    """Bring the store's index up to date with the workspace, less the files in *hidden*."""
    secrets = [path.relative_to(store.workspace) for path in hidden if path.is_relative_to(store.workspace)]
    _write_excludes(store, [*config.exclude, *_inherited_patterns(store.workspace), *map(_pattern, secrets)])
    status = _status(store.git)
    changed = [entry[3:] for entry in status if entry[1] != " "]
    if len(changed) > config.max_files:
        raise _too_much(store, f"over {config.max_files:,} files that are not ignored", "maxFiles")

    add, remove, skipped, size = [], [], [], 0
    # The project's .gitignore outranks our excludes, and could let a secret back in.
    prefixes = tuple(f"{secret.as_posix()}/" for secret in secrets)
    for path in changed:
        found = _lstat(os.path.join(store.workspace, path))
        if found is None or stat.S_ISDIR(found.st_mode) or f"{path}/".startswith(prefixes):
            remove.append(path)
        elif can_be_saved(os.path.join(store.workspace, path), found, config):
            add.append(path)
            size += found.st_size
        else:
            remove.append(path)
            skipped.append(path)
    if size > config.max_bytes // 2:
        raise _too_much(store, f"{size:,} bytes that are not ignored", "maxBytes")

    if remove:
        store.git("update-index", "--force-remove", "-z", "--stdin", input=terminated(remove))
    if add:
        flags = _pack_flags(store.git) if len(add) > MANY_FILES else []
        store.git(*flags, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=terminated(add))
    if not status and store.head:
        return Snapshot(store.head, ())
    return Snapshot(store.commit_index(), tuple(skipped))


def between(store: Store, before: Snapshot, after: Snapshot) -> dict[str, Change]:
    """The files that differ, less those that one of the two looks could not see."""
    changes = store.compare(before.commit, after.commit)
    unseen = {*before.skipped, *after.skipped}
    if any(PurePosixPath(path).name == ".gitignore" for path in changes):
        unseen |= _ignored_by(store, before.commit, [path for path, change in changes.items() if not change.before])
    return {path: change for path, change in changes.items() if path not in unseen}


def can_be_saved(path: str | Path, found: os.stat_result, config: Config) -> bool:
    if stat.S_ISLNK(found.st_mode):
        return True
    return stat.S_ISREG(found.st_mode) and found.st_size <= config.max_file_bytes and os.access(path, os.R_OK)


def _status(git: Git) -> list[str]:
    """Git's short status, which here also looks inside submodules and other repositories."""
    entered: set[str] = set()
    while True:
        status = git.fields("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules")
        repositories = {entry[3:] for entry in status if entry.endswith("/")} - entered
        if not repositories:
            return [entry for entry in status if not entry.endswith("/")]
        # Git looks inside another repository only once the index has a file there. This one will show as deleted.
        entries = (f"100644 {EMPTY_BLOB}\t{folder}.dsh-placeholder" for folder in repositories)
        git("update-index", "-z", "--index-info", input=terminated(entries))
        entered |= repositories


def _pack_flags(git: Git) -> list[str]:
    """Settings that put many new files in one pack. Before 2.37, git would make a pack for each."""
    version = tuple(map(int, re.findall(r"\d+", git.word("version"))[:2]))
    return ["-c", "core.bigFileThreshold=1", "-c", "pack.compression=1"] if version >= (2, 37) else []


def _ignored_by(store: Store, commit: str, paths: list[str]) -> set[str]:
    """Those of *paths* that the .gitignore files of *commit* ignore. They may look new, and be old."""
    with TemporaryDirectory(dir=store.folder) as folder:
        rules = Path(folder, "rules")
        rules.mkdir()
        git = Git(store.folder, rules, Path(folder, "index"))
        git("read-tree", commit)
        git("checkout-index", "-z", "--stdin", input=git("ls-files", "-z", ":(glob)**/.gitignore"))
        asked = terminated(f"./{path}" for path in paths)
        ignored = git.fields("check-ignore", "--no-index", "-z", "--stdin", input=asked, ok=(0, 1))
        return {path.removeprefix("./") for path in ignored}


def _inherited_patterns(workspace: Path) -> Iterator[str]:
    """What the repository around a subfolder ignores at any depth."""
    top = next((folder for folder in (workspace, *workspace.parents) if (folder / ".git").exists()), workspace)
    above = [folder / ".gitignore" for folder in reversed(workspace.parents) if folder.is_relative_to(top)]
    for file in filter(Path.is_file, above):
        lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
        yield from (line for line in lines if "/" not in line.removeprefix("**/").removesuffix("/"))


def _pattern(path: Path) -> str:
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path.as_posix())


def _write_excludes(store: Store, patterns: Iterable[str]) -> None:
    (store.folder / "info" / "exclude").write_bytes(os.fsencode("".join(f"{pattern}\n" for pattern in patterns)))


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _too_much(store: Store, what: str, key: str) -> CheckpointError:
    fix = f"Start in a smaller folder, add to its .gitignore, or raise {key} of the row 'checkpoints'."
    return CheckpointError(f"{store.workspace} has {what}. {fix}")
