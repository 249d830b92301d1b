"""The Git repository, outside the workspace, that holds one workspace's checkpoints.

A checkpoint is a commit of only the files that changed, as they were afterwards. Its parent has them as they were.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from filelock import FileLock

from ._git import Git, terminated
from .seam import CheckpointError

VERSION = 1
REFS = "refs/checkpoints"
# These outrank the project's .gitattributes, so that a file is saved and restored byte for byte.
ATTRIBUTES = "* -text -ident -filter !eol !working-tree-encoding\n"


class File(NamedTuple):
    mode: str
    blob: str


class Change(NamedTuple):
    """`None` stands for no file."""

    before: File | None
    after: File | None


Changes = Mapping[str, Change]


class Store:
    def __init__(self, root: Path, workspace: Path) -> None:
        self.workspace = workspace
        self.folder = root / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]
        self.git = Git(self.folder, workspace)

    @contextmanager
    def opened(self) -> Iterator[Store]:
        """Hold the store against other sessions, and make it if it is new. Raises only `CheckpointError`."""
        try:
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            with lock_of(self.folder):
                self._prepare()
                yield self
        except OSError as error:
            raise CheckpointError(f"{error.filename or self.folder}: {error.strerror}.") from None

    def _prepare(self) -> None:
        if facts := facts_of(self.folder):
            if facts.get("version") != VERSION:
                raise CheckpointError(f"{self.folder} was written by a newer dsh. Upgrade, or delete that folder.")
            # We hold the store, so these can only have been left by a process that was killed.
            for lock in self.folder.glob("*.lock"):
                lock.unlink()
            return
        self.git("init", "--quiet", "--template=")
        (self.folder / "info").mkdir(exist_ok=True)
        (self.folder / "info" / "attributes").write_text(ATTRIBUTES)
        self.note_size(0)

    def note_size(self, size: int) -> None:
        """Record the bytes used, and with the file's time, that the store was used now."""
        draft = self.folder / "store.json.new"
        draft.write_text(json.dumps({"version": VERSION, "workspace": str(self.workspace), "bytes": size}))
        draft.replace(self.folder / "store.json")

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self._prepare()

    @property
    def head(self) -> str | None:
        """The commit of the whole workspace as it was last seen."""
        text = (self.folder / "HEAD").read_text().strip()
        return None if text.startswith("ref:") else text

    def commit_index(self) -> str:
        """Make the index the new `head`, so that the next `git status` has little to say."""
        commit = self.git.word("commit-tree", "-m", "Workspace", self.git.word("write-tree"))
        self.git("update-ref", "--no-deref", "HEAD", commit)
        return commit

    def compare(self, before: str, after: str) -> dict[str, Change]:
        """How two trees or commits differ."""
        fields = self.git.fields("diff-tree", "-r", "-z", "--no-renames", before, after)
        changes = {}
        for facts, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, kind = facts.removeprefix(":").split()
            old, new = File(old_mode, old_blob), File(new_mode, new_blob)
            changes[path] = Change(None if kind == "A" else old, None if kind == "D" else new)
        return changes

    def save(self, changes: Changes) -> str:
        """Keep *changes* as a checkpoint, and return its commit."""
        ref = f"{REFS}/{time.time_ns()}"
        script = []
        for mark, side in enumerate(_sides(changes), start=1):
            script += [f"commit {ref}", f"mark :{mark}", f"committer dsh <> {int(time.time())} +0000", "data 0"]
            script += ["deleteall", *(f"M {file.mode} {file.blob} {_quoted(path)}" for path, file in side.items()), ""]
        return self.git.word("fast-import", "--quiet", input=os.fsencode("\n".join([*script, "get-mark :2\n"])))

    def load(self, commit: str) -> dict[str, Change]:
        if self.git.word("cat-file", "--batch-check=%(objecttype)", input=f"{commit}\n".encode()) != "commit":
            raise CheckpointError(f"A checkpoint is not in {self.folder}. It has expired, or made room for newer ones.")
        return self.compare(f"{commit}^", commit)

    def patch(self, changes: Changes) -> str:
        trees = []
        for side in _sides(changes):
            with self._scratch() as git:
                entries = terminated(f"{file.mode} {file.blob}\t{path}" for path, file in side.items())
                git("update-index", "-z", "--index-info", input=entries)
                trees.append(git.word("write-tree"))
        return self.git("diff-tree", "--patch", "--find-renames", *trees).decode(errors="replace")

    def take_in(self, paths: Iterable[str]) -> dict[str, File]:
        """Store these files of the workspace as they are now."""
        with self._scratch() as git:
            git("update-index", "--add", "-z", "--stdin", input=terminated(paths))
            entries = (entry.split("\t", 1) for entry in git.fields("ls-files", "--stage", "-z"))
            return {path: File(*facts.split()[:2]) for facts, path in entries}

    def content(self, file: File) -> bytes:
        return self.git("cat-file", "blob", file.blob)

    @contextmanager
    def _scratch(self) -> Iterator[Git]:
        with TemporaryDirectory(dir=self.folder) as folder:
            yield Git(self.folder, self.workspace, Path(folder, "index"))


def lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def facts_of(folder: Path) -> dict[str, object]:
    """What a store says of itself; nothing if it is missing or half made."""
    try:
        return dict(json.loads((folder / "store.json").read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _sides(changes: Changes) -> tuple[dict[str, File], dict[str, File]]:
    before = {path: change.before for path, change in changes.items() if change.before}
    after = {path: change.after for path, change in changes.items() if change.after}
    return before, after


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
