"""The `llm` service: prepared calls, and the promises that hold whatever an adapter or a listener does."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from dsh_core import Context, Generation, mask, plugin
from dsh_credentials.seam import CredentialError

from ._valid import json_fault
from .assembler import Assembler, unstarted
from .projection import project
from .seam import (
    LLM,
    ROUTES,
    STREAM,
    Block,
    BlockEnd,
    BlockStart,
    Finish,
    LlmError,
    Message,
    PreparedCall,
    Reasoning,
    ReasoningDelta,
    Reply,
    Request,
    Route,
    Stream,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)

_DELTAS = frozenset({TextDelta, ReasoningDelta, ToolCallDelta})
_MAX_ANSWER = 16_000_000
"""Characters. That is many times any model's output limit, so only a server that has gone wrong reaches it."""


@plugin(provides=[LLM])
def llm(ctx: Context) -> None:
    """Send provider-neutral requests to the routes that rows contribute."""
    ctx.provide(LLM, Service())


class Service:
    def prepare(self, gen: Generation, request: Request) -> PreparedCall:
        return Call(gen, request)


def find_route(routes: Mapping[str, Route], provider: str) -> Route:
    if provider in routes:
        return routes[provider]
    from difflib import get_close_matches

    near = get_close_matches(provider, list(routes), n=1, cutoff=0.5)
    hint = f"Did you mean {near[0]!r}?" if near else f"The providers are: {', '.join(routes) or 'none'}."
    raise LlmError("NO_ADAPTER", f"There is no provider {provider!r}. {hint}")


class Call:
    """Chunks flow from the route through `_attempt`, then the `llm/stream` listeners, then `_run`."""

    def __init__(self, gen: Generation, request: Request) -> None:
        self.gen = gen
        self.request = request
        self.model = find_route(gen.contributions(ROUTES), request.provider).model(request.model)
        self._id = os.urandom(12).hex()
        self._dispatched = False
        self._answering = request
        self._assembler = Assembler()
        self._usage = Usage()
        self._finish = Finish("aborted")

    @property
    def reply(self) -> Reply:
        finish, source = self._finish, self._answering
        message = Message(
            "assistant",
            self._assembler.blocks(),
            self._id,
            provider=source.provider,
            model=source.model,
            replay=finish.replay,
            is_error=finish.reason in ("aborted", "error"),
        )
        return Reply(message, finish.reason, self._usage, finish.error)

    def stream(self) -> Stream:
        if self._dispatched:
            raise RuntimeError("A prepared call dispatches once. Prepare another to ask again.")
        self._dispatched = True
        return self._run()

    async def complete(self) -> Reply:
        async for _ in self.stream():
            pass
        return self.reply

    async def _run(self) -> Stream:
        """Assemble what the listeners let through, until it ends or `request.cancel` is set.

        A cancel scope cannot span a `yield`, and one per chunk costs more than parsing the chunk. So one
        watcher cancels the reading task, and only while that task is waiting in here, as `asyncio.timeout` does.
        """
        assembler, parts, cancel = self._assembler, self._assembler.parts, self.request.cancel
        loop, current = asyncio.get_running_loop(), asyncio.current_task
        reader = current(loop)
        cancelling = reader.cancelling() if reader else 0
        interrupted: asyncio.Task[Any] | None = None
        finish: Finish | None = None

        async def watch() -> None:
            nonlocal interrupted
            await cancel.wait()
            if reader and reader.cancel():
                interrupted = reader

        watcher = loop.create_task(watch())
        try:
            if not cancel:
                async with aclosing(self.gen.waterfall(STREAM, self, inner=self._attempt)) as chunks:
                    async for chunk in chunks:
                        if type(chunk) in _DELTAS:
                            parts[chunk.index].append(chunk.text)  # type: ignore[union-attr]
                        elif isinstance(chunk, BlockStart | BlockEnd):
                            assembler.mark(chunk)
                        elif isinstance(chunk, Usage):
                            self._usage = chunk
                            continue
                        elif isinstance(chunk, Finish):
                            finish = chunk
                            continue
                        reader = None
                        yield chunk
                        if cancel:
                            break
                        reader = current(loop)
        except asyncio.CancelledError:
            if not interrupted or interrupted.cancelling() > cancelling + 1:
                raise
        except Exception as error:
            finish = Finish("error", _coded(error, "A listener of llm/stream"))
        finally:
            watcher.cancel()
            if interrupted:
                interrupted.uncancel()
        self._finish = finish or (Finish("aborted") if cancel else Finish("error", _cut()))
        for end in assembler.unended():
            yield end
        yield self._usage
        yield self._finish

    async def _attempt(self, call: PreparedCall) -> Stream:
        """One trip to a route. It ends with a priced `Usage` and a checked `Finish`, for listeners to judge."""
        request, assembler = call.request, Assembler()
        self._answering, self._usage = request, Usage()
        parts, usage, finish = assembler.parts, self._usage, None
        room = _MAX_ANSWER
        try:
            route = call.gen.contributions(ROUTES)[request.provider]
            async with aclosing(route.stream(project(request, call.model), call.model, call.gen)) as chunks:
                async for chunk in chunks:
                    if type(chunk) in _DELTAS:
                        text = chunk.text  # type: ignore[union-attr]
                        if not isinstance(text, str):
                            raise LlmError("MALFORMED_RESPONSE", f"The stream has a {type(text).__name__} for text.")
                        if (room := room - len(text)) < 0:
                            raise _too_large()
                        try:
                            parts[chunk.index].append(text)  # type: ignore[union-attr]
                        except KeyError as error:
                            raise unstarted(error.args[0]) from None
                    elif isinstance(chunk, Usage):
                        # Noted at once, since an abort gives this generator no chance to yield it.
                        self._usage = usage = replace(chunk, cost=chunk.cost or call.model.prices.cost(chunk))
                        continue
                    elif isinstance(chunk, Finish):
                        finish = chunk
                        continue
                    else:
                        assembler.mark(chunk)  # type: ignore[arg-type]
                    yield chunk
            finish = _checked(finish, assembler.blocks())
        except Exception as error:
            failure = _coded(error, f"The adapter of {request.provider!r}")
            # The replay state stays, so that a caller can answer a call with bad arguments and carry on.
            replay = finish.replay if finish else None
            finish = Finish("aborted") if request.cancel else Finish("error", failure, replay)
        yield usage
        yield finish


