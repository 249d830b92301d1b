"""A turn under way, and where plugins add to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from dsh_core import Event, Flag, Generation, Point, Service
from dsh_llm.seam import Json, LlmError, ToolSpec, Usage
from dsh_sandbox.seam import MODES, Mode
from dsh_sessions.seam import LogEvent
from dsh_tools.seam import Caller, Invocation

from .agents import Agent, AgentEvent, Ending, Progress
from .options import TurnSpec

Section = Callable[[Generation, Caller], str]
"""A part of the system prompt. Keep its text the same from step to step, or the provider's cache is lost."""


@dataclass(slots=True, eq=False)
class Turn:
    """A turn under way, as the rows that work on it share it. A continued turn's counts are read from its log."""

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
    _: KW_ONLY
    spec: TurnSpec = field(default_factory=TurnSpec)
    continuations: int = 0
    """How often a listener of `BEFORE_END` has asked for more."""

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


def progress(call: Invocation, text: str) -> None:
    """Show the user more of a running call's output. Call it on the event loop. Outside a turn it does nothing."""
    if turn := call.caller.state.get("turn"):
        turn.emit(Progress(call.call_id, text))


def hold_agent(caller: Caller) -> AbstractContextManager[None]:
    """Keep *caller*'s agent from being closed for idleness or an error, as while a background job runs."""
    agent = getattr(caller.state.get("turn"), "agent", None)
    held: AbstractContextManager[None] = getattr(agent, "hold", nullcontext)()
    return held


class Loop(Protocol):
    """Runs one step of a turn."""

    async def step(self, turn: Turn) -> Ending | None:
        """Ask the model once and answer its calls. `None` asks for another step.

        The service is looked up anew for each step. Raising `LlmError` ends the turn with that error.
        """

    async def context(self, turn: Turn) -> Mapping[str, int]:
        """See `Agent.context`."""


class Prompter(Protocol):
    """Puts the system prompt together, and orders the tools."""

    def render(self, gen: Generation, caller: Caller, model: str) -> str:
        """The system prompt, with every section contributed to `PROMPT`."""

    def order(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]: ...


class Compactor(Protocol):
    """Shortens a history that is about to outgrow the model's window."""

    async def compact(self, gen: Generation, turn: Turn, why: Literal["step", "overflow", "asked"]) -> bool:
        """Shorten the history if *why* calls for it, and say whether it is now shorter.

        When it is asked, `turn.spec.instructions` is what the user wants kept.
        """


def _is_section(section: object) -> None:
    advice = 'a section is a plain function of (gen, caller) that gives text. Write lambda gen, caller: "the text"'
    if not callable(section) or inspect.iscoroutinefunction(section):
        raise TypeError(advice)
    try:
        inspect.signature(section).bind(None, None)
    except TypeError:
        raise TypeError(advice) from None
    except ValueError:  # a built-in that has no signature
        pass


LOOP = Service[Loop]("agent-loop")
"""The service of the row `agent-loop`."""
PROMPTER = Service[Prompter]("system-prompt")
"""The service of the row `system-prompt`."""
COMPACTOR = Service[Compactor]("compaction")
"""The service of the row `compaction-basic`."""
PROMPT = Point[Section]("agent/prompt", check=_is_section)
"""The sections of the system prompt, in row order."""
CEILINGS = Point[Mode]("agent/ceilings", check=lambda mode: mode in MODES)
"""The tightest of these binds every agent, whatever its options and its log say."""
STEP_FACTS = Point[Callable[[Generation], Json]]("agent/step-facts", check=callable)
"""Each gives more keys for the data of `step/start`, such as the machine that ran the step."""
TRACER = Service[Any]("tracer")
"""The OpenTelemetry tracer of the row `otel`, for spans of a plugin's own."""

SESSION_START = Event[Generation, Caller, Literal["startup", "resume"]]("agent/session-start")
"""Serial, before the first prompt that an agent takes after its log is opened. A listener may append messages."""
BEFORE_STEP = Event[Generation, Caller]("agent/before-step")
"""Serial, before each request is built. A listener may append messages to the session."""
BEFORE_END = Event[Generation, Caller]("agent/before-end")
"""Serial, when a turn is about to complete. Text that a listener returns goes to the model, and the turn goes on."""
TURN_ENDING = Event[Generation, Caller, str]("agent/turn-ending")
"""Once for each turn, however it ends, just before `turn/end`. It has the `Ending`, or `interrupted` after a crash.

Listeners run together, and are not cancelled with the turn. One that fails is reported, and changes nothing.
"""
