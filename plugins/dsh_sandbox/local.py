"""Row `sandbox`: runs commands on this machine, held to a policy by the operating system."""

from __future__ import annotations

import errno
import logging
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar, cast

import anyio.to_thread
from pydantic import BaseModel, PositiveInt

from dsh_agent.seam import BEFORE_STEP, TURN_ENDING
from dsh_core import BEFORE_BUILD, BEFORE_RELOAD, REPORT, Context, Generation, plugin
from dsh_tools.seam import Caller

from . import _tamper
from .seam import (
    ACCEPT_CHANGES,
    APPROVE_RELOAD,
    HELD_CHANGES,
    SANDBOX,
    TERMINALS,
    Policy,
    Process,
    SandboxError,
    Terminal,
    within,
)

if TYPE_CHECKING:
    from subprocess import Popen

    from ._landlock import SecretLayers
    from ._process import ConfinedProcess, Launch
    from ._spare import Spares

C = TypeVar("C", bound="ConfinedProcess")

_PLAINEST_BUBBLEWRAP = "--ro-bind / / --dev /dev --proc /proc --unshare-pid --unshare-ipc --die-with-parent --"
_REMEDIES = {
    "bubblewrap": "Install bubblewrap and allow it user namespaces, or set `backend: landlock` on row `sandbox`",
    "landlock": "Install bubblewrap, and leave `backend` unset on row `sandbox`",
    "seatbelt": "Run dsh on macOS, outside any other sandbox",
}


class Config(BaseModel):
    backend: Literal["auto", "bubblewrap", "landlock", "seatbelt"] = "auto"
    """`auto` is Seatbelt on macOS. On Linux it is bubblewrap if `bwrap` is on `PATH` outside the writable folders,
    and otherwise Landlock.
    """
    runnerCommand: tuple[str, ...] = ()
    """A program, with arguments, to use in place of `bwrap` or `sandbox-exec`."""
    probeTimeoutMs: PositiveInt = 5000
    """How long a sandbox may take to start."""
    runnerFailureSignatures: tuple[str, ...] = ()
    """Accepted from DSH's patches, and not needed: a sandbox reports in before its command runs."""


class Backend(NamedTuple):
    name: str = ""
    """Empty for none."""
    runner: Sequence[str] = ()


@dataclass(slots=True)
class Findings:
    """Kept across reloads, so that nothing is said twice."""

    told: set[str] = field(default_factory=set)
    broken: dict[Backend, str] = field(default_factory=dict)
    """The bubblewraps that cannot start at all, each with its own words."""


class LocalSandbox:
    def __init__(self, ctx: Context, config: Config, ledger: _tamper.Ledger, findings: Findings) -> None:
        self._tree = ctx.tree
        self._config = config
        self._ledger = ledger
        self._findings = findings
        self._chosen: Backend | None = None
        self._spares: Spares | None = None
        self._secret_layers: SecretLayers | None = None

    async def spawn(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Process:
        _need_posix()
        from ._process import ConfinedProcess

        return await self._launch(ConfinedProcess, argv, policy, cwd, env)

    async def open(self, argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> Terminal:
        _need_posix()
        from ._terminal import ConfinedTerminal

        return await self._launch(ConfinedTerminal, argv, policy, cwd, env)

    async def _launch(self, kind: type[C], argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str]) -> C:
        if not os.path.isdir(cwd):
            raise SandboxError(f"The command was not run: {cwd} is not a folder.")
        if any("\0" in word for word in argv):
            raise SandboxError("The command was not run: it holds a NUL character.")
        backend = Backend() if policy.mode == "danger-full-access" else self._choose(policy)
        start = partial(self._start, kind, argv, policy, cwd.resolve(), _environment(env, policy))
        try:
            if backend.name == "bubblewrap" and not backend.runner:
                raise SandboxError("bwrap is not on PATH")
            if backend not in self._findings.broken:
                try:
                    return await start(backend)
                except SandboxError:
                    if backend.name != "bubblewrap" or self._config.runnerCommand:
                        raise
                    await self._probe(backend)
            # If the probe passed, a spare had died or a file that was to be covered has just gone: another try is due.
            if backend in self._findings.broken:
                backend = self._fall_back(backend, policy)
            return await start(backend)
        except (OSError, SandboxError) as error:
            if not backend.name or getattr(error, "errno", None) == errno.E2BIG:
                raise SandboxError(f"The command could not be started: {error}") from None
            self._chosen = None  # the user may install another, or mend this one
            self._findings.broken.clear()
            raise SandboxError(
                f"The {backend.name} sandbox failed to start, so the command was not run: {str(error).rstrip('.')}. "
                f"{_REMEDIES[backend.name]}. To do without a sandbox, set DSH_PERMISSION_MODE=danger-full-access."
            ) from None

    async def _start(
        self, kind: type[C], argv: Sequence[str], policy: Policy, cwd: Path, env: Mapping[str, str], backend: Backend
    ) -> C:
        from ._changes import reporting
        from ._process import as_words

        with ExitStack() as stack:
            stack.enter_context(
                _tamper.watching(self._ledger, _tamper.in_reach(self._tree.sources, backend.name, policy))
            )
            stack.enter_context(reporting(_unenforced(backend.name, policy)))
            words = ""
            if backend.name == "landlock":
                command = kind((), argv, cwd, env, await self._landlock(policy))
            else:
                wrapper = [*backend.runner, *_options(backend.name, policy, cwd)]
                contained = backend.name == "bubblewrap"
                line = as_words(argv) if contained else None
                if line and (spare := self._spare(kind, wrapper, cwd, env)):
                    command, words = spare, line
                else:
                    command = kind(wrapper, argv, cwd, env, contained=contained)
            command.cleanup.push(stack.pop_all())
        await command.start(self._config.probeTimeoutMs / 1000, words)
        return command

    def _spare(self, kind: type[C], wrapper: Sequence[str], cwd: Path, env: Mapping[str, str]) -> C | None:
        from ._process import ConfinedProcess
        from ._spare import Recipe, Spares

        if kind is not ConfinedProcess or "DSH_SESSION_ID" not in env or self._config.runnerCommand:
            return None
        self._spares = self._spares or Spares()
        return cast("C | None", self._spares.take(env["DSH_SESSION_ID"], Recipe(wrapper, cwd, env)))

    def before_step(self, gen: Generation, caller: Caller) -> None:
        if self._spares:
            self._spares.prepare(caller.session.info.id)

    async def after_turn(self, gen: Generation, caller: Caller, ending: str) -> None:
        if self._spares:
            await self._spares.end(caller.session.info.id)

    async def aclose(self) -> None:
        if self._spares:
            await self._spares.aclose()

    async def _landlock(self, policy: Policy) -> Callable[[Launch], Popen[bytes]]:
        from . import _landlock

        for path in _landlock.unhidden(policy):
            self._tell_once(
                f"Commands can read {path}: Landlock cannot hide it inside a writable folder. "
                "Move it, or use bubblewrap."
            )
        for path in _landlock.unprotected(policy):
            self._tell_once(
                f"Commands can write {path}: Landlock cannot protect it inside a writable folder. "
                "You will be told if it changes. To prevent that, use bubblewrap."
            )
        hiding = None
        if secrets := _landlock.secrets_of(policy):
            self._secret_layers = self._secret_layers or _landlock.SecretLayers()
            hiding = await anyio.to_thread.run_sync(self._secret_layers.hiding, secrets)
        return partial(_landlock.launch, policy, hiding)

    def _choose(self, policy: Policy) -> Backend:
        if self._chosen is None:
            name, runner = self._config.backend, self._config.runnerCommand
            if name == "seatbelt" or (name == "auto" and sys.platform == "darwin" and not runner):
                self._chosen = Backend("seatbelt", runner or ("/usr/bin/sandbox-exec",))
            elif name != "landlock" and (runner := runner or _installed("bwrap", policy)):
                self._chosen = Backend("bubblewrap", runner)
            else:
                self._chosen = Backend("landlock" if name == "auto" else name)
        return self._chosen

    async def _probe(self, backend: Backend) -> None:
        """Try it on nothing that a command can have changed, so that none can bring about the weaker sandbox."""
        from ._process import ConfinedProcess

        root = Path("/")
        wrapper = [*backend.runner, *_PLAINEST_BUBBLEWRAP.split()]
        probe = ConfinedProcess(wrapper, ["/bin/sh", "-c", ":"], root, {}, contained=True)
        try:
            await probe.start(self._config.probeTimeoutMs / 1000)
        except SandboxError as error:
            self._findings.broken[backend] = str(error).rstrip(".")
        await probe.aclose()

    def _fall_back(self, broken: Backend, policy: Policy) -> Backend:
        from . import _landlock

        cause = self._findings.broken[broken]
        if self._config.backend != "auto":
            raise SandboxError(cause)
        lacking = [str(path) for path in policy.stated if within(path, policy.writable)]
        if not policy.network:
            lacking.append("network: false")
        if lacking:
            raise SandboxError(f"{cause}. Landlock was not used, since it cannot wholly enforce {', '.join(lacking)}")
        try:
            _landlock.abi()
        except SandboxError:
            raise SandboxError(f"{cause}. This kernel has no Landlock either") from None
        self._tell_once(
            f"bubblewrap cannot start ({cause}), so commands run under Landlock, which cannot hide or protect files "
            "inside the workspace. Allow bwrap user namespaces, or set `backend: landlock` on row `sandbox`."
        )
        return Backend("landlock")

    def _tell_once(self, text: str) -> None:
        if text not in self._findings.told:
            self._findings.told.add(text)
            logging.getLogger("dsh").warning("%s", text)


def _need_posix() -> None:
    if os.name != "posix":
        raise SandboxError("Commands need Linux or macOS. On Windows, run dsh in WSL.")


def _environment(env: Mapping[str, str], policy: Policy) -> Mapping[str, str]:
    if not policy.scratch:
        return env
    from ._caches import redirected

    env = {**env, "TMPDIR": str(policy.scratch)}
    return env if policy.mode == "danger-full-access" else redirected(env, policy)


def _unenforced(backend: str, policy: Policy) -> list[Path]:
    """The paths that *policy* keeps read-only and *backend* cannot."""
    if backend not in ("bubblewrap", "landlock"):
        return []
    from ._bubblewrap import can_mount

    asked = [*policy.guarded, *(path for path in policy.stated if path not in policy.hidden)]
    in_reach = [path for path in asked if within(path, policy.writable)]
    return in_reach if backend == "landlock" else [path for path in in_reach if not can_mount(path)]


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
    sandbox = LocalSandbox(ctx, config, ledger, await ctx.keep("sandbox/findings", Findings))
    ctx.provide(SANDBOX, sandbox)
    ctx.provide(TERMINALS, sandbox)
    ctx.on(BEFORE_STEP, sandbox.before_step)
    ctx.on(TURN_ENDING, sandbox.after_turn)
    ctx.effect(sandbox.aclose)
    ctx.on(BEFORE_RELOAD, partial(_tamper.veto, ledger))
    ctx.on(BEFORE_BUILD, lambda: _tamper.veto_what_was_read(ledger, ctx.tree.sources))
    ctx.on(REPORT, partial(_tamper.reported, ledger))
    ctx.on(HELD_CHANGES, partial(_tamper.held, ledger))
    ctx.on(ACCEPT_CHANGES, lambda versions: _tamper.accept(ledger, versions, ctx.tree.sources))
    ctx.on(APPROVE_RELOAD, partial(_tamper.approve, ledger))
