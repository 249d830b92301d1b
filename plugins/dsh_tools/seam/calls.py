"""Tools, their calls and their results."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Protocol

from dsh_approval.seam import Answerer
from dsh_core import Flag, Generation, Point, Service, Waterfall
from dsh_llm.seam import Block, Json, Text, ToolCall, ToolSpec
from dsh_sandbox.seam import MODES, POLICY, Mode, Policy, within
from dsh_sessions.seam import Session

Kind = Literal["read", "search", "fetch", "think", "edit", "execute", "other"]
_LEADING_VARIABLE = re.compile(r"\$(?:([A-Z_]+)|\{([A-Z_]+)\})(?:/+|$)")


class ToolError(Exception):
    """Raise it from a tool or a listener to give the model this text as an error result."""


@dataclass(frozen=True, slots=True)
class Caller:
    """The agent that makes a call."""

    session: Session
    cwd: Path
    sandbox: Mode | None = None
    """Overrides the configured mode."""
    ceiling: Mode | None = None
    """The loosest mode that it may have or ask for, whatever is configured."""
    tools: Collection[str] | None = None
    """The only tools that it may call; `None` for all."""
    answerer: Answerer | None = None
    cancel: Flag = field(default_factory=Flag)
    state: dict[str, Any] = field(default_factory=dict)
    """Plain data that lives as long as the agent, across reloads. Key it by your plugin's name."""
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    """Closed with the agent, possibly from another task."""
    _: KW_ONLY
    folders: Sequence[Path] = ()
    """More folders that it may write in, in `workspace-write`."""
    own_tools: Mapping[str, Tool] = field(default_factory=dict)
    """Tools that it brought, by name. They take the place of a row's, and `tools` does not limit them."""
    deps: Any = None
    """Whatever the program that runs the agent wants its tools to have."""


@dataclass(frozen=True, slots=True)
class Invocation:
    """One call of a tool. Rewrite it with `dataclasses.replace`."""

    call_id: str
    name: str
    arguments: Json
    caller: Caller
    gen: Generation
    escalation: Mode | None = None
    """The looser mode that was approved for this call. Only the pipeline sets it."""
    _: KW_ONLY
    folders: tuple[Path, ...] = ()
    """The folders that the user has opened for this call or session. Only the pipeline sets it."""
    directory: Path | None = None
    """The current folder, if a listener has moved it from the agent's. The sandbox does not move with it."""

    @property
    def cwd(self) -> Path:
        """Where relative paths start."""
        return self.directory or self.caller.cwd

    def policy(self) -> Policy:
        """What this call may touch. Raises `ToolError` if no row says."""
        policy = self._resolve(self.caller.cwd, self.escalation or self.caller.sandbox)
        if self.escalation and not policy.scratch:
            policy = replace(policy, scratch=self._resolve(self.caller.cwd, self.caller.sandbox).scratch)
        if policy.mode == "workspace-write":
            for folder in (*self.caller.folders, *self.folders):
                real = Path(os.path.realpath(folder))
                # Where a command can write, it could have left a link in the folder's place.
                if real == folder or not (folder in self.folders or within(folder, policy.writable)):
                    policy = _opened(policy, real, self._resolve(real, policy.mode))
        return policy

    def path(self, written: str) -> Path:
        """A path as the model wrote it, made absolute. Pass it through `policy()` before use.

        It may start with `~`, `$HOME`, `$PWD` or `$TMPDIR`, which mean what they do in a command.
        """
        if "\0" in written:
            raise ToolError("A path cannot hold a NUL character.")
        if (variable := _LEADING_VARIABLE.match(written)) and not os.path.lexists(self.cwd / variable[0]):
            return self._folder_named(variable[1] or variable[2]) / written[variable.end() :]
        return self.cwd / (Path(written).expanduser() if written.partition("/")[0] == "~" else written)

    def _folder_named(self, variable: str) -> Path:
        match variable:
            case "HOME":
                return Path.home()
            case "PWD":
                return self.cwd
            case "TMPDIR":
                from tempfile import gettempdir

                return self._resolve(self.caller.cwd, self.caller.sandbox).scratch or Path(gettempdir())
        raise ToolError(f"${variable} is not expanded in a path. Write it out, or start with ./ for a name with a $.")

    def _resolve(self, cwd: Path, mode: Mode | None) -> Policy:
        policies, ceiling = self.gen.get(POLICY), self.caller.ceiling
        if policies is None:
            raise ToolError("There is no sandbox policy, so nothing was done. Enable the row 'sandbox-policy'.")
        policy = policies.resolve(self.gen, cwd, mode)
        if ceiling and MODES.index(policy.mode) > MODES.index(ceiling):
            return policies.resolve(self.gen, cwd, ceiling)
        return policy


