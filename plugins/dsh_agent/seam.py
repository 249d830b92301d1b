"""The agent seam: what front ends drive, and where plugins add to a turn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from dsh_approval.seam import Answerer
from dsh_core import Event, Generation, Point, Service
from dsh_llm.seam import Block, Chunk, Effort, LlmError, Message, Usage
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import LogEvent, Session
from dsh_tools.seam import Caller

__all__ = [
    "AGENTS",
    "BEFORE_STEP",
    "PROMPT",
    "Agent",
    "AgentEvent",
    "Agents",
    "Options",
    "Prompt",
    "Section",
    "TurnResult",
]

Prompt = str | Sequence[Block] | Message
AgentEvent = LogEvent | Chunk
"""Each event as it is logged, and each chunk of an answer as it streams."""
Section = Callable[[Generation, Caller], str]
"""A part of the system prompt. Keep its text the same from step to step, or the provider's cache is lost."""


@dataclass(frozen=True, slots=True)
class Options:
    """What one agent does differently from the composition's defaults."""

    cwd: Path = field(default_factory=Path.cwd)
    model: str | None = None
    """`PROVIDER/MODEL`."""
    reasoning_effort: Effort | None = None
    max_tokens: int | None = None
    sandbox: Mode | None = None
    ceiling: Mode | None = None
    tools: Collection[str] | None = None
    answerer: Answerer | None = None
    plan: bool = False
    parent: str | None = None


@dataclass(frozen=True, slots=True)
class TurnResult:
    text: str
    reason: Literal["completed", "aborted", "error", "max-tokens", "blocked"]
    usage: Usage
    error: LlmError | None = None


class Agent(Protocol):
    """One conversation. The handle stays good across reloads."""

    options: Options
    """Assign a changed copy; it applies from the next step."""

    @property
    def id(self) -> str: ...
    @property
    def session(self) -> Session: ...
    @property
    def busy(self) -> bool: ...

    async def run(self, prompt: Prompt) -> TurnResult:
        """Run a turn, after any that is under way. A model failure is a result, not an exception.

        If the calling task is cancelled, the turn ends as `aborted`, with its partial text logged.
        """

    def steer(self, prompt: Prompt) -> None:
        """Give the running turn a message, which the model sees at its next step."""

    def cancel(self) -> None:
        """End the running turn as `aborted`. The session stays."""

    def subscribe(self, listener: Callable[[AgentEvent], None]) -> Callable[[], None]:
        """Call *listener*, which must not block, with each event. Returns what stops that."""

    async def compact(self) -> bool:
        """Summarise the older history now. False if there was nothing to summarise."""

    async def context(self) -> Mapping[str, int]:
        """Estimated tokens of each part of the next request, and the model's `window`."""


class Agents(Protocol):
    def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AbstractAsyncContextManager[Agent]:
        """The one live agent of session *id*, resumed or created; a new id if none is given.

        It is not evicted inside the block. Raises `SessionError` if its log cannot be opened.
        """


AGENTS = Service[Agents]("agents")
PROMPT = Point[Section]("agent/prompt")
BEFORE_STEP = Event[Generation, Caller]("agent/before-step")
"""Serial, before each request is built. A listener may append messages to the session."""
