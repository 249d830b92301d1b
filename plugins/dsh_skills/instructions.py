"""Row `agent-instructions`: keeps AGENTS.md and its kin in front of the model."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Context, Generation, plugin
from dsh_setup.seam import project_root
from dsh_tools.seam import POST_EXECUTE, Caller, Invocation, ToolResult

from ._files import Reader, homes, printable
from ._imports import imported
from ._reminders import digest, in_view, remind

_KIND = "agent-instructions"
_PREFACE = (
    "Follow these instruction files. A project's file covers its folder and below, and a deeper one wins a conflict. "
    "What the user asks for comes first."
)


class Config(BaseModel):
    maxBytes: NonNegativeInt = 65536
    """The most file text in one message. The deepest files are served first, and the model and the user are told of
    each cut. 0 turns the row off.
    """
    maxSourceBytes: NonNegativeInt = 1048576
    """A larger file is skipped."""
    projectRootMarkers: tuple[str, ...] = (".git",)
    """The names that mark a project's root."""
    instructionFileCandidates: tuple[str, ...] = ("AGENTS.md", "CLAUDE.md")
    """The names of the files to look for in each folder."""
    localInstructionFileCandidates: tuple[str, ...] = ("AGENTS.local.md", "CLAUDE.local.md")
    """The names to look for after those."""
    dshHome: str | None = None
    """The first personal folder; by default `$DSH_HOME`."""
    agentsHome: str | None = None
    """The second personal folder; by default `$DSH_AGENTS_HOME`, or else `~/.agents`."""


class Instructions:
    def __init__(self, ctx: Context, config: Config, told: set[str]) -> None:
        self._config = config
        self._names = config.instructionFileCandidates + config.localInstructionFileCandidates
        self._personal = [str(folder / "AGENTS.md") for folder in homes(ctx, config.dshHome, config.agentsHome)]
        self._reader = Reader(lambda path, text: text.strip(), config.maxSourceBytes, told)

    async def note_folder(
        self, call: Invocation, result: ToolResult, next: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        if not result.is_error and isinstance(written := call.arguments.get("file_path"), str) and "\0" not in written:
            call.caller.state.setdefault(_KIND, set()).add(os.path.dirname(os.path.realpath(call.path(written))))
        return await next()

    def update(self, gen: Generation, caller: Caller) -> None:
        shown = in_view(caller, _KIND)
        current = dict(self._current(gen, caller, shown))
        fresh = {path: text for path, text in current.items() if shown.get(path) != digest(text)}
        gone = [path for path in shown if path not in current]
        if not fresh and not gone:
            return
        parts = [] if shown else [_PREFACE]
        parts += [f"The instructions from {path} no longer apply." for path in gone]
        for path, text in self._fitted(fresh).items():
            instead = ", in place of its earlier ones" if path in shown else ""
            parts.append(f"Instructions from {path}{instead}:\n\n{text}")
        digests = dict.fromkeys(gone, "") | {path: digest(text) for path, text in fresh.items()}
        remind(caller, _KIND, "\n\n".join(parts), digests)

    def _current(self, gen: Generation, caller: Caller, shown: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        """Each file in force and its text, the broadest first, less those that repeat one that covers them."""
        cwd = Path(os.path.realpath(caller.cwd))
        root = os.path.join(project_root(cwd, self._config.projectRootMarkers), "")
        project = (os.path.dirname(path) for path in shown if os.path.basename(path) in self._names)
        folders = {root}
        for deepest in {str(cwd), *caller.state.get(_KIND, ()), *project}:
            while (folder := os.path.join(deepest, "")).startswith(root) and folder not in folders:
                folders.add(folder)
                deepest = os.path.dirname(deepest)
        files = [("", path) for path in self._personal]
        if "CLAUDE.md" in self._names:
            files.append((root, f"{root}.claude/CLAUDE.md"))
        files += [(folder, folder + name) for folder in sorted(folders) for name in self._names]

        covered: dict[str, tuple[str, ...]] = {}
        caller.state[_KIND] = followed = set()  # a folder with no file is dropped until it is touched again
        seen: set[str] = set()
        for folder, path in files:
            if (text := self._reader.read(gen, cwd, path)) is not None and folder:
                followed.add(os.path.dirname(folder))
            if text and not folder.startswith(covered.get(text, ())):
                covered[text] = (*covered.get(text, ()), folder)
                if (real := os.path.realpath(path)) not in seen or os.path.islink(path):
                    seen.add(real)
                    yield printable(path), text
                    within = root if folder else os.path.dirname(path)
                    yield from imported(
                        path, text, within, seen, partial(self._reader.read, gen, cwd), self._reader.tell
                    )

    def _fitted(self, files: dict[str, str]) -> dict[str, str]:
        """*files* cut to `maxBytes` in all. The deepest are served first."""
        fitted, room = dict(files), self._config.maxBytes
        for path in reversed(files):
            data = files[path].encode()
            if len(data) > room:
                kept = data[:room].decode(errors="ignore")
                fitted[path] = (
                    f"{kept}\n[{len(data) - room:,} more bytes are left out. Read the file for them.]".strip()
                )
                self._reader.tell(f"{path} was cut short for the model. Shorten it, or raise maxBytes on row {_KIND}.")
            room = max(0, room - len(data))
        return fitted


@plugin(config=Config)
async def instructions(ctx: Context, config: Config) -> None:
    """Show the model AGENTS.md and its kin, and each change to them."""
    if config.maxBytes:
        files = Instructions(ctx, config, await ctx.keep("skills/told", set[str]))
        ctx.on(BEFORE_STEP, files.update)
        ctx.on(POST_EXECUTE, files.note_folder)