def _opened(policy: Policy, folder: Path, its_own: Policy) -> Policy:
    """*policy* with *folder* writable. The secrets and hooks of the project there stay out of reach."""
    guarded = dict.fromkeys(policy.guarded)
    if not within(folder, policy.writable):
        guarded |= dict.fromkeys(its_own.guarded)
    return replace(
        policy,
        writable=(*policy.writable, folder),
        hidden=tuple(dict.fromkeys(policy.hidden + its_own.hidden)),
        guarded=tuple(guard for guard in guarded if not folder.is_relative_to(guard)),
    )


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a call gives back. Make one with `of` or `error`."""

    content: tuple[Block, ...]
    is_error: bool = False
    meta: Json | None = None
    """For front ends, not the model. A file change has `path` and a unified `diff`.

    A call that did not finish has `outcome`: `denied`, `not-started` or `cancelled`.
    """
    value: Any = field(default=None, kw_only=True, compare=False)
    """The result as plain data, for a program that calls the tool; `None` if it is only text. It is not logged."""

    @classmethod
    def of(cls, text: str, meta: Json | None = None, *, value: Any = None) -> ToolResult:
        return cls((Text(text),), meta=meta, value=value)

    @classmethod
    def error(cls, text: str) -> ToolResult:
        return cls((Text(f"Error: {text}"),), is_error=True)

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.content if isinstance(block, Text))


@dataclass(frozen=True, slots=True)
class Tool:
    """Something that the model can call. `make_tool` makes one of a function."""

    spec: ToolSpec
    run: Callable[[Invocation], Awaitable[ToolResult]]
    kind: Kind = "other"
    """What it does. Plan mode refuses `edit` and `other`."""
    parallel: bool = False
    """Whether it is safe to run beside other parallel calls."""
    subject: Callable[[Invocation], str] | None = None
    """What approval rules match and the user is shown: a command, a path or a URL."""
    escalates: bool = False
    """Whether the model may ask for a looser sandbox, with `sandbox_permissions` and `justification`."""
    check: Callable[[Json], object] | None = None
    """Raises `ToolError` for bad arguments, before anyone is asked to approve them."""
    offered: Callable[[Generation, Caller], object] | None = None
    """If this gives a false value, the tool is neither shown to that caller nor callable."""
    _: KW_ONLY
    confirm: str = ""
    """If set, every call needs the user's approval, and this is the reason that they are shown."""
    resumable: bool = False
    """Whether it does nothing before it asks the user, so that it can be called anew once the answer has come."""
    returns: str = ""
    """The shape of its result's `value`, such as `{root: str, paths: list[str]}`."""


class Pipeline(Protocol):
    """Takes a tool call through hooks, validation and approval to its result."""

    def available(self, gen: Generation, caller: Caller) -> Mapping[str, Tool]:
        """The tools that *caller* may call, in row order."""

    async def execute(self, gen: Generation, call: ToolCall, caller: Caller) -> ToolResult:
        """Run one call. Every failure is an error result, and so is `caller.cancel` being set."""


def _check_tool(value: object) -> None:
    if not (isinstance(value, Tool) and isinstance(value.spec, ToolSpec) and callable(value.run)):
        raise TypeError("it takes a Tool, with a ToolSpec and an async run. For a function, write add_tool(ctx, it)")


TOOLS = Point[Tool]("tools", check=_check_tool)
"""The tools, by name. Anything but a `Tool` refuses the change."""
OVERRIDES = Point[Tool]("tools/overrides", check=_check_tool)
"""A tool here takes the place of the one of that name in `TOOLS`."""
PIPELINE = Service[Pipeline]("tool-pipeline")
"""The service of the row `tools`."""
OFFER = Waterfall[Sequence[ToolSpec], Generation, Caller, Sequence[ToolSpec]]("tools/offer")
"""What the model is shown. `(gen, caller, specs, next)`, not async. A tool that is left out stays callable."""
PRE_EXECUTE = Waterfall[Awaitable[Invocation], Invocation]("tools/pre-execute")
"""Before approval. `async (call, next)`: raise `ToolError` to block, or `return await next(changed)` to rewrite."""
EXECUTE = Waterfall[Awaitable[ToolResult], Invocation]("tools/execute")
"""Around the tool, after approval. `async (call, next)`. A call changed here is approved afresh."""
POST_EXECUTE = Waterfall[Awaitable[ToolResult], Invocation, ToolResult]("tools/post-execute")
"""After an approved call, failed or not. `async (call, result, next)` returns what the model gets."""


def offered_tools(gen: Generation, caller: Caller) -> Sequence[ToolSpec]:
    """The tools to put in *caller*'s next request."""
    pipeline = gen.get(PIPELINE)
    specs = [tool.spec for tool in pipeline.available(gen, caller).values()] if pipeline else []
    shown: Sequence[ToolSpec] = gen.waterfall(OFFER, gen, caller, specs, inner=lambda gen, caller, specs: specs)
    return shown


def unknown_tool(gen: Generation, name: str) -> str | None:
    """A sentence that says that no row has a tool of this *name*, which may hold `*`; `None` if one has, or may."""
    known = [*gen.contributions(TOOLS), *gen.contributions(OVERRIDES)]
    pattern = name.lower()
    if not known or pattern.startswith("mcp__") or any(fnmatchcase(tool.lower(), pattern) for tool in known):
        return None  # a server's tools come later
    from difflib import get_close_matches

    close = get_close_matches(pattern, known, n=1)
    return f"no tool is named {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
