"""Reasoning that a server leaves at the start of the answer, between tags, because it has no parser for the model."""

from __future__ import annotations

from dsh_llm.seam import BlockEnd, BlockStart, Chunk, ReasoningDelta, TextDelta

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_OPENINGS = (*_TAGS, *_TAGS.values())
"""A closing tag comes first where the template wrote the opening one, or a parser took all but the last."""
_INDEX = 1 << 30
"""Of the reasoning block that is made here. No reader counts so far."""


class ThinkingTags:
    """Watches the first block of text. Its start is held back until it is plain whether a tag opens it."""

    def __init__(self) -> None:
        self.done = False
        """Set once nothing more can change, so that the caller can stop asking."""
        self._start: BlockStart | None = None
        self._held = ""
        self._closing_tag = ""
        self._thinking = False

    def sort(self, chunks: list[Chunk], last: bool) -> list[Chunk]:
        """*chunks*, with any reasoning moved to a block of its own. With *last*, nothing is held back."""
        out: list[Chunk] = []
        for chunk in chunks:
            if self.done:
                out.append(chunk)
            elif not self._start:
                if isinstance(chunk, BlockStart) and chunk.kind == "text":
                    self._start = chunk
                else:
                    out.append(chunk)
            elif isinstance(chunk, TextDelta) and chunk.index == self._start.index and isinstance(chunk.text, str):
                self._held += chunk.text
                self._advance(out)
            elif isinstance(chunk, BlockEnd) and chunk.index != self._start.index:
                out.append(chunk)
            else:
                self._release(out)
                out.append(chunk)
        if last and not self.done:
            self._release(out)
        return out

    def _advance(self, out: list[Chunk]) -> None:
        if not self._closing_tag:
            self._look_for_opening(out)
        if self._thinking:
            self._look_for_closing(out)
        if self._closing_tag and not self._thinking:
            self._held = self._held.lstrip()
            if self._held:
                self._release(out)

    def _look_for_opening(self, out: list[Chunk]) -> None:
        text = self._held.lstrip()
        if tag := next((tag for tag in _OPENINGS if text.startswith(tag)), None):
            self._held, self._closing_tag, self._thinking = text.removeprefix(tag), _TAGS.get(tag, tag), tag in _TAGS
            if self._thinking:
                out.append(BlockStart(_INDEX, "reasoning"))
        elif len(self._held) > 64 or not any(tag.startswith(text) for tag in _OPENINGS):
            self._release(out)

    def _look_for_closing(self, out: list[Chunk]) -> None:
        thought, closed, rest = self._held.partition(self._closing_tag)
        if not closed:  # the end of what has come may be the start of the tag
            cut = thought.rfind(self._closing_tag[0])
            if cut >= 0 and self._closing_tag.startswith(thought[cut:]):
                thought, rest = thought[:cut], thought[cut:]
        self._held = rest
        if thought:
            out.append(ReasoningDelta(_INDEX, thought))
        if closed:
            self._thinking = False
            out.append(BlockEnd(_INDEX))

    def _release(self, out: list[Chunk]) -> None:
        self.done = True
        if self._thinking:
            out += [ReasoningDelta(_INDEX, self._held), BlockEnd(_INDEX)]
            self._held = ""
        if self._start:
            out.append(self._start)
            if self._held:
                out.append(TextDelta(self._start.index, self._held))
