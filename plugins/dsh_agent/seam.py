"""The agent seam: what front ends drive, and where plugins add to a turn."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from dsh_approval.seam import Answerer
from dsh_core import Event, Flag, Generation, Point, Service
from dsh_llm.seam import Block, Chunk, Effort, LlmError, Message, ToolSpec, Usage
from dsh_sandbox.seam import MODES, Mode
from dsh_sessions.seam import LogEvent, Session
from dsh_tools.seam import Caller

__all__ = [
    "AGENTS",
    "BEFORE_STEP",
    "COMPACTOR",
    "LOOP",
    "PROMPT",
    "PROMPTER",
    "Agent",
    "AgentEvent",
    "Agents",
    "Compactor",
    "Ending",
    "Loop",
    "Options",
    "Prompt",
    "Prompter",
    "Section",
    "Turn",
    "TurnResult",
]

Prompt = str | Sequence[Block] | Message
AgentEvent = LogEvent | Chunk
"""Each event as it is logged, and each chunk of an answer as it streams."""
Section = Callable[[Generation, Caller], str]
"""A part of the system prompt. Keep its text the same from step to step, or the provider's cache is lost."""
Ending = Literal["completed", "aborted", "error", "max-tokens", "blocked"]
"""Why a turn ended. `blocked` is a limit on steps or spend, or the provider's content filter."""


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
    """Read-only until the user approves a plan. It is logged, so a resumed session stays in plan mode."""
    parent: str | None = None
    """The session of the agent whose running turn this one works for, within its permissions and limits."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cwd", Path(self.cwd).absolute())
        for mode in (self.sandbox, self.ceiling):
            if mode is not None and mode not in MODES:
                raise ValueError(f"{mode!r} is not a sandbox mode. The modes are: {', '.join(MODES)}.")
        if isinstance(self.tools, str):
            raise TypeError(f"tools takes a list of names, such as [{self.tools!r}].")


@dataclass(frozen=True, slots=True)
class TurnResult:
    text: str
    """The last text that the model wrote in this turn, whole or not."""
    reason: Ending
    usage: Usage
    """Summed over the turn's steps, compactions and subagents."""
    error: LlmError | None = None
    session_id: str = ""


class Agent(Protocol):
    """One conversation. The handle stays good across reloads."""

    @property
    def options(self) -> Options:
        """Assign a changed copy; it applies from the next step or tool call."""

    @options.setter
    def options(self, options: Options) -> None: ...
    @property
    def id(self) -> str: ...
    @property
    def session(self) -> Session: ...
    @property
    def busy(self) -> bool: ...

    async def run(self, prompt: Prompt, listener: Callable[[AgentEvent], None] | None = None) -> TurnResult:
        """Run a turn, after any that is under way. A model failure is a result, not an exception.

        *listener* is subscribed for this turn alone. If the calling task is cancelled, the turn ends as
        `aborted`, with its partial text logged.
        """

    def steer(self, prompt: Prompt) -> None:
        """Give the running turn a message, which the model sees at its next step; or else the next turn."""

    def cancel(self) -> None:
        """End the running turn as `aborted`. The session stays."""

    def subscribe(self, listener: Callable[[AgentEvent], None]) -> Callable[[], None]:
        """Call *listener*, which must not block, with each event. Returns what stops that."""

    async def compact(self) -> bool:
        """Summarise the older history now. False if there was nothing to summarise. Raises `LlmError`."""

    async def context(self) -> Mapping[str, int]:
        """Estimated tokens of each part of the next request, and the model's `window`. Raises `LlmError`."""


class Agents(Protocol):
    def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AbstractAsyncContextManager[Agent]:
        """The one live agent of session *id*, resumed or created; a new id if none is given.

        Any *options* replace those that it last had in this process. It is not evicted inside the block.
        Raises `SessionError` if its log cannot be opened.
        """

    async def release(self, id: str) -> None:
        """Close that agent as soon as it is idle, which ends its jobs and frees its log for another process."""


@dataclass(slots=True, eq=False)
class Turn:
    """A turn under way, as the rows that work on it share it."""

    agent: Agent
    number: int
    caller: Callable[[], Caller]
    """The agent with the permissions that it has at this moment."""
    emit: Callable[[AgentEvent], None]
    """Tell subscribers of a chunk. Logged events reach them by themselves."""
    parent: Turn | None = None
    cancel: Flag = field(default_factory=Flag)
    step: int = 0
    text: str = ""
    overflows: int = 0
    """How many requests in a row were too long for the model."""
    requests: int = 0
    usage: Usage = field(default_factory=Usage)
    error: LlmError | None = None

    @staticmethod
    def of(caller: Caller) -> Turn:
        """The turn in which a tool or a listener was called."""
        turn: Turn = caller.state["turn"]
        return turn

    @property
    def lineage(self) -> list[Turn]:
        """This turn, then each one that it works for."""
        return [self, *self.parent.lineage] if self.parent else [self]

    def log(self, type: str, **data: object) -> LogEvent:
        """Log an event of the current step."""
        return self.agent.session.append(type, {"turn": self.number, "step": self.step, **data})

    def spend(self, usage: Usage) -> None:
        """Count one model request towards the limits of this turn and of those that it works for."""
        for turn in self.lineage:
            turn.requests += 1
            turn.usage += usage


class Loop(Protocol):
    async def step(self, turn: Turn) -> Ending | None:
        """Ask the model once and answer its calls. `None` asks for another step.

        The service is looked up anew for each step. Raising `LlmError` ends the turn with that error.
        """

    async def context(self, turn: Turn) -> Mapping[str, int]:
        """See `Agent.context`."""


class Prompter(Protocol):
    def render(self, gen: Generation, caller: Caller, model: str) -> str:
        """The system prompt, with every section contributed to `PROMPT`."""

    def order(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]: ...


class Compactor(Protocol):
    async def compact(self, gen: Generation, turn: Turn, why: Literal["step", "overflow", "asked"]) -> bool:
        """Shorten the history if *why* calls for it, and say whether it is now shorter."""


AGENTS = Service[Agents]("agents")
LOOP = Service[Loop]("agent-loop")
PROMPTER = Service[Prompter]("system-prompt")
COMPACTOR = Service[Compactor]("compaction")
PROMPT = Point[Section]("agent/prompt")
BEFORE_STEP = Event[Generation, Caller]("agent/before-step")
"""Serial, before each request is built. A listener may append messages to the session."""
