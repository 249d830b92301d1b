"""Undoing what servers and gateways do to tool calls: they say a call, or its arguments, more than once."""

from __future__ import annotations

import json
from dataclasses import replace
from itertools import pairwise

from ._valid import encodable, json_fault
from .seam import Block, ToolCall


def said_once(pieces: list[str]) -> str:
    """A call's arguments, from the pieces that were streamed. Those that are truly broken stay as they came."""
    text = encodable("".join(pieces))
    if not text.strip():
        return "{}"
    if not json_fault(text):
        return text
    each_holds_the_last = all(later.startswith(earlier) for earlier, later in pairwise(filter(None, pieces)))
    if each_holds_the_last and not json_fault(whole := encodable(max(pieces, key=len))):
        return whole
    return _repeated_object(text) or text


def _repeated_object(text: str) -> str | None:
    """The object of which *text* is nothing but copies, apart from a `{}` that stood in for it."""
    decoder, at = json.JSONDecoder(), 0
    found, written = None, "{}"
    while at < len(text):
        try:
            value, end = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict) or (value and found and value != found):
            return None
        if value:
            found, written = value, text[at:end]
        at = end
    return written


def without_repeated_calls(blocks: list[Block]) -> tuple[Block, ...]:
    """Each call once. Some servers give all calls one id, so a repeat has the same name and arguments too."""
    kept: list[Block] = []
    earlier: dict[tuple[str, str], dict[int, ToolCall]] = {}
    for block in blocks:
        if not isinstance(block, ToolCall):
            kept.append(block)
            continue
        namesakes = earlier.setdefault((block.id, block.name), {})
        for place, first in namesakes.items():
            if arguments := _agreed(first.arguments, block.arguments):
                merged = replace(first, arguments=arguments, replay=first.replay or block.replay)
                kept[place] = namesakes[place] = merged
                break
        else:
            namesakes[len(kept)] = block
            kept.append(block)
    return tuple(kept)


def _agreed(first: str, second: str) -> str | None:
    """The arguments, if both say the same or one says nothing."""
    if first == second or second == "{}":
        return first
    if first == "{}":
        return second
    if json_fault(first) or json_fault(second):
        return None
    return first if json.loads(first) == json.loads(second) else None
