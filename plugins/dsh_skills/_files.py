"""Finding and reading the files that feed the prompt. Each is looked at on every step, and read when it changes."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from dsh_core import Context, Generation, home
from dsh_sandbox.seam import POLICY, SandboxError

T = TypeVar("T")


def homes(ctx: Context, dsh: str | None, agents: str | None) -> tuple[Path, Path]:
    """`$DSH_HOME` and the folder shared with other agents, unless a row's config names others."""
    shared = Path(os.environ.get("DSH_AGENTS_HOME") or "~/.agents").expanduser().absolute()
    return ctx.path(dsh, "dshHome") if dsh else home(), ctx.path(agents, "agentsHome") if agents else shared


class Reader(Generic[T]):
    """Reads text files through *parse*, which raises `ValueError` for a bad one. The user is told of that once."""

    def __init__(self, parse: Callable[[Path, str], T], limit: int, told: set[str]) -> None:
        self._parse = parse
        self._limit = limit
        self._told = told
        self._cache: dict[str, tuple[object, T | None]] = {}

    def read(self, gen: Generation, cwd: Path, path: str) -> T | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError) or os.path.islink(path):
                self.tell(f"Skipped {path}: {error.strerror}.")
            return None
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if path not in self._cache or self._cache[path][0] != stamp:
            self._cache[path] = stamp, self._load(gen, cwd, Path(path), status)
        return self._cache[path][1]

    def tell(self, problem: str) -> None:
        if problem not in self._told:
            import logging

            self._told.add(problem)
            logging.getLogger("dsh").warning("%s", printable(problem))

    def _load(self, gen: Generation, cwd: Path, path: Path, status: os.stat_result) -> T | None:
        try:
            if policies := gen.get(POLICY):  # a cloned repository may hold a link to the user's keys
                policies.resolve(gen, cwd).for_reading(path)
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("it is not a regular file")
            if status.st_size > self._limit:
                raise ValueError(f"it has {status.st_size:,} bytes, and the limit is {self._limit:,}")
            return self._parse(path, path.read_text("utf-8-sig"))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            self.tell(f"Skipped {path}: line {line} is not UTF-8. Save the file as UTF-8.")
        except (OSError, ValueError, SandboxError) as error:
            self.tell(f"Skipped {path}: {str(getattr(error, 'strerror', error)).rstrip('.')}.")
        return None


def printable(text: str) -> str:
    """*text* less the lone surrogates that an undecodable file name holds."""
    return text.encode(errors="replace").decode()
