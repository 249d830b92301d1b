"""Chunks in, blocks out, in time linear in their size."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from ._repeats import said_once, without_repeated_calls
from ._valid import encodable
from .seam import Block, BlockEnd, BlockStart, Json, LlmError, Reasoning, Text, ToolCall


class MadeUpId(str):
    """The id of a call that came with none."""


@dataclass(slots=True)
class _Draft:
    start: BlockStart
    parts: list[str] = field(default_factory=list)
    replay: Json | None = None
    open: bool = True


class Assembler:
    def __init__(self) -> None:
        self._drafts: dict[int, _Draft] = {}
        self.parts: dict[int, list[str]] = {}
        """Where each block's deltas go. The caller appends to these, which saves a call per token."""

    def mark(self, chunk: BlockStart | BlockEnd) -> None:
        draft = self._drafts.get(chunk.index)
        if isinstance(chunk, BlockEnd):
            if not draft:
                raise unstarted(chunk.index)
            draft.open, draft.replay = False, chunk.replay or draft.replay
        elif draft:
            raise LlmError("MALFORMED_RESPONSE", f"The stream started block {chunk.index} twice.")
        else:
            if chunk.kind == "tool-call" and not chunk.id:
                chunk.id = MadeUpId(os.urandom(5).hex()[:9])  # nine letters and digits are legal everywhere
            draft = self._drafts[chunk.index] = _Draft(chunk)
            self.parts[chunk.index] = draft.parts

    def unended(self) -> list[BlockEnd]:
        return [BlockEnd(index) for index, draft in self._drafts.items() if draft.open]

    def blocks(self) -> tuple[Block, ...]:
        """The blocks so far, in the order they began. One with neither text nor replay state is left out."""
        blocks: list[Block] = []
        for draft in self._drafts.values():
            start = draft.start
            if start.kind == "tool-call":
                blocks.append(ToolCall(start.id, start.name, said_once(draft.parts), draft.replay))
            elif (text := encodable("".join(draft.parts))) or draft.replay:
                blocks.append((Text if start.kind == "text" else Reasoning)(text, draft.replay))
        return without_repeated_calls(blocks)


def unstarted(index: int) -> LlmError:
    return LlmError("MALFORMED_RESPONSE", f"The stream continued block {index}, which it had not started.")
