"""Markdown as a flat list that the page builds its elements from, so that no text is ever parsed as HTML.

A string is text, `[tag, detail]` opens an element, and `0` closes the latest.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

LONGEST = 100_000
"""Characters. What follows is shown as plain text."""
LONGEST_COLOURED = 20_000
LONGEST_COLOURED_LINE = 500
"""Some of Pygments' patterns take a time that grows with the square of a line's length."""
_COLOURS = {
    "Comment": "comment",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "string",
    "Literal": "number",
    "Name.Builtin": "number",
    "Name.Function": "name",
    "Name.Class": "name",
    "Name.Decorator": "name",
    "Name.Tag": "name",
    "Generic.Inserted": "string",
    "Generic.Deleted": "keyword",
}
"""By the start of a Pygments token type. The first that fits wins."""
_URL_END = re.compile(r"[\s、。，；：！？（）「」『』【】《》“”]")

Piece = str | int | tuple[str, str]
Hide = Callable[[str], str]


def pieces(text: str, hide: Hide = str) -> list[Piece]:
    """*hide* is given each run of text once it has been parsed, and before colouring splits it."""
    rest: list[Piece] = [("pre", ""), hide(text[LONGEST:]), 0] if len(text) > LONGEST else []
    return [*_flatten(_parser().parse(text[:LONGEST]), hide), *rest]


@cache
def _parser() -> MarkdownIt:
    from linkify_it import LinkifyIt  # type: ignore[import-untyped]
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import emphasis, strikethrough

    class Links(LinkifyIt):  # type: ignore[misc]
        def test_schema_at(self, text: str, name: str, position: int) -> int:
            """In Chinese and Japanese, no space follows the punctuation that ends an address."""
            end = _URL_END.search(text, position)
            return int(super().test_schema_at(text[: end.start()] if end else text, name, position))

    parser = MarkdownIt("js-default", {"linkify": True, "tasklists": True})  # HTML stays text
    parser.linkify = Links(options={"fuzzy_link": False, "fuzzy_email": False})  # `main.py` is no host
    parser.inline.ruler.at("emphasis", partial(_without_spaces, emphasis.tokenize))
    parser.inline.ruler.at("strikethrough", partial(_without_spaces, strikethrough.tokenize))
    return parser


def _without_spaces(rule: Callable[[StateInline, bool], bool], state: StateInline, silent: bool) -> bool:
    """CommonMark wants a space outside `**` if there is punctuation inside. Chinese and Japanese have no spaces."""
    start, known = state.pos, len(state.delimiters)
    if not rule(state, silent):
        return False
    before = state.src[start - 1] if start else " "
    after = state.src[state.pos] if state.pos < state.posMax else " "
    if state.src[start] != "_" and any(unicodedata.east_asian_width(side) in "WF" for side in (before, after)):
        for delimiter in state.delimiters[known:]:
            delimiter.open = not after.isspace()
            delimiter.close = not before.isspace()
    return True


def _flatten(tokens: Iterable[Token], hide: Hide) -> Iterator[Piece]:
    for token in tokens:
        if token.hidden:
            continue
        if token.type == "inline":
            yield from _flatten(token.children or (), hide)
        elif token.type == "image":  # a link to it: loading it would tell its host what the model put in the address
            address = hide(str(token.attrs["src"]))
            yield from (("a", address), f"image: {hide(token.content) or address}", 0)
        elif token.type in ("fence", "code_block"):
            language = hide(token.info).strip().partition(" ")[0]
            yield from (("pre", language), *_coloured(hide(token.content), language), 0)
        elif "checked" in token.meta:
            yield "task", "done" if token.meta["checked"] else "open"
        elif token.nesting:
            detail = token.attrs.get("href") or token.attrs.get("start") or token.attrs.get("style", "")
            yield (token.tag, hide(str(detail))) if token.nesting > 0 else 0
        elif token.type == "softbreak":
            yield "\n"
        elif token.tag:
            yield from ((token.tag, ""), hide(token.content), 0)
        else:
            yield hide(token.content)


@lru_cache(maxsize=32)  # an answer that streams is parsed again for each frame
def _coloured(code: str, language: str) -> list[Piece]:
    if not language or len(code) > LONGEST_COLOURED or max(map(len, code.split("\n"))) > LONGEST_COLOURED_LINE:
        return [code]
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        tokens = list(get_lexer_by_name(language, stripnl=False, ensurenl=False).get_tokens(code))
    except ClassNotFound:
        return [code]
    if "".join(text for _, text in tokens) != code:  # a few lexers drop text, and what is copied must be whole
        return [code]
    result: list[Piece] = []
    for colour, run in groupby(tokens, lambda token: _colour(".".join(token[0]))):
        text = "".join(text for _, text in run)
        result += [("colour", colour), text, 0] if colour else [text]
    return result


@cache
def _colour(token_type: str) -> str:
    return next((colour for start, colour in _COLOURS.items() if token_type.startswith(start)), "")
