"""Row `sandbox-policy`: what an agent may touch, and the part of the prompt that says so."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import BaseModel, Field

from dsh_agent.seam import PROMPT
from dsh_approval.seam import PRESET, Preset
from dsh_core import Context, Generation, Restriction, home, optional, plugin
from dsh_credentials.seam import SECRETS, child_environment
from dsh_tools.seam import Caller

from ._git import Repository, repository_of
from .seam import GUARDED, MODES, POLICY, Mode, Policy, within

_RUN_BY_AGENTS = (".mcp.json", ".claude/settings.json", ".claude/settings.local.json")
"""They name programs that this or another coding agent starts unconfined."""
_NAMES_SHOWN = 6


class Config(BaseModel):
    mode: Mode | None = Field(default=None, description="With none, the mode is that of row `permission`'s preset.")
    workspaceRoot: str | None = None
    """The folder that `workspace-write` opens; by default the agent's working folder."""
    network: bool = True
    """`false` cuts off commands and the web tools. It is an error beside `mode: danger-full-access`, and a call or
    session that is given that mode has the network.
    """
    writableRoots: tuple[str, ...] = ()
    """More writable folders."""
    protectedPaths: Annotated[tuple[str, ...], Restriction()] = ()
    """Paths that are read-only even inside a writable folder, beyond those that always are."""
    hiddenPaths: Annotated[tuple[str, ...], Restriction()] = ()
    """Files and folders that tools cannot read."""
    allowedSockets: tuple[str, ...] = ()
    """Unix sockets outside the writable folders that commands may connect to, or folders of them."""


class LocalPolicies:
    def __init__(self, ctx: Context, config: Config, scratch: Path) -> None:
        self._tree = ctx.tree
        self._mode = config.mode or (ctx.get(PRESET) or Preset()).sandbox
        self._network = config.network
        # A read-only agent gets a folder of its own, or it could change what another agent goes on to run.
        self._scratch: dict[Mode, Path] = {mode: _real(scratch) / mode[0] for mode in MODES[:2]}
        for folder in self._scratch.values():
            folder.mkdir(parents=True, exist_ok=True)
        self._root = ctx.path(config.workspaceRoot, "workspaceRoot") if config.workspaceRoot else None
        self._writable = [ctx.path(path, "writableRoots") for path in config.writableRoots]
        self._protected = [ctx.path(path, "protectedPaths") for path in config.protectedPaths]
        self._hidden = [ctx.path(path, "hiddenPaths") for path in config.hiddenPaths]
        self._sockets = [ctx.path(path, "allowedSockets") for path in config.allowedSockets]
        self._known: tuple[object, tuple[Path, ...]] = (None, ())
        self._variables: tuple[int, list[str]] = (-1, [])
        if not self._network and self._mode == "danger-full-access":
            raise ValueError("network: false needs a sandbox, and danger-full-access has none. Change one of them.")

    def resolve(self, gen: Generation, cwd: Path, mode: Mode | None = None) -> Policy:
        mode = mode or self._mode
        workspace = _real(self._root or cwd)
        repository = repository_of(str(workspace))
        writable: tuple[Path, ...] = ()
        guarded: tuple[Path, ...] = ()
        if mode == "workspace-write":
            chosen = tuple(map(_real, self._writable))
            outside = [Path(repository.data)] if repository.data and not within(repository.data, [workspace]) else []
            writable = (workspace, self._scratch[mode], *chosen, *outside)
            guarded = tuple(guard for guard in _guarded(gen, workspace, repository) if guard not in chosen)
        hidden = tuple(map(_real, self._hidden))
        return Policy(
            mode,
            workspace,
            self._network or mode == "danger-full-access",
            writable,
            self._own_files(gen),
            tuple(dict.fromkeys([*_secrets(gen, _real(cwd) if self._root else workspace, repository), *hidden])),
            self._scratch.get(mode),
            guarded=guarded,
            checkouts=tuple(map(_path, repository.checkouts)),
            sockets=tuple(map(_real, self._sockets)),
            stated=(*hidden, *map(_real, self._protected)),
        )

    def section(self, gen: Generation, caller: Caller) -> str:
        mode = min(caller.sandbox or self._mode, caller.ceiling or MODES[-1], key=MODES.index)
        if mode == "danger-full-access":
            sentences = ["Sandbox: danger-full-access. Commands run unconfined, so take care."]
        elif mode == "read-only":
            sentences = ["Sandbox: read-only. You cannot change any file, though commands may use $TMPDIR."]
        else:
            roots = ", ".join(map(str, [self._root or "the working folder", *self._writable, *caller.folders]))
            sentences = [
                f"Sandbox: workspace-write. You can write only in {roots} and, for temporary files, $TMPDIR "
                "(file tools expand it), but not in Git's hooks or config."
            ]
        if not self._network and mode != "danger-full-access":
            sentences.append("There is no network.")
        return " ".join([*sentences, *self._withheld(gen, caller.cwd)])

    def _withheld(self, gen: Generation, cwd: Path) -> list[str]:
        """What the project's own programs will miss, lest the model take that for a fault of theirs."""
        sentences = []
        by_project = _secrets_by_project(gen)
        if names := [
            name for name in by_project if any(map(os.path.isfile, filter(_present, _from_here_up(cwd, name))))
        ]:
            sentences.append(f"{', '.join(names)} is hidden from you and your commands (setting: projectEnv).")
        if self._variables[0] != gen.number:
            self._variables = gen.number, sorted(os.environ.keys() - child_environment(gen).keys())
        if variables := self._variables[1]:
            more = " and more" if len(variables) > _NAMES_SHOWN else ""
            sentences.append(f"Commands do not get the secrets {', '.join(variables[:_NAMES_SHOWN])}{more}.")
        return sentences

    def _own_files(self, gen: Generation) -> tuple[Path, ...]:
        sources = self._tree.sources
        if self._known[0] != (gen.number, sources):
            with suppress(OSError):
                home().mkdir(0o700, parents=True, exist_ok=True)  # only what exists can be mounted read-only
            protected = map(_real, [home(), *self._protected])
            self._known = (gen.number, sources), _outermost([*protected, *_packaged(sources)])
        return self._known[1]


