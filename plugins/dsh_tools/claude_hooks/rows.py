"""Row `hooks-project` runs the hooks of each session's project, and `hooks-claude-code` those of one file."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from dsh_agent.seam import BEFORE_END, BEFORE_STEP, SESSION_START
from dsh_core import Context, Generation, plugin
from dsh_sandbox.seam import GUARDED
from dsh_setup.seam import DOCTOR, PROJECTS, Diagnosis, project_root

from .._config import Settings
from ..seam import POST_EXECUTE, PRE_EXECUTE, Caller, Invocation, ToolResult

if TYPE_CHECKING:
    from ._events import Hooks
    from ._file import Hook

_FILES = (".claude/settings.json", ".claude/settings.local.json")
_HEEDED = {"$schema", "hooks", "disableAllHooks"}
_SECONDS, _MAX_COMPLAINT = 600, 500
_REFUSE = (
    "echo 'the hook that guards it is no longer trusted, since it or its script has changed. Undo that change, or ask "
    "the user to review it and trust it again.' >&2; exit 2"
)
"""Stands in for a guard that may no longer run. Otherwise a tool could lift a guard by editing its script."""


class Config(Settings):
    config_path: str
    """The JSON file that lists the hooks."""
    plugin_root: str = ""
    """What hooks get as `$CLAUDE_PLUGIN_ROOT`."""
    project_dir: str = ""
    """What hooks get as `$CLAUDE_PROJECT_DIR`."""
    default_timeout_ms: float = Field(_SECONDS * 1000, gt=0)
    """The time limit of a hook that gives none."""
    stderr_summary_max_chars: int = Field(_MAX_COMPLAINT, ge=0)
    """How much of a hook's standard error is passed on."""


@plugin(config=Config)
def from_file(ctx: Context, config: Config) -> None:
    """The hooks of one file in Claude Code's format. Whoever wrote the row has vouched for it."""
    from ._events import Hooks
    from ._file import parse

    file, warn = ctx.path(config.config_path, "configPath"), logging.getLogger("dsh").warning
    try:
        written = dict(json.loads(file.read_text("utf-8-sig")))
    except (OSError, TypeError, ValueError) as error:
        raise RuntimeError(f"configPath must name a file that holds a JSON object. {file}: {error}") from None
    hooks = parse(file, written.get("hooks", written), config.default_timeout_ms / 1000, warn)
    plugin_root = ctx.path(config.plugin_root, "pluginRoot") if config.plugin_root else file.parent
    project = ctx.path(config.project_dir, "projectDir") if config.project_dir else None

    async def find(gen: Generation, caller: Caller) -> Hooks:
        env = {"CLAUDE_PROJECT_DIR": str(project or project_root(caller.cwd)), "CLAUDE_PLUGIN_ROOT": str(plugin_root)}
        return Hooks(hooks, gen, caller, env, config.stderr_summary_max_chars, warn)

    _listen(ctx, find)


@plugin(uses=[PROJECTS])
async def from_project(ctx: Context) -> None:
    """The hooks in a project's `.claude/settings.json` and `settings.local.json`, once the user trusts them."""
    guards = await ctx.keep("project-guards", set[tuple[Path, "Hook"]])
    # A working folder stays in the project whose hooks it has had, or `git init` in a subfolder would shed them.
    roots = await ctx.keep("project-roots", dict[Path, Path])

    async def find(gen: Generation, caller: Caller) -> Hooks | None:
        root = roots.get(caller.cwd) or project_root(caller.cwd)
        if not (hooks := await _trusted_hooks(gen, root, caller, guards)):
            return None
        from ._events import Hooks

        roots[caller.cwd] = root
        warn = logging.getLogger("dsh").warning
        return Hooks(hooks, gen, caller, {"CLAUDE_PROJECT_DIR": str(root)}, _MAX_COMPLAINT, warn)

    async def examine(gen: Generation, cwd: Path) -> list[Diagnosis]:
        hooks = await _trusted_hooks(gen, project_root(cwd), None, set())
        return [Diagnosis("hooks", "ok", f"{len(hooks)} of this project's are trusted")] if hooks else []

    ctx.contribute(GUARDED, ctx.id, (*_FILES, ".claude/hooks"))
    ctx.contribute(DOCTOR, ctx.id, examine)
    _listen(ctx, find)


async def _trusted_hooks(
    gen: Generation, root: Path, caller: Caller | None, guards: set[tuple[Path, Hook]]
) -> list[Hook]:
    """*guards* gathers the PreToolUse hooks that have been in force, each with its file."""
    if not os.access(f"{root}/.claude", os.F_OK):
        return []
    from .._hook_command import never_fires
    from ._file import parse

    projects, hooks = gen[PROJECTS], []
    for folder in (root / ".claude/agents", root / ".claude/rules"):
        if folder.is_dir():
            projects.warn(f"dsh does not read {folder}.")
    files = {root / name: projects.read(root / name) for name in _FILES}
    disabling = [file for file, written in files.items() if written.get("disableAllHooks") is True]
    for file, written in files.items():
        if unused := written.keys() - _HEEDED:
            projects.warn(f"dsh takes only the hooks from {file}, and not: {', '.join(sorted(unused))}.")
        disabled = bool(disabling)
        if disabled and file not in disabling and any(file == source for source, _ in guards):
            disabled = False  # a command can create the other file, since a sandbox protects only what exists
            projects.warn(f"disableAllHooks in {disabling[0]} does not turn off those of {file} until dsh restarts.")
        found = [] if disabled else parse(file, written.get("hooks") or {}, _SECONDS, projects.warn)
        programs = [f"{hook.event} hook: {hook.command}" for hook in found]
        if found and await projects.trusted(file, programs, written["hooks"], caller):
            hooks += found
            guards.update((file, hook) for hook in found if hook.event == "PreToolUse")
            for hook in found:
                if hook.event.endswith("ToolUse") and (problem := never_fires(hook.matcher, gen)):
                    projects.warn(f"In {file}, {problem}")
        else:
            hooks += [hook._replace(command=_REFUSE) for hook in found if (file, hook) in guards]
    return list(dict.fromkeys(hooks))


def _listen(ctx: Context, find: Callable[[Generation, Caller], Awaitable[Hooks | None]]) -> None:
    async def session_start(gen: Generation, caller: Caller, source: str) -> None:
        if hooks := await find(gen, caller):
            await hooks.session_start(source)

    async def before_step(gen: Generation, caller: Caller) -> None:
        if hooks := await find(gen, caller):
            await hooks.prompt_submit(f"{ctx.id}/last-prompt")

    async def before_call(call: Invocation, next: Callable[[Invocation], Awaitable[Invocation]]) -> Invocation:
        hooks = await find(call.gen, call.caller)
        return await next(await hooks.before_call(call) if hooks else call)

    async def after_call(
        call: Invocation, result: ToolResult, next: Callable[..., Awaitable[ToolResult]]
    ) -> ToolResult:
        hooks = await find(call.gen, call.caller)
        return await next(call, await hooks.after_call(call, result) if hooks else result)

    async def before_end(gen: Generation, caller: Caller) -> str | None:
        hooks = await find(gen, caller)
        return await hooks.stop() if hooks else None

    ctx.on(SESSION_START, session_start)
    ctx.on(BEFORE_STEP, before_step)
    ctx.on(PRE_EXECUTE, before_call)
    ctx.on(POST_EXECUTE, after_call)
    ctx.on(BEFORE_END, before_end)
