"""Judging an attempt before any of it is shown, which is what lets another be made without duplicating output."""

from __future__ import annotations

from dataclasses import replace

from .seam import BlockEnd, BlockStart, Chunk, Finish, LlmError, Stream, Usage


async def opening(stream: Stream) -> tuple[list[Chunk], LlmError | None]:
    """The chunks up to the first with text in it, and the error if the stream failed before that."""
    held: list[Chunk] = []
    async for chunk in stream:
        held.append(chunk)
        if isinstance(chunk, Finish):
            return held, chunk.error
        if not isinstance(chunk, BlockStart | BlockEnd | Usage) and chunk.text:
            break
    return held, None


def cost(held: list[Chunk]) -> float:
    return sum(chunk.cost for chunk in held if isinstance(chunk, Usage))


def charged(chunk: Chunk, wasted: float) -> Chunk:
    """A `Usage` with the cost of failed attempts added. Its tokens stay, for they measure the context."""
    return replace(chunk, cost=chunk.cost + wasted) if isinstance(chunk, Usage) else chunk
