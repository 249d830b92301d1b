"""Requests, routes and prepared calls."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from dsh_core import Event, Flag, Generation, Point, Service, Waterfall

from .chunks import Chunk, FinishReason, LlmError, Usage
from .messages import Json, Message, ToolSpec
from .models import Effort, ModelInfo

Stream = AsyncGenerator[Chunk, None]
"""An async generator of chunks, which ends with one `Usage` and one `Finish`."""


@dataclass(frozen=True, slots=True)
class Request:
    """One call to a model, in no provider's format."""

    provider: str
    model: str
    messages: tuple[Message, ...]
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    """The tools that the model may call now."""
    reasoning_effort: Effort | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    session_id: str | None = None
    """For cache keys, balancing and logs."""
    purpose: Literal["compaction", "session-title"] | None = None
    """`compaction` or `session-title`, for a call that is no step of a turn."""
    cancel: Flag = field(default_factory=Flag, compare=False)
    """Once set, the connection closes and the stream finishes as `aborted`."""
    tool_history: tuple[ToolSpec, ...] = ()
    """The tools as they were before the history's first addition or removal. `tools` are those of now."""
    retry: bool = True
    """False asks for one attempt, with no retry and no fallback."""
    response_schema: Json | None = field(default=None, kw_only=True)
    """A JSON Schema for the answer's text. Ask `ModelInfo.takes_schema` first, and validate what comes back."""
    tool_choice: Literal["auto", "none", "required"] | ToolSpec = field(default="auto", kw_only=True)
    """Whether the model may, must not or must call a tool; or the one of `tools` that it must call.

    Some models cannot be forced. Those are asked in words, and may not comply.
    """


@dataclass(frozen=True, slots=True)
class Reply:
    """An assembled answer. After an error or an abort, `message` holds what had arrived."""

    message: Message
    finish: FinishReason
    usage: Usage
    error: LlmError | None = None


class PreparedCall(Protocol):
    """One request, frozen on one generation. Keep that generation's lease until the stream ends."""

    @property
    def request(self) -> Request: ...
    @property
    def model(self) -> ModelInfo: ...
    @property
    def gen(self) -> Generation: ...

    @property
    def reply(self) -> Reply:
        """What has been assembled so far; final once the stream has ended."""

    def stream(self) -> Stream:
        """Dispatch, once. A failure is the last chunk, not an exception."""

    async def complete(self) -> Reply:
        """Dispatch, once, and wait for the whole answer."""


class Route(Protocol):
    """The way to one provider, contributed to `ROUTES` under the provider's name.

    A subclass needs only `stream` and `model`.
    """

    key_name: str | None = None
    """The name under which `dsh login` stores this provider's key."""

    @abstractmethod
    def model(self, id: str) -> ModelInfo:
        """Describe a model. An unlisted one gets the route's defaults."""

    def models(self) -> Sequence[ModelInfo]:
        """The listed models. The first is the one to use when the user names none."""
        return ()

    async def served(self, gen: Generation) -> Sequence[str]:
        """Ask the endpoint for the ids of its models. Raises `LlmError`."""
        raise LlmError("UNSUPPORTED", "This provider cannot be asked for its models.")

    async def configured(self, gen: Generation) -> bool:
        """Whether the user has set this route up, say with a key. It makes no request."""
        return False

    @abstractmethod
    def stream(self, request: Request, model: ModelInfo, gen: Generation) -> Stream:
        """Send an already projected request, once. Raising `LlmError` ends the stream with that error.

        `Usage` may come several times, and the last counts. The caller prices it, checks tool arguments,
        ends open blocks and watches `request.cancel`, which arrives here as an ordinary cancellation.
        """


class Llm(Protocol):
    """Prepares calls to models."""

    def prepare(self, gen: Generation, request: Request) -> PreparedCall:
        """Freeze *request* on *gen*. Raises `LlmError` if no route has its provider's name."""


@dataclass(frozen=True, slots=True)
class ModelChoice:
    """A model, and the settings to call it with."""

    provider: str
    model: str
    reasoning_effort: Effort | None = None
    temperature: float | None = None
    max_tokens: int | None = None


class DefaultModel(Protocol):
    """Chooses the model of a call."""

    async def choose(self, gen: Generation, spec: str | None = None) -> ModelChoice:
        """The model that *spec* (`PROVIDER/MODEL`) names, else the configured one, else one with a key.

        Raises `LlmError`, saying how to set a model, if there is none.
        """


@dataclass(frozen=True, slots=True)
class Retry:
    """An attempt failed before any output, and another follows."""

    request: Request
    """As it failed. Its `session_id` and `purpose` tell whose call it is."""
    error: LlmError
    attempt: int
    """How many attempts have failed."""
    delay: float
    """Seconds until the next."""
    fallback: str = ""
    """The `PROVIDER/MODEL` that is tried next, if it is another."""

    def __str__(self) -> str:
        step = f"trying {self.fallback}" if self.fallback else f"retry {self.attempt} in {self.delay:.1f} s"
        return f"{self.error.code}: {self.error} ({step})"


def _check_route(route: object) -> None:
    if isinstance(route, type):
        raise TypeError(f"a route is an instance; write {route.__name__}(...)")
    if not all(callable(getattr(route, method, None)) for method in ("model", "stream")):
        raise TypeError("a route has the methods model(id) and stream(request, model, gen); subclass Route")


LLM = Service[Llm]("llm")
"""The service through which every model is called."""
DEFAULT_MODEL = Service[DefaultModel]("default-model")
"""The service of the row `agent-default-model`."""
ROUTES = Point[Route]("llm/routes", check=_check_route)
"""Each provider's route, under the provider's name."""
STREAM = Waterfall[Stream, PreparedCall]("llm/stream")
"""A listener takes `(call, next)` and returns a stream. `next(other)` sends another prepared call instead."""
RETRY = Event[Retry]("llm/retry")
"""Emitted before each retry and each fallback."""
RETRY_DELAY = Event[PreparedCall, LlmError, int]("llm/retry-delay")
"""Asked with `bail`, of a call that failed after its output began and of the number of failures so far.

The answer is the seconds to wait before the caller makes it again. With none, the caller gives up.
"""


async def probe_model(gen: Generation, provider: str, model: str) -> None:
    """Let a route ask its server about a model. Await this before `prepare` if you rely on the context window.

    A route takes part by having `async def probe(gen, model)`, which does not raise.
    """
    if probe := getattr(gen.contributions(ROUTES).get(provider), "probe", None):
        await probe(gen, model)
