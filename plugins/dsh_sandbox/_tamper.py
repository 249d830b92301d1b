"""Holding back a reload after a command changed the harness's own files, where the sandbox could not stop it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from dsh_core import Report, mask

from .seam import HeldChange, Policy, within

Stamp = tuple[int, ...]
Stamps = dict[Path, Stamp]
_MAX_SHOWN_BYTES = 1 << 18
_CLOCK_SLACK_NS = 20_000_000
"""A file's time may lag the clock by a tick."""


@dataclass(slots=True)
class Ledger:
    """Kept across reloads."""

    running: dict[object, Stamps] = field(default_factory=dict)
    """For each live command, the files in its reach, as last seen."""
    changed: Stamps = field(default_factory=dict)
    """The files that changed under a command, as it left them."""
    originals: dict[Path, tuple[Stamp, bytes | None]] = field(default_factory=dict)
    """What each file held before any change that still waits."""
    first_command: int = 0
    """When the first command with a file in its reach began, in nanoseconds."""
    reviewed_sources: frozenset[Path] | None = None
    """From an acceptance until the next commit, the files that the harness was known to have."""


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
    _catch_up(ledger)
    ledger.running[key] = stamps = {file: _stamp(file) for file in _with_matches(files)}
    if stamps and not ledger.first_command:
        ledger.first_command = time.time_ns() - _CLOCK_SLACK_NS
    for file, stamp in stamps.items():
        if file not in ledger.changed and (file not in ledger.originals or ledger.originals[file][0] != stamp):
            ledger.originals[file] = stamp, _content(file)
    try:
        yield
    finally:
        _compare(ledger, ledger.running.pop(key))


def veto(ledger: Ledger) -> str | None:
    """Why a reload must wait."""
    _catch_up(ledger)
    if not ledger.changed:
        return None
    return (
        f"{', '.join(sorted(map(str, ledger.changed)))} changed while a command with write access was running, so "
        "this reload needs your approval. Review the change. To accept it, save or `touch` each file while no "
        "command is running, or restart dsh."
    )


def veto_what_was_read(ledger: Ledger, sources: frozenset[Path]) -> str | None:
    """An accepted change may bring in a file that no command was watched for. That has to be seen too."""
    if ledger.reviewed_sources is not None:
        for file in sources - ledger.reviewed_sources:
            if (stamp := _stamp(file)) and stamp[-1] >= ledger.first_command:
                ledger.changed[file] = stamp
                ledger.originals.pop(file, None)
        ledger.reviewed_sources |= sources
    return veto(ledger)


def held(ledger: Ledger) -> list[HeldChange]:
    _catch_up(ledger)
    return [_change(ledger, file) for file in sorted(ledger.changed)]


def accept(ledger: Ledger, versions: Iterable[str], sources: frozenset[Path]) -> None:
    _catch_up(ledger)
    shown = set(versions)
    for file in [file for file, stamp in ledger.changed.items() if _version(file, stamp) in shown]:
        del ledger.changed[file]
        ledger.reviewed_sources = (ledger.reviewed_sources or sources) | {file}


def approve(ledger: Ledger) -> None:
    _catch_up(ledger)
    ledger.changed.clear()
    ledger.reviewed_sources = None


def reported(ledger: Ledger, report: Report) -> None:
    if report.kind == "reload":
        ledger.reviewed_sources = None


def _catch_up(ledger: Ledger) -> None:
    """A file that was saved again since, by no command, counts as approved."""
    for seen in ledger.running.values():
        _compare(ledger, seen)
    ledger.changed = {file: stamp for file, stamp in ledger.changed.items() if _stamp(file) == stamp}


def _change(ledger: Ledger, file: Path) -> HeldChange:
    from difflib import unified_diff

    _, before = ledger.originals.get(file, ((), b""))
    after = _content(file)  # read after its stamp was, so a write in between makes the version useless
    if before is None or after is None:
        return HeldChange(file, "", None)
    old, new = (content.decode("utf-8", "backslashreplace").splitlines() for content in (before, after))
    target = str(file) if ledger.changed[file] else "/dev/null"
    diff = "\n".join(unified_diff(old, new, str(file), target, lineterm=""))
    shown = mask(diff)
    return HeldChange(file, shown, _version(file, ledger.changed[file]), masked=shown != diff)


def _version(file: Path, stamp: Stamp) -> str:
    return ":".join(map(str, (*stamp, file)))


def _content(file: Path) -> bytes | None:
    """Empty if there is no such file, and `None` if it cannot be shown."""
    try:
        if not file.is_file():  # reading a pipe would wait for ever
            return None if file.exists() else b""
        return file.read_bytes() if file.stat().st_size <= _MAX_SHOWN_BYTES else None
    except OSError:
        return None


def _compare(ledger: Ledger, seen: Stamps) -> None:
    for file in _with_matches(seen):
        if (now := _stamp(file)) != seen.get(file, ()):
            ledger.changed[file] = seen[file] = now


def _with_matches(sources: Iterable[Path]) -> list[Path]:
    """A source such as `commands/*.py` stands for the files that match it, which a command may add to."""
    files = list(sources)
    return files + [
        file for source in files if source.name.startswith("*.") for file in source.parent.glob(source.name)
    ]


def _stamp(file: Path) -> Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_ctime_ns  # no program can set ctime back
