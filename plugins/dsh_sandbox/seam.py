"""The sandbox seam: a policy that says what may be touched, and a backend that holds commands to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from dsh_core import Event, Generation, Service

__all__ = ["APPROVE_RELOAD", "POLICY", "SANDBOX", "Mode", "Policies", "Policy", "Process", "Sandbox", "SandboxError"]

Mode = Literal["read-only", "workspace-write", "danger-full-access"]
MODES: tuple[Mode, ...] = ("read-only", "workspace-write", "danger-full-access")
"""From the tightest to the loosest."""


class SandboxError(Exception):
    """The policy forbids it, or the sandbox could not start. Nothing was done; the text says why."""


@dataclass(frozen=True, slots=True)
class Policy:
    """All paths are resolved."""

    mode: Mode
    workspace: Path
    network: bool = True
    writable: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()
    """The running harness's own files: not writable, even inside a writable folder."""
    hidden: tuple[Path, ...] = ()
    """Files that hold secrets: not readable."""
    scratch: Path | None = None
    """The writable folder that commands get as `$TMPDIR`."""

    def for_reading(self, path: Path) -> Path:
        """*path* with links and `..` resolved. Raises `SandboxError` if it may not be read."""
        try:
            real = path.resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise SandboxError(f"{str(path)!r} is not a usable path: {error}") from None
        memory = real.parts[1:2] == ("proc",) and real.name in ("environ", "mem", "kcore")
        if memory or any(real.is_relative_to(secret) for secret in self.hidden):
            raise SandboxError(f"{path} holds credentials, which tools cannot read.")
        return real

    def for_writing(self, path: Path) -> Path:
        """*path* with links and `..` resolved. Raises `SandboxError` if it may not be written."""
        real = self.for_reading(path)
        if any(real.is_relative_to(own) for own in self.protected):
            raise SandboxError(f"{path} is part of the running harness, which tools cannot change.")
        if self.mode != "danger-full-access" and not any(real.is_relative_to(r) for r in self.writable):
            raise SandboxError(f"The {self.mode} sandbox does not allow writing to {path}.")
        return real


class Policies(Protocol):
    def resolve(self, gen: Generation, cwd: Path, mode: Mode | None = None) -> Policy:
        """The policy for an agent working in *cwd*. *mode* overrides the configured one."""


class Process(Protocol):
    """A confined command. It and its descendants die with this process, even on `kill -9`."""

    async def read(self) -> bytes:
        """The next piece of standard output and error, merged; empty once every writer has closed it."""

    async def wait(self) -> int:
        """The command's exit code. Death by a signal is 128 plus its number."""

    async def aclose(self) -> None:
        """Kill whatever is left of it, and release its pipes. Safe to call twice, and while cancelled."""


class Sandbox(Protocol):
    async def spawn(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Process:
        """Start *argv* with no input. Raises `SandboxError` rather than run it unconfined."""


POLICY = Service[Policies]("sandbox-policy")
SANDBOX = Service[Sandbox]("sandbox")
APPROVE_RELOAD = Event[()]("sandbox/approve-reload")
"""Emit it when the user accepts what commands wrote to the harness's own files. The next reload goes ahead."""
