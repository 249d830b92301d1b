"""Tools, their calls and their results."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from dsh_approval.seam import Answerer
from dsh_core import Flag, Generation, Point, Service, Waterfall
from dsh_llm.seam import Block, Json, Text, ToolCall, ToolSpec
from dsh_sandbox.seam import MODES, POLICY, Mode, Policy
from dsh_sessions.seam import Session

Kind = Literal["read", "search", "fetch", "think", "edit", "execute", "other"]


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

    def policy(self) -> Policy:
        """What this call may touch. Raises `ToolError` if no row says."""
        policies, caller = self.gen.get(POLICY), self.caller
        if policies is None:
            raise ToolError("There is no sandbox policy, so nothing was done. Enable the row 'sandbox-policy'.")
        policy = policies.resolve(self.gen, caller.cwd, self.escalation or caller.sandbox)
        if caller.ceiling and MODES.index(policy.mode) > MODES.index(caller.ceiling):
            return policies.resolve(self.gen, caller.cwd, caller.ceiling)
        return policy

    def path(self, written: str) -> Path:
        """A path as the model wrote it, made absolute. Pass it through `policy()` before use."""
        if "\0" in written:
            raise ToolError("A path cannot hold a NUL character.")
        return self.caller.cwd / (Path(written).expanduser() if written.partition("/")[0] == "~" else written)


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: tuple[Block, ...]
    is_error: bool = False
    meta: Json | None = None
    """For front ends, not the model. A file change has `path` and a unified `diff`."""

    @classmethod
    def of(cls, text: str, meta: Json | None = None) -> ToolResult:
        return cls((Text(text),), meta=meta)

    @classmethod
    def error(cls, text: str) -> ToolResult:
        return cls((Text(f"Error: {text}"),), is_error=True)

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.content if isinstance(block, Text))


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    run: Callable[[Invocation], Awaitable[ToolResult]]
    kind: Kind = "other"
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


class Pipeline(Protocol):
    def available(self, gen: Generation, caller: Caller) -> Mapping[str, Tool]:
        """The tools that *caller* may call, in row order."""

    async def execute(self, gen: Generation, call: ToolCall, caller: Caller) -> ToolResult:
        """Run one call. Every failure is an error result, and so is `caller.cancel` being set."""


TOOLS = Point[Tool]("tools")
PIPELINE = Service[Pipeline]("tool-pipeline")
PRE_EXECUTE = Waterfall[Awaitable[Invocation], Invocation]("tools/pre-execute")
"""Before approval. `async (call, next)`: raise `ToolError` to block, or `return await next(changed)` to rewrite."""
EXECUTE = Waterfall[Awaitable[ToolResult], Invocation]("tools/execute")
"""Around the tool, after approval. `async (call, next)`. A call changed here is approved afresh."""
POST_EXECUTE = Waterfall[Awaitable[ToolResult], Invocation, ToolResult]("tools/post-execute")
"""After an approved call, failed or not. `async (call, result, next)` returns what the model gets."""
