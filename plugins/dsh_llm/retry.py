"""Trying again, with back-off, when a call fails before it has said anything."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing
from itertools import count

import anyio

from dsh_core import Context, plugin

from ._opening import charged, cost, opening
from .seam import RETRY, RETRY_DELAY, STREAM, LlmError, PreparedCall, Retry, RetryPolicy, Stream


@plugin
def retry(ctx: Context) -> None:
    """Repeat a model call that fails before any output, with back-off."""
    ctx.on(STREAM, lambda call, next: _retrying(call, next) if call.request.retry else next())
    ctx.on(RETRY_DELAY, _delay)


def _delay(call: PreparedCall, error: LlmError, attempt: int) -> float | None:
    return (call.model.retry_policy or RetryPolicy()).delay(error, attempt)


async def _retrying(call: PreparedCall, next: Callable[[], Stream]) -> Stream:
    wasted = 0.0
    for attempt in count(1):
        async with aclosing(next()) as stream:
            held, error = await opening(stream)
            delay = _delay(call, error, attempt) if error else None
            if not error or delay is None:
                for chunk in held:
                    yield charged(chunk, wasted)
                async for chunk in stream:
                    yield charged(chunk, wasted) if wasted else chunk
                return
        wasted += cost(held)
        call.gen.emit(RETRY, Retry(call.request, error, attempt, delay))
        await anyio.sleep(delay)
