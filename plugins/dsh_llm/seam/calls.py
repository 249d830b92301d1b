"""Requests, routes and prepared calls."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from dsh_core import Flag, Generation, Point, Service, Waterfall

from .chunks import Chunk, FinishReason, LlmError, Usage
from .messages import Message, ToolSpec

Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Stream = AsyncGenerator[Chunk, None]


@dataclass(frozen=True, slots=True)
class Request:
    provider: str
    model: str
    messages: tuple[Message, ...]
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    reasoning_effort: Effort | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    session_id: str | None = None
    purpose: Literal["compaction", "session-title"] | None = None
    cancel: Flag = field(default_factory=Flag, compare=False)
    """Once set, the connection closes and the stream finishes as `aborted`."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    provider: str
    id: str
    context_window: int = 128_000
    max_tokens: int = 8192
    vision: bool = False
    reasoning: bool = False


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
    """The way to one provider, contributed to `ROUTES` under the provider's name."""

    def model(self, id: str) -> ModelInfo:
        """Describe a model. An unlisted one gets the route's defaults."""

    def models(self) -> Sequence[ModelInfo]: ...

    async def configured(self, gen: Generation) -> bool:
        """Whether the user has set this route up, say with a key. It makes no request."""

    def stream(self, request: Request, model: ModelInfo, gen: Generation) -> Stream:
        """Send an already projected request, once. Raising `LlmError` ends the stream with that error."""


class Llm(Protocol):
    def prepare(self, gen: Generation, request: Request) -> PreparedCall:
        """Freeze *request* on *gen*. Raises `LlmError` if no route has its provider's name."""


@dataclass(frozen=True, slots=True)
class ModelChoice:
    provider: str
    model: str
    reasoning_effort: Effort | None = None
    temperature: float | None = None
    max_tokens: int | None = None


class DefaultModel(Protocol):
    async def choose(self, gen: Generation, spec: str | None = None) -> ModelChoice:
        """The model that *spec* (`PROVIDER/MODEL`) names, else the configured one, else one with a key.

        Raises `LlmError`, saying how to set a model, if there is none.
        """


LLM = Service[Llm]("llm")
DEFAULT_MODEL = Service[DefaultModel]("default-model")
ROUTES = Point[Route]("llm/routes")
STREAM = Waterfall[Stream, PreparedCall]("llm/stream")