def _checked(finish: Finish | None, blocks: tuple[Block, ...]) -> Finish:
    if finish is None:
        raise _cut()
    if finish.reason == "error" and not finish.error:
        raise LlmError("SERVER", "The provider ended the answer with an error, and gave no cause.")
    if finish.reason not in ("stop", "tool-calls"):
        return finish
    calls = [block for block in blocks if isinstance(block, ToolCall)]
    for call in calls:
        if not call.name:
            raise LlmError("MALFORMED_RESPONSE", "The model made a tool call that names no tool.", retryable=True)
        if fault := json_fault(call.arguments):
            raise LlmError("MALFORMED_RESPONSE", f"The model's arguments for {call.name!r} are not JSON: {fault}.")
    if not calls and not any(block.text for block in blocks if isinstance(block, Text | Reasoning)):
        raise LlmError("EMPTY_RESPONSE", "The model finished without saying anything.")
    return Finish("tool-calls" if calls else "stop", replay=finish.replay)


def _cut() -> LlmError:
    return LlmError("TRANSPORT", "The stream ended before the answer was finished.")


def _too_large() -> LlmError:
    message = f"The answer passed {_MAX_ANSWER:,} characters, and was stopped. Give the model a maxTokens."
    return LlmError("RESPONSE_TOO_LARGE", message, retryable=False)


def _coded(error: Exception, culprit: str) -> LlmError:
    if isinstance(error, LlmError):
        return error
    if isinstance(error, CredentialError):
        coded = LlmError("INVALID_CREDENTIAL", str(error))
    else:
        coded = LlmError("INTERNAL", mask(f"{culprit} failed: {type(error).__name__}: {error}"))
    coded.__cause__ = error
    return coded
