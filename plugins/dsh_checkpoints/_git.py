"""Git, run on a repository of ours with none of the user's or the project's settings."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .seam import CheckpointError

TIME_LIMIT = 120
SETTINGS = {
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
    "core.quotePath": "false",
    "core.untrackedCache": "true",
    "core.splitIndex": "true",
    "splitIndex.sharedIndexExpire": "now",
    "status.showUntrackedFiles": "all",
    "core.logAllRefUpdates": "false",
    "gc.auto": "0",
    "user.name": "dsh",
    "user.email": "dsh@localhost",
}


@dataclass(frozen=True)
class Git:
    folder: Path
    workspace: Path
    index: Path | None = None
    """Another index than the repository's own, for work on a few files."""

    def __call__(self, *arguments: str, input: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        """The output of one command. Raises `CheckpointError` unless its exit code is in *ok*."""
        program = shutil.which("git")
        if program is None:
            raise CheckpointError("Checkpoints need git, which is not on PATH.")
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": str(self.folder),
            "GIT_WORK_TREE": str(self.workspace),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        settings = SETTINGS
        if self.index:
            env["GIT_INDEX_FILE"] = str(self.index)
            settings = SETTINGS | {"core.splitIndex": "false", "core.untrackedCache": "false"}
        flags = [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]
        command = [program, *flags, *arguments]
        try:
            done = subprocess.run(
                command, input=input, cwd=self.workspace, env=env, capture_output=True, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            raise CheckpointError(f"git took over {TIME_LIMIT} s on {self.workspace}.") from None
        if done.returncode not in ok:
            raise CheckpointError(f"git failed on {self.folder}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def fields(self, *arguments: str, input: bytes = b"", ok: tuple[int, ...] = (0,)) -> list[str]:
        """The output of a command that was given `-z`."""
        return [os.fsdecode(field) for field in self(*arguments, input=input, ok=ok).split(b"\0") if field]

    def word(self, *arguments: str, input: bytes = b"") -> str:
        return self(*arguments, input=input).decode().strip()


def terminated(fields: Iterable[str]) -> bytes:
    """The input of a command that is given `-z`."""
    return b"".join(os.fsencode(field) + b"\0" for field in fields)
