"""The tool seam: tools as contributions, and the pipeline that runs a model's calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from dsh_approval.seam import Answerer
from dsh_core import Flag, Generation, Point, Service, Waterfall
from dsh_llm.seam import Block, Json, ToolCall, ToolSpec
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import Session

__all__ = [
    "EXECUTE",
    "PIPELINE",
    "TOOLS",
    "Caller",
    "Invocation",
    "Pipeline",
    "Tool",
    "ToolError",
    "ToolResult",
]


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
    call_id: str
    name: str
    arguments: Json
    caller: Caller
    gen: Generation


@dataclass(frozen=True, slots=True)
class ToolResult:
    content: tuple[Block, ...]
    is_error: bool = False
    meta: Json | None = None
    """For front ends, not the model. A file change has `path` and a unified `diff`."""


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    run: Callable[[Invocation], Awaitable[ToolResult]]
    kind: Literal["read", "search", "fetch", "think", "edit", "execute", "other"] = "other"
    parallel: bool = False
    """Whether it is safe to run beside other parallel calls."""


class Pipeline(Protocol):
    def available(self, gen: Generation, caller: Caller) -> Mapping[str, Tool]:
        """The tools that *caller* may call, in row order."""

    async def execute(self, gen: Generation, call: ToolCall, caller: Caller) -> ToolResult:
        """Run one call. Every failure is an error result, and so is `caller.cancel` being set."""


TOOLS = Point[Tool]("tools")
PIPELINE = Service[Pipeline]("tool-pipeline")
EXECUTE = Waterfall[Awaitable[ToolResult], Invocation]("tools/execute")
