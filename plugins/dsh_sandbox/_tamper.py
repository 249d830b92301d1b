"""Holding back a reload after a command changed the harness's own files, where the sandbox could not stop it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from .seam import Policy, within

Stamps = dict[Path, tuple[int, ...]]


@dataclass(slots=True)
class Ledger:
    """Kept across reloads."""

    running: dict[object, Stamps] = field(default_factory=dict)
    """For each live command, the files in its reach, as last seen."""
    changed: Stamps = field(default_factory=dict)
    """The files that changed under a command, as it left them."""


def in_reach(sources: Iterable[Path], backend: str, policy: Policy) -> list[Path]:
    """The harness's files that a command might change. The user's edits to the others never need approval."""
    if not backend:
        return list(sources)
    if not policy.writable:
        return []
    real_folder = cache(os.path.realpath)  # most sources share a folder
    reach = []
    for source in sources:
        folder, name = os.path.split(source)
        real = os.path.realpath(source) if os.path.islink(source) else os.path.join(real_folder(folder), name)
        linked = real != str(source)
        if linked and any(within(real_folder(str(up)), policy.writable) for up in source.parents):
            reach.append(source)  # the link itself could be replaced
        elif within(real, policy.writable) and (backend == "landlock" or not _mountable(real, policy)):
            reach.append(source)
    return reach


def _mountable(real: str, policy: Policy) -> bool:
    """Whether a read-only mount covers *real*, which it can only if that or a protected folder above it exists."""
    return os.path.exists(real) or any(within(real, [path]) and path.exists() for path in policy.protected)


@contextmanager
def watching(ledger: Ledger, files: Iterable[Path]) -> Iterator[None]:
    """Lay any change to *files* during the block to a command's charge."""
    key = object()
    ledger.running[key] = {file: _stamp(file) for file in files}
    try:
        yield
    finally:
        _compare(ledger, ledger.running.pop(key))


def veto(ledger: Ledger) -> str | None:
    """Why a reload must wait. A file that was saved again since, by no command, counts as approved."""
    for seen in ledger.running.values():
        _compare(ledger, seen)
    ledger.changed = {file: stamp for file, stamp in ledger.changed.items() if _stamp(file) == stamp}
    if not ledger.changed:
        return None
    return (
        f"{', '.join(sorted(map(str, ledger.changed)))} changed while a command with write access was running, so "
        "this reload needs your approval. Review the change. To accept it, save or `touch` each file while no "
        "command is running, or restart dsh."
    )


def approve(ledger: Ledger) -> None:
    veto(ledger)
    ledger.changed.clear()


def _compare(ledger: Ledger, seen: Stamps) -> None:
    for file, before in seen.items():
        if (now := _stamp(file)) != before:
            ledger.changed[file] = seen[file] = now


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns  # no program can set ctime back
