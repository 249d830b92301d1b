"""What is known about a model, and how its route wants it called."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from .chunks import LlmError, Usage
from .messages import Json

Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How hard a model is asked to think."""

_LONGEST_WAIT = 60
"""Seconds. A provider that asks for longer, and for more than the policy's longest delay, is not waited for."""


@dataclass(frozen=True, slots=True)
class Prices:
    """US dollars per million tokens."""

    input: float = 0.0
    output: float = 0.0
    cache_read: float = 0.0
    cache_write: float = 0.0
    tiers: tuple[tuple[int, Prices], ...] = ()
    """Ascending: the prices of a whole call whose prompt has more tokens than the number."""

    def cost(self, usage: Usage) -> float:
        rate = next((prices for above, prices in reversed(self.tiers) if usage.prompt > above), self)
        cached = usage.cache_read * rate.cache_read + usage.cache_write * rate.cache_write
        return (usage.input * rate.input + usage.output * rate.output + cached) / 1e6


class Backoff(BaseModel, frozen=True, defer_build=True):
    initial_delay_ms: float = Field(default=500, alias="initialDelayMs", ge=0)
    """The first wait. It doubles each time."""
    max_delay_ms: float = Field(default=10_000, alias="maxDelayMs", ge=0)
    """The longest wait, unless the provider asks for more."""
    jitter_ratio: float = Field(default=0.1, alias="jitterRatio", ge=0, le=1)
    """The share by which a wait varies at random."""


class RetryPolicy(BaseModel, frozen=True, defer_build=True):
    """A provider's `retryPolicy`, for use in a route's config model."""

    mode: Literal["normal", "always"] = "normal"
    """`always` retries any code, without limit."""
    max_retries: int = Field(default=5, alias="maxRetries", ge=0)
    """How often a call is tried again."""
    retryable_codes: tuple[str, ...] = Field(
        default=("EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT"), alias="retryableCodes"
    )
    """The errors that are worth another try. An error's own `retryable` beats this."""
    backoff: Backoff = Field(default_factory=Backoff)
    """How long to wait between tries."""

    def delay(self, error: LlmError, attempt: int) -> float | None:
        """Seconds to wait after this many failed attempts, or `None` to give up."""
        from random import uniform

        if error.code == "CONTEXT_WINDOW_EXCEEDED":  # only a shorter history helps, and the caller must hear of it
            return None
        asked, longest = error.retry_after or 0, self.backoff.max_delay_ms / 1000
        if self.mode == "normal":
            retryable = error.code in self.retryable_codes if error.retryable is None else error.retryable
            if not retryable or attempt > self.max_retries or asked > max(longest, _LONGEST_WAIT):
                return None
        doubled = min(longest, self.backoff.initial_delay_ms / 1000 * 2.0 ** min(attempt - 1, 32))
        jitter = uniform(-self.backoff.jitter_ratio, self.backoff.jitter_ratio)
        return max(asked, min(longest, doubled * (1 + jitter)))


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What is known of a model: its limits, abilities and prices."""

    provider: str
    id: str
    context_window: int = 128_000
    max_tokens: int = 8192
    vision: bool = False
    reasoning: bool = False
    efforts: tuple[Effort, ...] = ()
    """The levels that it takes, if known. A request for another is given the nearest."""
    prices: Prices = Prices()
    tool_changes: Literal["full-list", "additions", "in-history"] = "full-list"
    """Which `ToolAddition` and `ToolRemoval` blocks the adapter is sent: none, the former, or both."""
    call_id: str = r"[A-Za-z0-9_-]{1,40}"
    """A regular expression for a legal call id. Any other is replaced by nine letters and digits."""
    retry_policy: RetryPolicy | None = None
    api: str = ""
    """The wire protocol that the catalog lists for it."""
    compat: Json = field(default_factory=dict, hash=False)
    """Quirks for its adapter, under the names of a provider's `compat` config."""
    structured_output: Literal["none", "without-tools", "with-tools"] = field(default="none", kw_only=True)
    """Whether the provider can hold an answer to a JSON Schema, and whether tools can be offered beside one."""

    def takes_schema(self, *, with_tools: bool) -> bool:
        """Whether a request may have a `response_schema`. If not, force a tool whose parameters are the schema."""
        return self.structured_output == "with-tools" or (self.structured_output == "without-tools" and not with_tools)
