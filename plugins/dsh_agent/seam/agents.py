"""What front ends and programs drive."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, Literal, Protocol, cast

from typing_extensions import TypeVar

from dsh_approval.seam import Answer, Answerer, Denial
from dsh_core import Service
from dsh_llm.seam import Block, Chunk, LlmError, Message, Usage
from dsh_sessions.seam import LogEvent, Session

from .options import Options, TurnSpec
from .state import AgentState, OpenQuestion

Output = TypeVar("Output", default=Any, covariant=True)


@dataclass(frozen=True, slots=True)
class Progress:
    """More of what a running call has to show, such as a command's output. It is never logged."""

    call_id: str
    text: str


Prompt = str | Sequence[Block] | Message
"""What a user says: text, a list of blocks, or a whole message."""
AgentEvent = LogEvent | Chunk | Progress
"""Each event as it is logged, each chunk of an answer as it streams, and the progress of running calls."""
Ending = Literal["completed", "aborted", "error", "max-tokens", "blocked", "waiting", "paused"]
"""Why a turn stopped. `blocked` is a limit on steps or spend, or the provider's content filter.

A turn that is `waiting` for a person, or was `paused`, is still open in its log, and `Runner.drive` continues it.
"""


def as_message(prompt: Prompt) -> Message:
    """*prompt* as the message that is logged. Raises `TypeError` if it is no prompt."""
    if isinstance(prompt, Message):
        return prompt
    if isinstance(prompt, str):
        return Message.user(prompt)
    blocks: tuple[Any, ...] = tuple(prompt) if isinstance(prompt, Iterable) else (None,)
    if all(isinstance(block, Block) for block in blocks):
        return Message("user", blocks, kind="user")
    raise TypeError(f"A prompt is text, a Message, or a list of blocks such as Text and Image. This is {prompt!r}.")


@dataclass(frozen=True, slots=True)
class TurnResult(Generic[Output]):
    """How a turn ended, with its answer and what it cost."""

    text: str
    """The last text that the model wrote in this turn, whole or not."""
    reason: Ending
    usage: Usage
    """Summed over the turn's steps, compactions and subagents."""
    error: LlmError | None = None
    session_id: str = ""
    _: KW_ONLY
    questions: Sequence[OpenQuestion] = ()
    """What a `waiting` turn waits for."""
    value: object = None
    """`output`, or `None` where reading that would raise."""

    @property
    def output(self) -> Output:
        """The typed value that was asked for, or else the text. Raises `LlmError` unless the turn completed."""
        if self.reason != "completed":
            raise self.error or LlmError("NO_OUTPUT", f"The turn has no output, since it is {self.reason}.")
        return cast(Output, self.value)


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


class Runner(Agent, Protocol):
    """An agent whose work is all in its log: `submit` and `answer` add to it, and `drive` does what it holds."""

    @property
    def state(self) -> AgentState:
        """`AGENT_STATE` of its session."""

    async def submit(
        self, prompt: Prompt, *, options: Options | None = None, spec: TurnSpec | None = None, steer: bool = False
    ) -> str:
        """Store a prompt for a turn of its own, and give its message's id. This starts nothing.

        *options* hold for that turn alone. With *steer* it joins the open turn instead, if there is one, and if
        it asks for nothing that the open turn lacks. A message that the log already has is not stored again.
        """

    def withdraw(self, ids: Collection[str] | None = None) -> None:
        """Drop the waiting messages with these ids, or else every queued prompt."""

    async def answer(self, question_id: str, answer: Answer | Denial | Sequence[str] | None) -> None:
        """Store the answer to one of `state.questions`. Raises `SessionError` if that is not open.

        A running turn goes on at once. One that has stopped as `waiting` needs `drive`.
        """

    async def drive(
        self, listener: Callable[[AgentEvent], None] | None = None, *, spec: TurnSpec | None = None
    ) -> TurnResult | None:
        """Continue the open turn, then give each queued prompt and waking notice its turn.

        It gives the last turn's result, or `None` if there was nothing to do. *spec* brings what the log cannot
        hold: tools, `deps` and `validate`. A call that had started is never run again.
        """

    def wake(self) -> None:
        """`drive` in the background."""

    def pause(self) -> None:
        """Stop driving once the present step has ended. The turn stays open, for this process or another."""

    async def run(
        self,
        prompt: Prompt | None,
        listener: Callable[[AgentEvent], None] | None = None,
        *,
        options: Options | None = None,
        spec: TurnSpec | None = None,
    ) -> TurnResult:
        """As `Agent.run`. A turn that was left open is ended first, and prompts queued earlier get their turns.

        With no prompt, the model is asked to go on from the history as it is.
        """

    async def compact(self, instructions: str = "") -> bool:
        """As `Agent.compact`. *instructions* tell the summariser what to keep."""

    @property
    def held(self) -> bool:
        """Whether something is inside `hold`."""

    def hold(self) -> AbstractContextManager[None]:
        """Keep the pool from closing this agent, for work that outlasts a turn. `Agents.release` still does."""

    def subscribe_subagents(self, listener: Callable[[Agent, AgentEvent], None]) -> Callable[[], None]:
        """Like `subscribe`, for the events of every agent below this one."""


class Agents(Protocol):
    """Keeps one live agent for each session."""

    def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AbstractAsyncContextManager[Agent]:
        """The one live agent of session *id*, resumed or created; a new id if none is given.

        Any *options* replace those that it last had in this process, from its next turn if one is running. It is
        not evicted inside the block. Raises `SessionError` if its log cannot be opened.
        """

    async def release(self, id: str) -> None:
        """Close that agent as soon as it is idle, which ends its jobs and frees its log for another process."""


class Runners(Agents, Protocol):
    """The agents of `AGENTS`, as runners."""

    def open(
        self, id: str | None = None, options: Options | None = None, *, create: bool = True
    ) -> AbstractAsyncContextManager[Runner]:
        """As `Agents.open`. A turn that was cut off is closed as interrupted, unless it waits for a person."""

    def attach(self, id: str, *, answerer: Answerer | None = None) -> AbstractAsyncContextManager[Runner]:
        """The agent of *id* just as its log has it: in its own folder, with its options and any open turn."""


AGENTS = Service[Agents]("agents")
"""The service of the row `agent-pool`."""
RUNNERS = Service[Runners]("runners")
"""The row `agent-pool` again, for code that drives sessions from their logs."""
