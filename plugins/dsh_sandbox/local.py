"""Row `sandbox`: runs commands on this machine, held to a policy by the operating system."""

from __future__ import annotations

import errno
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from pydantic import BaseModel, PositiveInt

from dsh_core import BEFORE_RELOAD, Context, plugin

from . import _tamper
from .seam import APPROVE_RELOAD, SANDBOX, TERMINALS, Policy, Process, SandboxError, Terminal

if TYPE_CHECKING:
    from ._process import Command

C = TypeVar("C", bound="Command")

_REMEDIES = {
    "bubblewrap": "Install bubblewrap and allow it user namespaces, or set `backend: landlock` on row `sandbox`",
    "landlock": "Install bubblewrap, and leave `backend` unset on row `sandbox`",
    "seatbelt": "Run dsh on macOS, outside any other sandbox",
}


class Config(BaseModel):
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = "auto"
    runnerCommand: tuple[str, ...] = ()
    probeTimeoutMs: PositiveInt = 5000
    runnerFailureSignatures: tuple[str, ...] = ()
    """Accepted from DSH's patches, and not needed: a sandbox reports in before its command runs."""


class LocalSandbox:
    def __init__(self, ctx: Context, config: Config, ledger: _tamper.Ledger) -> None:
        self._tree = ctx.tree
        self._config = config
        self._ledger = ledger
        self._chosen: tuple[str, Sequence[str]] | None = None
        self._exposed: set[Path] = set()

    async def spawn(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Process:
        from ._process import Command

        return await self._launch(Command, argv, policy, cwd, env)

    async def open(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Terminal:
        from ._terminal import TerminalCommand

        return await self._launch(TerminalCommand, argv, policy, cwd, env)

    async def _launch(self, kind: type[C], argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> C:
        if os.name != "posix":
            raise SandboxError("Commands need Linux or macOS. On Windows, run dsh in WSL.")
        if not os.path.isdir(cwd):
            raise SandboxError(f"The command was not run: {cwd} is not a folder.")
        if any("\0" in word for word in argv):
            raise SandboxError("The command was not run: it holds a NUL character.")
        if policy.scratch:
            env = {**env, "TMPDIR": str(policy.scratch)}
        backend, runner = ("", ()) if policy.mode == "danger-full-access" else self._choose(policy)
        try:
            return await self._start(kind, backend, runner, argv, policy, cwd.resolve(), env)
        except (OSError, SandboxError) as error:
            if not backend or getattr(error, "errno", None) == errno.E2BIG:
                raise SandboxError(f"The command could not be started: {error}") from None
            self._chosen = None  # the user may install another
            raise SandboxError(
                f"The {backend} sandbox failed to start, so the command was not run: {str(error).rstrip('.')}. "
                f"{_REMEDIES[backend]}. To do without a sandbox, set DSH_PERMISSION_MODE=danger-full-access."
            ) from None

    async def _start(
        self,
        kind: type[C],
        backend: str,
        runner: Sequence[str],
        argv: Sequence[str],
        policy: Policy,
        cwd: Path,
        env: Mapping[str, str],
    ) -> C:
        if backend == "bubblewrap" and not runner:
            raise SandboxError("bwrap is not on PATH")
        with ExitStack() as stack:
            stack.enter_context(_tamper.watching(self._ledger, self._in_reach(backend, policy)))
            if backend == "landlock":
                from . import _landlock

                self._warn_of(_landlock.unhidden(policy))
                command = kind((), argv, cwd, env, partial(_landlock.launch, policy))
            else:
                wrapper = [*runner, *_options(backend, policy, cwd)]
                command = kind(wrapper, argv, cwd, env, contained=backend == "bubblewrap")
            command.cleanup.push(stack.pop_all())
        await command.start(self._config.probeTimeoutMs / 1000)
        return command

    def _choose(self, policy: Policy) -> tuple[str, Sequence[str]]:
        """The backend and its program. One that fails is never swapped for a weaker one."""
        if self._chosen is None:
            backend, runner = self._config.backend, self._config.runnerCommand
            if backend == "seatbelt" or (backend == "auto" and sys.platform == "darwin" and not runner):
                self._chosen = "seatbelt", runner or ["/usr/bin/sandbox-exec"]
            elif backend != "landlock" and (runner := runner or _installed("bwrap", policy)):
                self._chosen = "bubblewrap", runner
            else:
                self._chosen = "landlock" if backend == "auto" else backend, ()
        return self._chosen

    def _in_reach(self, backend: str, policy: Policy) -> list[Path]:
        """The harness's files that a command might change. The user's edits to the others never need approval."""
        if not backend:
            return list(self._tree.sources)
        if not policy.writable:
            return []
        roots = tuple(os.path.join(root, "") for root in policy.writable)
        reach = []
        for source in self._tree.sources:
            real = os.path.realpath(source)
            linked = real != str(source)
            if linked and any(os.path.join(os.path.realpath(up), "").startswith(roots) for up in source.parents):
                reach.append(source)  # the link itself could be replaced
            elif real.startswith(roots) and (backend == "landlock" or not _mountable(real, policy)):
                reach.append(source)
        return reach

    def _warn_of(self, secrets: list[Path]) -> None:
        for path in set(secrets) - self._exposed:
            import logging

            self._exposed.add(path)
            logging.getLogger("dsh").warning(
                "Commands can read %s: Landlock cannot hide it inside a writable folder. Move it, or use bubblewrap.",
                path,
            )


def _mountable(real: str, policy: Policy) -> bool:
    """Whether a read-only mount covers *real*, which it can only if that or a protected folder above it exists."""
    return os.path.exists(real) or any(Path(real).is_relative_to(p) and p.exists() for p in policy.protected)


def _installed(program: str, policy: Policy) -> tuple[str, ...]:
    """Where *program* is on PATH, leaving out the folders in which a command could have put one of its own."""
    own = (policy.workspace, *policy.writable)
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if found := shutil.which(program, path=folder):
            real = Path(found).resolve()
            if folder == "/usr/bin" or not any(
                p.is_relative_to(r) for p in (real, Path(folder).resolve()) for r in own
            ):
                return (str(real),)
    return ()


def _options(backend: str, policy: Policy, cwd: Path) -> list[str]:
    if backend == "bubblewrap":
        from . import _bubblewrap

        return _bubblewrap.options(policy, cwd)
    if backend == "seatbelt":
        from . import _seatbelt

        return _seatbelt.options(policy)
    return []


@plugin(provides=[SANDBOX, TERMINALS], config=Config)
async def local(ctx: Context, config: Config) -> None:
    """Confine commands with bubblewrap, Landlock or Seatbelt."""
    ledger = await ctx.keep("sandbox/ledger", _tamper.Ledger)
    sandbox = LocalSandbox(ctx, config, ledger)
    ctx.provide(SANDBOX, sandbox)
    ctx.provide(TERMINALS, sandbox)
    ctx.on(BEFORE_RELOAD, partial(_tamper.veto, ledger))
    ctx.on(APPROVE_RELOAD, partial(_tamper.approve, ledger))
