"""What every adapter streams. A stream always ends with `Usage`, then `Finish`, also when it fails."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .messages import Json

FinishReason = Literal["stop", "tool-calls", "max-tokens", "content-filter", "aborted", "error"]
"""Why a stream ended."""


class LlmError(Exception):
    """A failed call. `code` is for programs, such as `AUTH` or `RATE_LIMIT`; the text is for people."""

    code: str
    """What kind of failure it is, such as `RATE_LIMIT`. Retry and compaction go by it."""
    status: int | None
    """The HTTP status."""
    request_id: str | None
    """The provider's id for the request."""
    retry_after: float | None
    """The seconds that the provider asked the caller to wait."""
    retryable: bool | None
    """If set, whether to try again, whatever the code."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.request_id = request_id
        self.retry_after = retry_after
        self.retryable = retryable
        """Whether the same request may succeed next time, where that is known. With `None` the code decides."""


# Chunks are made once per token, so they are not frozen: that would triple their cost.
@dataclass(slots=True)
class BlockStart:
    """Begins a block of the stream. Only a tool call has an `id` and a `name`."""

    index: int
    kind: Literal["text", "reasoning", "tool-call"]
    id: str = ""
    name: str = ""


@dataclass(slots=True)
class TextDelta:
    """More text for a block of the answer."""

    index: int
    text: str


@dataclass(slots=True)
class ReasoningDelta:
    """More text for a block of reasoning."""

    index: int
    text: str


@dataclass(slots=True)
class ToolCallDelta:
    """More of a tool call's arguments."""

    index: int
    text: str


@dataclass(slots=True)
class BlockEnd:
    """Ends a block of the stream. `replay` is what the provider needs back with it."""

    index: int
    replay: Json | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens of one call, or a sum. `input` leaves out cached tokens; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cost: float = 0.0
    """In US dollars; 0 where the model has no listed price."""

    @property
    def prompt(self) -> int:
        """All the tokens that were sent, cached or not."""
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: Usage) -> Usage:
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__match_args__))

    def to_json(self) -> dict[str, float]:
        extras = {
            "cacheReadTokens": self.cache_read,
            "cacheWriteTokens": self.cache_write,
            "reasoningTokens": self.reasoning,
            "cost": self.cost,
        }
        return {
            "inputTokens": self.input,
            "outputTokens": self.output,
            "totalTokens": self.prompt + self.output,
            **{name: value for name, value in extras.items() if value},
        }

    @classmethod
    def from_json(cls, data: Json) -> Usage:
        names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "reasoningTokens")
        return cls(*(data.get(name, 0) for name in (*names, "cost")))


@dataclass(slots=True)
class Finish:
    """The last chunk of every stream."""

    reason: FinishReason
    error: LlmError | None = None
    replay: Json | None = None


Chunk = BlockStart | TextDelta | ReasoningDelta | ToolCallDelta | BlockEnd | Usage | Finish
"""One item of a stream."""
