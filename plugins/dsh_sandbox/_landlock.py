"""A policy as Landlock rules, which need nothing installed.

A restriction is permanent, and binds the calling thread and its children: so a throwaway thread starts the command.
It takes on two layers. One says what may be written, and is cheap to make for each command. The other hides secrets,
which takes a rule for every neighbour of each, so it is kept.
"""

from __future__ import annotations

import ctypes
import os
import struct
import subprocess
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from weakref import finalize

from ._process import Launch
from ._sockets import NAME_SERVICES
from .seam import Policy, SandboxError, within

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _CHANGE_FOLDER, _REFER, _TRUNCATE, _CONNECT_UNIX = 0x2, 0x4, 0x1FF0, 0x2000, 0x4000, 0x10000
_TCP, _UDP = 0x3, 0xC
_ABSTRACT_SOCKETS, _SIGNALS = 0x1, 0x2
_NO_NEW_PRIVS, _CAPABILITIES_V3 = 38, 0x20080522
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts")
_KEPT_LAYERS = 8
_CLOCK_TICK_NS = 20_000_000
_PIN_SECONDS = 60

_libc = ctypes.CDLL(None, use_errno=True)


@cache
def abi() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError as error:
        raise SandboxError(f"this kernel does not offer it ({error.strerror})") from None


def unhidden(policy: Policy) -> list[Path]:
    """The secrets that stay readable: Landlock cannot take a file out of a folder that it grants."""
    return [path for path in policy.hidden if within(path, policy.writable) and path.exists()]


def unprotected(policy: Policy) -> list[Path]:
    """The paths that the user asked to protect, and that stay writable."""
    return [path for path in policy.stated if path not in policy.hidden and within(path, policy.writable)]


class Ruleset:
    def __init__(self, files: int, network: int = 0, scopes: int = 0) -> None:
        self.fd = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", files, network, scopes), 24, 0)
        self.close = finalize(self, os.close, self.fd)

    def allow(self, paths: Iterable[str | Path], rights: int) -> None:
        for path in paths:
            with suppress(OSError):  # what cannot be allowed stays forbidden
                fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                try:
                    _call("syscall", _ADD_RULE, self.fd, 1, struct.pack("=Qi", rights, fd), 0)
                finally:
                    os.close(fd)


class _AllBut:
    """The layer that lets everything but some secrets be read. Landlock can only allow, never deny."""

    def __init__(self, secrets: frozenset[Path]) -> None:
        above = {folder for secret in secrets for folder in secret.parents}
        self._secrets = secrets
        self._folders = [folder for folder in above if not within(folder, secrets)]
        self._skipped = set(map(str, above | secrets))
        self._identity: object = None

    def current(self) -> Ruleset:
        # A rule follows a file through a rename, so a granted file that became a secret would stay readable.
        identity = [_stamp(secret) for secret in self._secrets], [_stamp(folder)[0] for folder in self._folders]
        # A rule also keeps a deleted file's space from being freed.
        if identity != self._identity or (self._pins_deleted and time.monotonic() > self._made + _PIN_SECONDS):
            self._identity = identity
            self._start_afresh()
        for folder in self._folders:
            self._catch_up(folder)
        return self._rules

    def _start_afresh(self) -> None:
        refer = _REFER if abi() >= 2 else 0  # a layer that is silent on it forbids every move between folders
        self._rules = Ruleset(_READ_FILE | refer)
        self._rules.allow(["/"], refer)
        self._made = time.monotonic()
        self._pins_deleted = False
        self._listed: dict[Path, tuple[int, int]] = {}
        self._granted: dict[Path, set[tuple[str, int]]] = {}

    def _catch_up(self, folder: Path) -> None:
        stamp = _stamp(folder)
        if self._listed.get(folder) == stamp:
            return
        if stamp[1] < time.time_ns() - _CLOCK_TICK_NS:  # else another change could still get the same time
            self._listed[folder] = stamp
        with suppress(OSError), os.scandir(folder) as entries:
            present = {(e.path, e.inode()) for e in entries if e.path not in self._skipped and not e.is_symlink()}
            granted = self._granted.get(folder, set())
            self._rules.allow((path for path, _ in present - granted), _READ_FILE)
            self._pins_deleted |= not granted <= present
            self._granted[folder] = present


class SecretLayers:
    """The layers that were used last, by the secrets that they hide."""

    def __init__(self) -> None:
        self._layers: dict[frozenset[Path], _AllBut] = {}
        self._lock = threading.Lock()

    def hiding(self, secrets: frozenset[Path]) -> Ruleset:
        """It may list large folders, so call it in a worker thread."""
        with self._lock:
            layer = self._layers.pop(secrets) if secrets in self._layers else _AllBut(secrets)
            self._layers[secrets] = layer
            if len(self._layers) > _KEPT_LAYERS:
                del self._layers[next(iter(self._layers))]
            return layer.current()


def secrets_of(policy: Policy) -> frozenset[Path]:
    """Those that exist, and that Landlock can hide."""
    return frozenset(path for path in policy.hidden if os.path.exists(path)).difference(unhidden(policy))


def launch(policy: Policy, hiding: Ruleset | None, start: Launch) -> subprocess.Popen[bytes]:
    # The thread shares the harness's memory, so it is joined here, before the command is told to go.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_confined, policy, hiding, start).result()


def _confined(policy: Policy, hiding: Ruleset | None, start: Launch) -> subprocess.Popen[bytes]:
    version = abi()
    if not policy.network and version < 4:
        raise SandboxError("it needs Linux 6.7 to switch the network off")
    write = _WRITE_FILE | _CHANGE_FOLDER | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    connect = _CONNECT_UNIX if version >= 9 else 0
    network = 0 if policy.network else _TCP | (_UDP if version >= 10 else 0)
    rules = Ruleset(write | connect, network, _ABSTRACT_SOCKETS | _SIGNALS if version >= 6 else 0)
    try:
        rules.allow([*policy.writable, "/dev/shm"] if policy.writable else [], write | connect)
        rules.allow([policy.scratch] if policy.scratch else [], write | connect)
        rules.allow([*policy.sockets, *NAME_SERVICES], connect)
        files = [root for root in policy.writable if os.path.isfile(root)]  # a file takes no right of a folder's
        rules.allow([*_DEVICES, *files], write & (_WRITE_FILE | _TRUNCATE))
        _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
        _call("capset", struct.pack("Ii", _CAPABILITIES_V3, 0), bytes(24))  # or root could read the harness's memory
        for layer in filter(None, (rules, hiding)):
            _call("syscall", _RESTRICT_SELF, layer.fd, 0)
    finally:
        rules.close()
    return start()


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0
    return status.st_ino, status.st_ctime_ns


def _call(function: str, *args: int | bytes) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
