"""The sandbox seam: a policy that says what may be touched, and a backend that holds commands to it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal, Protocol

from dsh_core import Event, Generation, Point, Service

__all__ = [
    "ACCEPT_CHANGES",
    "APPROVE_RELOAD",
    "GUARDED",
    "HELD_CHANGES",
    "MODES",
    "POLICY",
    "SANDBOX",
    "TERMINALS",
    "HeldChange",
    "Mode",
    "Policies",
    "Policy",
    "Process",
    "Sandbox",
    "SandboxError",
    "Terminal",
    "Terminals",
]

Mode = Literal["read-only", "workspace-write", "danger-full-access"]
"""What tools may write: nothing, the workspace, or anything."""
MODES: tuple[Mode, ...] = ("read-only", "workspace-write", "danger-full-access")
"""From the tightest to the loosest."""
DOTENV_REMEDY = "The user can open the project's .env to tools with `projectEnv: false` on row `credentials`."


def within(path: str | Path, roots: Iterable[str | Path]) -> bool:
    """Whether *path* is one of *roots* or below one. It compares text, at a fraction of `is_relative_to`'s cost."""
    text = str(path)
    for root in map(str, roots):
        if text.startswith(root) and (root.endswith(os.sep) or text[len(root) : len(root) + 1] in ("", os.sep)):
            return True
    return False


class SandboxError(Exception):
    """The policy forbids it, or the sandbox could not start. Nothing was done; the text says why."""

    needs: Path | None = None
    """The path that the user could open for writing, so that it would go through."""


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
    """The writable folder that commands get as `$TMPDIR`. In `read-only` it is all that they can write."""
    _: KW_ONLY
    guarded: tuple[Path, ...] = ()
    """What later runs outside the sandbox, such as Git's hooks: not writable unless the user opens that very path."""
    checkouts: tuple[Path, ...] = ()
    """The Git checkouts that the workspace belongs to, which must stay readable wherever they are."""
    sockets: tuple[Path, ...] = ()
    """The Unix sockets outside the writable folders that commands may connect to, or folders of them."""
    stated: tuple[Path, ...] = ()
    """Those of `protected` and `hidden` that the user's own settings name."""

    def for_reading(self, path: Path) -> Path:
        """*path* with links and `..` resolved. Raises `SandboxError` if it may not be read."""
        try:
            real = path.resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise SandboxError(f"{str(path)!r} is not a usable path: {error}") from None
        memory = real.parts[1:2] == ("proc",) and real.name in ("environ", "mem", "kcore")
        if memory or within(real, self.hidden):
            remedy = f" {DOTENV_REMEDY}" if real.name == ".env" and real not in self.stated else ""
            raise SandboxError(f"{path} holds credentials, which tools cannot read or write.{remedy}")
        return real

    def for_writing(self, path: Path) -> Path:
        """*path* with links and `..` resolved. Raises `SandboxError` if it may not be written."""
        real = self.for_reading(path)
        if within(real, self.protected):
            if within(real, self.stated):
                raise SandboxError(f"{path} is in `protectedPaths`, so tools cannot change it.")
            raise SandboxError(f"{path} is part of the running harness, which tools cannot change.")
        if guard := next((guard for guard in self.guarded if within(real, [guard])), None):
            raise _refusal(f"The sandbox keeps {path} read-only, since it is later run or obeyed outside it.", guard)
        if self.mode != "danger-full-access" and not within(real, self.writable):
            raise _refusal(f"The {self.mode} sandbox does not allow writing to {path}.", _folder_for(real))
        return real


def _folder_for(path: Path) -> Path:
    """The narrowest folder that holds *path*, or would."""
    return path if os.path.isdir(path) else path.parent


def _refusal(text: str, needs: Path) -> SandboxError:
    error = SandboxError(text)
    error.needs = needs
    return error


class Policies(Protocol):
    """Works out the policy for a working folder and a mode."""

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
    """Starts commands under a policy."""

    async def spawn(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Process:
        """Start *argv* with no input. Raises `SandboxError` rather than run it unconfined."""


class Terminal(Process, Protocol):
    """A confined program on a pseudo-terminal of its own. `read` gives what the terminal would show."""

    async def write(self, data: bytes) -> None:
        """Type *data*. It waits while the program takes no more. Raises `OSError` once the terminal has closed."""

    def signal(self, number: int) -> None:
        """Signal the processes in the foreground, as Ctrl-C does."""


class Terminals(Protocol):
    """Starts commands under a policy, on a pseudo-terminal."""

    async def open(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Terminal:
        """Like `Sandbox.spawn`, with a new terminal as the program's input, output and controlling terminal."""


@dataclass(frozen=True, slots=True)
class HeldChange:
    """What commands did to one of the harness's own files. No reload goes ahead until the user accepts it."""

    path: Path
    diff: str
    """In unified form. It is empty if the text is as it was."""
    version: str | None
    """What names the file in just this state, or `None` if it is too large to show, or cannot be read."""
    _: KW_ONLY
    masked: bool = False
    """Whether `diff` has `***` in place of a secret."""


def _check_paths(value: object) -> None:
    if not (isinstance(value, list | tuple) and all(isinstance(path, str) for path in value)):
        raise TypeError('it takes a list of paths within a project, such as [".mcp.json"]')


POLICY = Service[Policies]("sandbox-policy")
"""The service of the row `sandbox-policy`."""
SANDBOX = Service[Sandbox]("sandbox")
"""The service of the row `sandbox`. Provide it to run commands elsewhere, such as in a container."""
TERMINALS = Service[Terminals]("sandbox-terminals")
"""The other service of the row `sandbox`."""
GUARDED = Point[Sequence[str]]("sandbox/guarded", check=_check_paths)
"""Paths within any project that a row later runs or obeys outside the sandbox, such as `.mcp.json`."""
APPROVE_RELOAD = Event[()]("sandbox/approve-reload")
"""Accepts all that commands have written to the harness's own files, seen or not. Prefer `ACCEPT_CHANGES`."""
HELD_CHANGES = Event[()]("sandbox/held-changes")
"""Serial. The answer, if any, is a list of `HeldChange`."""
ACCEPT_CHANGES = Event[Sequence[str]]("sandbox/accept-changes")
"""Emit it with the `version` of each change that the user saw and accepted. One that changed since still waits."""