# Every tool call resolves a policy, from the disk as it is then. Only what needs no disk is remembered.
_path = lru_cache(1024)(Path)


def _real(path: str | Path) -> Path:
    return _path(os.path.realpath(path))


def _present(path: str) -> bool:
    """`os.path.lexists`, at a third of its cost."""
    return os.access(path, os.F_OK, follow_symlinks=os.name != "posix")


def _secrets(gen: Generation, cwd: Path, repository: Repository) -> Iterator[Path]:
    files = [str(file) for declared in gen.contributions(SECRETS).values() for file in declared.files]
    for name in _secrets_by_project(gen):
        own, *above = _from_here_up(cwd, name)
        in_checkouts = [os.path.join(checkout, name) for checkout in repository.checkouts]
        files += [own, *filter(_present, [*above, *in_checkouts])]
    real_folder = cache(os.path.realpath)
    for folder, name in map(os.path.split, dict.fromkeys(files)):
        file = os.path.join(real_folder(folder), name)
        if not _present(file):
            yield _path(file)
        elif not (name == ".env" and os.path.isdir(file)):  # that is a virtual environment
            yield _real(file)


def _secrets_by_project(gen: Generation) -> list[str]:
    """The names of the secret files that each project may have its own of."""
    declared = gen.contributions(SECRETS).values()
    return list(dict.fromkeys(name for secrets in declared for name in secrets.file_names))


@lru_cache(256)
def _from_here_up(folder: Path, name: str) -> tuple[str, ...]:
    """Where dotenv libraries look for *name*."""
    folders = [str(folder)]
    while (above := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(above)
    return tuple(os.path.join(folder, name) for folder in folders)


def _guarded(gen: Generation, workspace: Path, repository: Repository) -> Iterator[Path]:
    names = [*_RUN_BY_AGENTS, *(name for names in gen.contributions(GUARDED).values() for name in names)]
    for path in dict.fromkeys([*repository.guarded, *(os.path.join(workspace, name) for name in names)]):
        yield _path(path)
        if any(_present(part) and os.path.islink(part) for part in (path, path.rpartition(os.sep)[0])):
            yield _real(path)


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
