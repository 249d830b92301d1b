"""A policy as Landlock rules, which need nothing installed.

A restriction is permanent, and binds the calling thread and its children: so a throwaway thread starts the command.
"""

from __future__ import annotations

import ctypes
import os
import struct
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ._process import Launch
from .seam import Policy, SandboxError

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE = 0x2, 0x4, 0x1FF0, 0x2000, 0x4000
_TCP, _UDP = 0x3, 0xC
_ABSTRACT_SOCKETS, _SIGNALS = 0x1, 0x2
_NO_NEW_PRIVS, _CAPABILITIES_V3 = 38, 0x20080522
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts")

_libc = ctypes.CDLL(None, use_errno=True)


def launch(policy: Policy, start: Launch) -> subprocess.Popen[bytes]:
    # The thread shares the harness's memory, so it is joined here, before the command is told to go.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_confined, policy, start).result()


def unhidden(policy: Policy) -> list[Path]:
    """The secrets that stay readable: Landlock cannot take a file out of a folder that it grants."""
    return [path for path in policy.hidden if any(map(path.is_relative_to, policy.writable)) and path.exists()]


def _confined(policy: Policy, start: Launch) -> subprocess.Popen[bytes]:
    try:
        abi = _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError as error:
        raise SandboxError(f"this kernel does not offer it ({error.strerror})") from None
    if not policy.network and abi < 4:
        raise SandboxError("it needs Linux 6.7 to switch the network off")
    secrets = {path for path in policy.hidden if os.path.exists(path)}.difference(unhidden(policy))
    write = _WRITE_FILE | _CHANGE_FOLDER | (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    files = write | (_READ_FILE if secrets else 0)
    network = 0 if policy.network else _TCP | (_UDP if abi >= 10 else 0)
    scopes = _ABSTRACT_SOCKETS | _SIGNALS if abi >= 6 else 0
    rules = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", files, network, scopes), 24, 0)
    try:
        _allow(rules, [*policy.writable, "/dev/shm"] if policy.writable else [], write)
        _allow(rules, _DEVICES, write & (_WRITE_FILE | _TRUNCATE))
        _allow(rules, list(_all_but(secrets)), _READ_FILE)
        _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24))  # or root could read the harness's memory
        _call("syscall", _RESTRICT_SELF, rules, 0)
    finally:
        os.close(rules)
    return start()


def _all_but(secrets: set[Path]) -> Iterator[str]:
    """The fewest paths that cover everything else. Landlock can only allow, never deny."""
    above = {folder for secret in secrets for folder in secret.parents}
    skipped = set(map(str, above | secrets))
    for folder in above:
        if secrets.isdisjoint((folder, *folder.parents)):
            with suppress(OSError), os.scandir(folder) as entries:
                yield from (entry.path for entry in entries if entry.path not in skipped and not entry.is_symlink())


def _allow(rules: int, paths: Sequence[str | Path], rights: int) -> None:
    for path in paths:
        with suppress(OSError):  # what cannot be allowed stays forbidden
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                _call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, fd), 0)
            finally:
                os.close(fd)


def _call(function: str, *args: int | bytes) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
