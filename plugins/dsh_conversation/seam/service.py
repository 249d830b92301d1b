"""The conversation service, as a front end drives it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from dsh_agent.seam import Agent, Options, Prompt, TurnResult, TurnSpec
from dsh_approval.seam import ApprovalRequest, Question
from dsh_core import Flag, Generation, Point, Service
from dsh_llm.seam import Message, Usage

from .commands import Chat, Command
from .items import Call, Item, Update

GO_ON = Message("user", ())
"""A prompt with no message: it finishes what the log has left open, or else asks the model to go on."""


@dataclass(slots=True, eq=False, kw_only=True)
class Submission:
    """Something that the user sent, and what has become of it."""

    id: str
    """Its message's id."""
    accepted: Flag = field(default_factory=Flag)
    """Set once it is safe in the log, or is a command that need not wait; and whenever `done` is."""
    done: Flag = field(default_factory=Flag)
    command: str | None = None
    """The name of the command or skill that it ran."""
    result: TurnResult | None = None
    """The outcome of its turn. A steering message has none, and nor has a command that started no turn."""
    error: str | None = None
    """Why it was refused, or why its command failed. Subscribers have had it as a `Notice`."""
    cancelled: bool = False


@dataclass(frozen=True, slots=True)
class Choice:
    """A command's menu."""

    title: str
    options: tuple[str, ...]


Ask = ApprovalRequest | tuple[Question, ...] | Choice
"""Something that waits for the user's answer."""


@dataclass(slots=True, eq=False, kw_only=True)
class State:
    """What is under way, for a front end to draw. It is the conversation's own: read it, and change nothing."""

    since: float | None = None
    """When the work under way began, as `time.time()` gives it. `None` while there is none."""
    doing: str = "Working"
    generation: int = 0
    """The generation that an answer is streaming on, or 0."""
    draft: dict[str, list[str]] = field(default_factory=dict)
    """The pieces of `text` and of `reasoning` that have streamed, and are not yet an item."""
    calls: dict[str, Call] = field(default_factory=dict)
    """The running calls by `id`, subagents' too."""
    output: dict[str, str] = field(default_factory=dict)
    """The end of what each of them has printed so far."""
    subagents: set[str] = field(default_factory=set)
    """The sessions of the subagents that are at work in the background."""
    waiting: dict[str, str] = field(default_factory=dict)
    """The text of each submission that has not had its turn."""
    questions: dict[str, Ask] = field(default_factory=dict)
    """What waits for `answer`, by id."""
    usage: Usage = field(default_factory=Usage)
    """All that the session has spent, on rewound turns and compactions too."""
    model: str = ""
    """`PROVIDER/MODEL` of the last request."""
    context: int = 0
    """The tokens of the last request and its answer."""
    window: int = 0
    plan: bool = False


class Conversation(Chat, Protocol):
    """One user's place in a session. Commands get it as their `Chat`."""

    @property
    def id(self) -> str | None:
        """The session's id. A new conversation has none until it needs a session."""

    @property
    def busy(self) -> bool:
        """Whether any submission is running or waiting."""

    @property
    def unfinished(self) -> bool:
        """Whether the log has an open turn or a waiting prompt, such as a dead process leaves. Submit `GO_ON`."""

    @property
    def state(self) -> State: ...

    def subscribe(self, listener: Callable[[Update], None]) -> Callable[[], None]:
        """Call *listener*, which must not block, with each update. Returns what stops that."""

    def transcript(self) -> Sequence[Item]:
        """The items in the log, less what was rewound. What commands showed is not stored."""

    def submit(
        self,
        prompt: Prompt,
        *,
        steer: bool = False,
        commands: bool = True,
        mentions: bool = False,
        spec: TurnSpec | None = None,
    ) -> Submission:
        """Send a message, which gets a turn after those before it; or with *steer*, joins any that is running.

        With *commands*, a first block that starts with a known `/name` runs that. With *mentions*, the files that the
        first block names with `@` are attached.
        """

    def enter(self, text: str) -> Submission:
        """Take what a person typed: it steers, `@file` attaches, `!line` runs, and an unknown `/name` is refused."""

    def cancel(self) -> bool:
        """End the running turn or command, and drop what waits. False if there was nothing to end."""

    def answer(self, id: str, answer: object) -> None:
        """Answer one of `state.questions`: with an approval's answer, a string for each question, or an index.

        Raises `CommandError` if it no longer waits, or the answer does not fit.
        """

    async def rewind(self, turn: int) -> None:
        """Take the conversation back to the end of *turn*. Call it between turns, as from a command."""

    async def idle(self) -> None:
        """Return once it is not `busy`."""

    async def commands(self) -> Mapping[str, Command]:
        """Every command and skill that can be typed now, by name."""

    async def context(self) -> Mapping[str, int]:
        """As `Agent.context`, but empty where that would mean opening a session."""

    def notify(self, item: Item) -> None:
        """Show an item that is not in the log."""

    def use(self, session_id: str | None = None, *, create: bool = True) -> AbstractAsyncContextManager[Agent]:
        """Keep the agent open for the block, after going to any session that is named. Raises `SessionError`."""

    async def view(self, session_id: str) -> None:
        """Go to a stored session without taking its lock, unless a question was left waiting there: it is put again."""

    async def aclose(self) -> None:
        """End the running turn, and close the agent, which ends its jobs. Prompts that wait stay in the log."""


@runtime_checkable
class Chooser(Protocol):
    """An `Answerer` that is also this can be shown a command's menus."""

    async def choose(self, title: str, options: Sequence[str]) -> int | None: ...


class Conversations(Protocol):
    """Opens a conversation for a front end."""

    def open(
        self,
        options: Options,
        *,
        session_id: str | None = None,
        origin: Path | None = None,
        resident: bool = False,
        remote: bool = False,
    ) -> Conversation:
        """A conversation, which touches no session until it is used. Close it with `aclose`.

        With a *session_id* it is tied to that session, and commands cannot leave it. *origin* is the folder that the
        session is stored under, if that is not `options.cwd`. A *resident* one keeps its agent while it is idle.

        A *remote* one is for a user who comes and goes. Approvals, questions and menus wait in `state.questions`,
        in place of going to `options.answerer`, and while it is idle it follows what other processes log.
        Both kinds give the model a turn when background work asks for one.
        """


CONVERSATIONS = Service[Conversations]("conversations")
"""The service that every front end drives."""
STATUS = Point[Callable[[Chat, Generation], str]]("conversation/status", check=callable)
"""Items for the status line. Each gives a few words, or none, and must not block."""
