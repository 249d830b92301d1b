"""Markdown as a flat list that the page builds its elements from, so that no text is ever parsed as HTML.

A string is text, `[tag, detail]` opens an element, and `0` closes the latest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

LONGEST = 100_000
"""Characters. What follows is shown as plain text."""
Piece = str | int | tuple[str, str]


def pieces(text: str) -> list[Piece]:
    rest: list[Piece] = [("pre", ""), text[LONGEST:], 0] if len(text) > LONGEST else []
    return [*_flatten(_parser().parse(text[:LONGEST])), *rest]


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("js-default")  # tables and strikethrough; HTML stays text


def _flatten(tokens: Iterable[Token]) -> Iterator[Piece]:
    for token in tokens:
        if token.hidden:
            continue
        if token.type == "inline":
            yield from _flatten(token.children or ())
        elif token.type == "image":  # a link to it: loading it would tell its host what the model put in the address
            yield from (("a", str(token.attrs["src"])), f"image: {token.content or token.attrs['src']}", 0)
        elif token.type in ("fence", "code_block"):
            yield from (("pre", token.info.strip()), token.content, 0)
        elif token.nesting:
            detail = token.attrs.get("href") or token.attrs.get("start") or token.attrs.get("style", "")
            yield (token.tag, str(detail)) if token.nesting > 0 else 0
        elif token.tag:
            yield from ((token.tag, ""), token.content, 0)
        else:
            yield token.content
