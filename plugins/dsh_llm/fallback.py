"""Chains of models that stand in for one another: to fall back on, or to spread load over."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import aclosing
from dataclasses import replace
from hashlib import blake2b
from itertools import count
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, field_validator

from dsh_core import CHECKS, Context, Finding, Generation, plugin

from ._opening import charged, cost, opening
from .seam import LLM, RETRY, ROUTES, STREAM, LlmError, PreparedCall, Retry, Stream
from .service import find_route


def _check_spec(spec: str) -> str:
    if not all(spec.partition("/")):
        raise ValueError(f"write {spec!r} as PROVIDER/MODEL")
    return spec


class Chain(BaseModel):
    models: list[Annotated[str, AfterValidator(_check_spec)]] = Field(min_length=2)
    """The models to try, in order, each as PROVIDER/MODEL."""
    balance: bool = False
    """Spread calls over the chain. A session keeps to one model, where its prompt cache is; other calls take turns."""
    cooldown_ms: float = Field(default=30_000, alias="cooldownMs", ge=0)
    """A model that failed goes last for this long, or for its `Retry-After`."""
    final_codes: list[str] = Field(default=["CONTEXT_WINDOW_EXCEEDED", "INVALID_REQUEST"], alias="finalCodes")
    """The failures for which no other model is tried."""


class Config(BaseModel):
    chains: list[Chain] = []
    """Each applies to the calls that name its first model."""

    @field_validator("chains")
    @classmethod
    def _one_each(cls, chains: list[Chain]) -> list[Chain]:
        heads = [chain.models[0] for chain in chains]
        if twice := next((head for head in heads if heads.count(head) > 1), None):
            raise ValueError(f"two chains start with {twice!r}. Join them")
        return chains


@plugin(config=Config)
def fallback(ctx: Context, config: Config) -> None:
    """Fall back from one model to the next, or spread calls over several."""
    runners = {chain.models[0]: _Runner(chain) for chain in config.chains}

    def listener(call: PreparedCall, next: Callable[..., Stream]) -> Stream:
        runner = runners.get(f"{call.request.provider}/{call.request.model}")
        return runner.stream(call, next) if runner and call.request.retry else next()

    def check(gen: Generation) -> Iterator[Finding]:
        for number, chain in enumerate(config.chains):
            for place, spec in enumerate(chain.models):
                try:
                    find_route(gen.contributions(ROUTES), spec.partition("/")[0])
                except LlmError as error:
                    yield Finding(str(error), ("chains", number, "models", place))

    ctx.on(STREAM, listener)
    ctx.contribute(CHECKS, ctx.id, check)


class _Runner:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self._turns = count()
        self._resting: dict[str, float] = {}

    async def stream(self, call: PreparedCall, next: Callable[[PreparedCall], Stream]) -> Stream:
        # All are prepared first, so that a misspelt provider shows at once and not on the day it is needed.
        calls = [_redirected(call, spec) for spec in self._chain.models]
        order = [(self._chain.models[place], calls[place]) for place in self._order(call.request.session_id)]
        wasted = 0.0
        for attempt, (spec, member) in enumerate(order, 1):
            async with aclosing(next(member)) as stream:
                held, error = await opening(stream)
                if error and error.code not in self._chain.final_codes:
                    self._resting[spec] = time.monotonic() + max(self._chain.cooldown_ms / 1000, error.retry_after or 0)
                if not error or error.code in self._chain.final_codes or attempt == len(order):
                    for chunk in held:
                        yield charged(chunk, wasted)
                    async for chunk in stream:
                        yield charged(chunk, wasted) if wasted else chunk
                    return
            wasted += cost(held)
            call.gen.emit(RETRY, Retry(member.request, error, attempt, 0, order[attempt][0]))

    def _order(self, session: str | None) -> list[int]:
        """A session keeps to one model, where its prompt cache and signatures are. One that just failed goes last."""
        models, start, now = self._chain.models, 0, time.monotonic()
        if self._chain.balance:
            start = int.from_bytes(blake2b(session.encode(errors="replace")).digest()) if session else next(self._turns)
        places = [(start + step) % len(models) for step in range(len(models))]
        return sorted(places, key=lambda place: self._resting.get(models[place], 0) > now)


def _redirected(call: PreparedCall, spec: str) -> PreparedCall:
    provider, _, model = spec.partition("/")
    member = call.gen[LLM].prepare(call.gen, replace(call.request, provider=provider, model=model))
    if member.model != call.model and (call.request.max_tokens or 0) > member.model.max_tokens:
        return call.gen[LLM].prepare(call.gen, replace(member.request, max_tokens=member.model.max_tokens))
    return member
