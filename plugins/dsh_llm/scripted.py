"""A route that plays back replies from its config. It is no model: it serves demos and tests."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from inspect import isawaitable
from itertools import count
from typing import Any

import anyio
from pydantic import BaseModel, Field, model_validator

from dsh_core import Context, Generation, plugin

from .seam import (
    ROUTES,
    BlockEnd,
    BlockStart,
    Finish,
    FinishReason,
    LlmError,
    ModelInfo,
    ReasoningDelta,
    Request,
    RetryPolicy,
    Route,
    Stream,
    TextDelta,
    ToolCallDelta,
    Usage,
)


class Call(BaseModel, defer_build=True):
    name: str
    """The tool to call."""
    arguments: dict[str, Any] | str = "{}"
    """A mapping, or the raw text that a model would write."""
    id: str = ""
    """The call's id, if the test needs a certain one."""


class Line(BaseModel, defer_build=True):
    """One reply. A plain string stands for its `text`."""

    reasoning: str = ""
    """Streamed first, as reasoning."""
    text: str = ""
    """The answer."""
    tool_calls: list[Call] = Field(default=[], alias="toolCalls")
    """The calls that it asks for."""
    error: str = ""
    """A code to fail with, after any content."""
    retry_after: float | None = Field(default=None, alias="retryAfter")
    """The seconds that the error asks the caller to wait."""
    finish: FinishReason = "stop"
    """The reason that it gives for ending."""
    delay_ms: float | None = Field(default=None, alias="delayMs", ge=0)
    """The wait before each word, in place of the row's."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return {"text": value} if isinstance(value, str) else value


class Config(BaseModel):
    provider: str = "scripted"
    """The provider's name. Its one model is `script`."""
    replies: list[Line] = []
    """The answers to give, in order. Plain text stands for a reply with that `text`."""
    reply: Callable[[Request], Any] | None = None
    """Answers once `replies` are used up. It may be async, and gives what an entry of `replies` would hold."""
    repeat: bool = False
    """Start again after the last reply."""
    delay_ms: float = Field(default=0, alias="delayMs", ge=0)
    """The wait before each word."""
    context_window: int = Field(default=128_000, alias="contextWindow", gt=0)
    """The window that the model claims."""
    vision: bool = False
    """Whether it claims to see images."""
    structured_output: bool = Field(default=False, alias="structuredOutput")
    """Whether it claims to enforce a schema."""
    retry_policy: RetryPolicy | None = Field(default=None, alias="retryPolicy")
    """Which failed calls are tried again, and how soon."""


@plugin(config=Config)
def scripted(ctx: Context, config: Config) -> None:
    """Play back replies from the config, in place of a model."""
    ctx.contribute(ROUTES, config.provider, ScriptedRoute(config))


class ScriptedRoute(Route):
    def __init__(self, config: Config) -> None:
        self._config = config
        self._turns = count()
        self.requests: list[Request] = []
        """The latest hundred requests, as projected, for a test to look at."""

    def model(self, id: str) -> ModelInfo:
        config = self._config
        return ModelInfo(
            config.provider,
            id,
            config.context_window,
            vision=config.vision,
            retry_policy=config.retry_policy,
            structured_output="with-tools" if config.structured_output else "none",
        )

    def models(self) -> Sequence[ModelInfo]:
        return [self.model("script")]

    async def served(self, gen: Generation) -> Sequence[str]:
        return ["script"]

    async def configured(self, gen: Generation) -> bool:
        return True

    async def stream(self, request: Request, model: ModelInfo, gen: Generation) -> Stream:
        self.requests[:] = [*self.requests[-99:], request]
        line = await self._next(request)
        delay = (self._config.delay_ms if line.delay_ms is None else line.delay_ms) / 1000
        blocks: list[tuple[BlockStart, type[TextDelta | ReasoningDelta | ToolCallDelta], str]] = []
        if line.reasoning:
            blocks.append((BlockStart(len(blocks), "reasoning"), ReasoningDelta, line.reasoning))
        if line.text:
            blocks.append((BlockStart(len(blocks), "text"), TextDelta, line.text))
        for call in line.tool_calls:
            arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
            blocks.append((BlockStart(len(blocks), "tool-call", call.id, call.name), ToolCallDelta, arguments))
        for start, delta, text in blocks:
            yield start
            for word in re.findall(r"\S+\s*|\s+", text):
                await anyio.sleep(delay)
                yield delta(start.index, word)
            yield BlockEnd(start.index)
        prompt = len(request.system) + sum(len(message.text) for message in request.messages)
        yield Usage(-(-prompt // 4), -(-sum(len(text) for *_, text in blocks) // 4))
        if line.error:
            raise LlmError(line.error, "The script fails here.", retry_after=line.retry_after)
        yield Finish(line.finish)

    async def _next(self, request: Request) -> Line:
        if request.purpose == "session-title":  # it runs beside the turn, and must not take the turn's replies
            return Line(text="Scripted session")
        replies, turn = self._config.replies, next(self._turns)
        if turn < len(replies) or (replies and self._config.repeat):
            return replies[turn % len(replies)]
        if not self._config.reply:
            raise LlmError("SCRIPT_ENDED", f"The script has {len(replies)} replies, and this is call {turn + 1}.")
        answer = self._config.reply(request)
        return Line.model_validate(await answer if isawaitable(answer) else answer)
