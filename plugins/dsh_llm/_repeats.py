"""Undoing what servers and gateways do to tool calls: they say a call, or its arguments, more than once."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from itertools import pairwise

from ._valid import encodable, json_fault
from .seam import Block, ToolCall

_NOT_SPACE = re.compile(r"\S")


def said_once(pieces: list[str]) -> str:
    """A call's arguments, from the pieces that were streamed. Those that are truly broken stay as they came."""
    text = encodable("".join(pieces))
    if not text.strip():
        return "{}"
    if not json_fault(text):
        return text if text.lstrip().startswith("{") else _repeated_object(text) or text
    each_holds_the_last = all(later.startswith(earlier) for earlier, later in pairwise(filter(None, pieces)))
    starts_over = pieces[-1].startswith("".join(pieces[:-1]))
    if (each_holds_the_last or starts_over) and not json_fault(whole := encodable(max(pieces, key=len))):
        return whole
    return _repeated_object(text) or text


def _repeated_object(text: str) -> str | None:
    """The object of which *text* is nothing but copies, plain or in quotes, and empty values that stood in for it."""
    decoder, end = json.JSONDecoder(), 0
    found, written = None, "{}"
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
            copy = text[start.start() : end]
            if value and isinstance(value, str):
                copy, value = encodable(value), json.loads(value)
        except (ValueError, RecursionError):
            return None
        if value in ({}, None, ""):
            continue
        if not isinstance(value, dict) or (found and value != found):
            return None
        found, written = value, copy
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
