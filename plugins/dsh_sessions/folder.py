"""A session's folder: its name and its private files."""

from __future__ import annotations

import os
import re
from io import FileIO
from pathlib import Path

LOG = "events.jsonl"
DRAFT = "draft"
TITLE = "title"


def _escape(match: re.Match[str]) -> str:
    return "~" + match[0].encode("utf-16-be", "surrogatepass").hex("~", 2).upper()


def project_name(cwd: Path) -> str:
    """The name that DSH gives the same folder. Two folders can share one, so trust a log's header."""
    name = re.sub(r"[^A-Za-z0-9._-]", _escape, re.sub(r"[/\\:]+", "-", str(cwd)))
    return f"--{(name.lstrip('-') or 'root')[:251]}--"


def session_name(id: str) -> str:
    """One safe path segment for any id. DSH stops working if a name here looks like a log's."""
    name = re.sub(r"[^A-Za-z0-9._-]|^\.|\.(?=jsonl)", _escape, id)
    if len(name) <= 200:
        return name
    from hashlib import sha256

    return f"{name[:160]}~~{sha256(name.encode()).hexdigest()[:32]}"


def make(folder: Path) -> None:
    if not folder.parent.exists():
        make(folder.parent)
    folder.mkdir(0o700, exist_ok=True)


def private(path: Path, mode: str) -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def write_all(file: FileIO, data: bytes) -> None:
    while data := data[file.write(data) :]:
        pass


def publish(path: Path, data: bytes, *, sync: bool = False) -> None:
    """Make *path* hold *data*, whole or not at all. The caller has the folder's lock."""
    temporary = path.with_name(f"{path.name}.new")
    try:
        with private(temporary, "w") as file:
            write_all(file, data)
            if sync:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise
