"""Row `sandbox-policy`: what an agent may touch, and the part of the prompt that says so."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from dsh_agent.seam import PROMPT
from dsh_approval.seam import PRESET, Preset
from dsh_core import Context, Generation, home, optional, plugin
from dsh_credentials.seam import SECRETS
from dsh_tools.seam import Caller

from .seam import MODES, POLICY, Mode, Policy


class Config(BaseModel):
    mode: Mode | None = None
    workspaceRoot: str | None = None
    network: bool = True
    writableRoots: tuple[str, ...] = ()
    protectedPaths: tuple[str, ...] = ()
    hiddenPaths: tuple[str, ...] = ()


class LocalPolicies:
    def __init__(self, ctx: Context, config: Config, scratch: Path) -> None:
        self._tree = ctx.tree
        self._mode = config.mode or (ctx.get(PRESET) or Preset()).sandbox
        self._network = config.network
        self._scratch = _real(scratch)
        self._root = ctx.path(config.workspaceRoot, "workspaceRoot") if config.workspaceRoot else None
        self._writable = [ctx.path(path, "writableRoots") for path in config.writableRoots]
        self._protected = [home(), *(ctx.path(path, "protectedPaths") for path in config.protectedPaths)]
        self._hidden = [ctx.path(path, "hiddenPaths") for path in config.hiddenPaths]
        self._known: tuple[object, tuple[Path, ...]] = (None, ())
        if not self._network and self._mode == "danger-full-access":
            raise ValueError("network: false needs a sandbox, and danger-full-access has none. Change one of them.")

    def resolve(self, gen: Generation, cwd: Path, mode: Mode | None = None) -> Policy:
        mode = mode or self._mode
        workspace = _real(self._root or cwd)
        writable = (workspace, self._scratch, *map(_real, self._writable)) if mode == "workspace-write" else ()
        secrets = [file for declared in gen.contributions(SECRETS).values() for file in declared.files]
        secrets = [file for file in secrets if file.name != ".env" or not os.path.isdir(file)]  # a virtual environment
        return Policy(
            mode,
            workspace,
            self._network or mode == "danger-full-access",
            writable,
            self._own_files(gen),
            tuple(dict.fromkeys(map(_real, [*secrets, *self._hidden]))),
            self._scratch if writable else None,
        )

    def section(self, gen: Generation, caller: Caller) -> str:
        mode = min(caller.sandbox or self._mode, caller.ceiling or MODES[-1], key=MODES.index)
        if mode == "danger-full-access":
            return "Sandbox: danger-full-access. Commands run unconfined, so take care."
        if mode == "read-only":
            text = "Sandbox: read-only. You cannot change any file."
        else:
            roots = ", ".join(map(str, [self._root or "the working folder", *self._writable]))
            text = f"Sandbox: workspace-write. You can write only in {roots} and $TMPDIR (use it, not /tmp)."
        return text if self._network else f"{text} There is no network."

    def _own_files(self, gen: Generation) -> tuple[Path, ...]:
        sources = self._tree.sources
        if self._known[0] != (gen.number, sources):
            with suppress(OSError):
                home().mkdir(0o700, parents=True, exist_ok=True)  # only what exists can be mounted read-only
            self._known = (gen.number, sources), _outermost([*map(_real, self._protected), *_packaged(sources)])
        return self._known[1]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _packaged(sources: Iterable[Path]) -> Iterable[Path]:
    """Each source, or the whole Python package that it is part of: one mount, which covers new modules too."""
    for source in map(_real, sources):
        yield source.parent if source.suffix == ".py" and source.with_name("__init__.py").exists() else source


def _outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    distinct = set(paths)
    return tuple(sorted(path for path in distinct if distinct.isdisjoint(path.parents)))


@plugin(provides=[POLICY], inject=[optional(PRESET)], config=Config)
async def policy(ctx: Context, config: Config) -> None:
    """Say which files tools may read and write, and whether commands have the network."""
    scratch = await ctx.keep("sandbox/scratch", lambda: TemporaryDirectory(prefix="dsh-", ignore_cleanup_errors=True))
    policies = LocalPolicies(ctx, config, Path(scratch))
    ctx.provide(POLICY, policies)
    ctx.contribute(PROMPT, "sandbox", policies.section)
