"""Trying again, with back-off, when a call fails before it has said anything."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing
from itertools import count

import anyio

from dsh_core import Context, plugin

from ._opening import charged, cost, opening
from .seam import RETRY, STREAM, LlmError, PreparedCall, Retry, RetryPolicy, Stream

_LONGEST_WAIT = 60
"""Seconds. A provider that asks for longer, and for more than the policy's longest delay, is not waited for."""


@plugin
def retry(ctx: Context) -> None:
    """Repeat a model call that fails before any output, with back-off."""
    ctx.on(STREAM, lambda call, next: _retrying(call, next) if call.request.retry else next())


async def _retrying(call: PreparedCall, next: Callable[[], Stream]) -> Stream:
    wasted = 0.0
    for attempt in count(1):
        async with aclosing(next()) as stream:
            held, error = await opening(stream)
            if not error or (delay := _delay(call.model.retry_policy or RetryPolicy(), error, attempt)) is None:
                for chunk in held:
                    yield charged(chunk, wasted)
                async for chunk in stream:
                    yield charged(chunk, wasted) if wasted else chunk
                return
        wasted += cost(held)
        call.gen.emit(RETRY, Retry(call.request, error, attempt, delay))
        await anyio.sleep(delay)


def _delay(policy: RetryPolicy, error: LlmError, attempt: int) -> float | None:
    """Seconds to wait after this many failed attempts, or `None` to give up."""
    from random import uniform

    backoff, asked = policy.backoff, error.retry_after or 0
    longest = backoff.max_delay_ms / 1000
    if error.code == "CONTEXT_WINDOW_EXCEEDED":  # only a shorter history helps, and the caller must hear of it
        return None
    if policy.mode == "normal" and (
        attempt > policy.max_retries or error.code not in policy.retryable_codes or asked > max(longest, _LONGEST_WAIT)
    ):
        return None
    doubled = min(longest, backoff.initial_delay_ms / 1000 * 2.0 ** min(attempt - 1, 32))
    return max(asked, min(longest, doubled * (1 + uniform(-backoff.jitter_ratio, backoff.jitter_ratio))))
