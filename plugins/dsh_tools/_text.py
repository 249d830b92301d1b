"""Changing a file's text while leaving its line ends as they were. Models see and write only `\\n`."""

import codecs
import json
import re
from bisect import bisect_left, bisect_right
from contextlib import suppress
from itertools import accumulate

from ._diff import changes, lines_of
from ._names import appearance
from .seam import ToolError

_MAX_QUOTED = 1000
_NOT_UTF8 = "[\udc80-\udcff]"
# As Python and Ruby, XML, HTML and CSS have it, each where that language looks for it.
_DECLARATION = (
    r"""(?i)\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*([-\w.]+)"""
    r"""|\A<\?xml[^>]*encoding=["']([-\w.]+)"""
    r"""|\A\s*(?=<)(?s:.*?)<meta[^>]*charset=["']?([-\w.]+)"""
    r"""|\A@charset "([-\w.]+)"""
)


def unix(text: str) -> str:
    return text.replace("\r\n", "\n")


def line_end(text: str, at: int = 0) -> str:
    """How the line at index *at* ends; for a last line with no end, how the one before it does."""
    index = found if (found := text.find("\n", at)) >= 0 else text.rfind("\n")
    return "\r\n" if index > 0 and text[index - 1] == "\r" else "\n"


def restyle(old: str, new: str, end: str) -> str:
    """*new* in the line ends of *old*, whose first is *end*. Where they are mixed, each line keeps its own."""
    new = unix(new)
    if old.count("\r\n") in (0, old.count("\n")):
        return new.replace("\n", end)
    before, after = lines_of(old), lines_of(new)
    styled, at = [], 0
    for change in changes(lines_of(unix(old)), after):
        styled += before[at : change.start]
        for step, line in enumerate(after[change.new_start : change.new_end]):
            model = before[max(0, min(change.start + step, change.end - 1))]
            styled.append(line.replace("\n", line_end(model) if model.endswith("\n") else end))
        at = change.end
    return "".join([*styled, *before[at:]])


def check_encoding(name: object, old: str, added: str, new: str) -> None:
    """Raises `ToolError` if writing *added*, which is done in UTF-8, would mix or convert a file's encoding."""
    if new.isascii():
        return
    declared, way_on = _declared(new), "Keep to ASCII, or change the file with bash in its own encoding."
    if not added.isascii() and re.search(_NOT_UTF8, old):
        raise ToolError(f"{name} is not UTF-8, so text that is not ASCII would mix or convert encodings. {way_on}")
    if declared and old.isascii():
        raise ToolError(f"{name} declares the encoding {declared}, and this would write UTF-8. {way_on}")
    if declared != _declared(old) and bool(declared) != bool(re.search(_NOT_UTF8, new)):
        raise ToolError(f"This changes the encoding that {name} declares, but not its bytes. Convert it with bash.")


def _declared(text: str) -> str:
    """The encoding that *text* says it is in, unless that is UTF-8 or no encoding of text."""
    if declaration := re.search(_DECLARATION, text[:1024]):
        name = declaration[declaration.lastindex or 0]
        with suppress(LookupError, UnicodeError):
            "a".encode(name)
            return "" if codecs.lookup(name).name.startswith("utf-8") else name
    return ""


def _near_miss(text: str, old: str, quote: bool) -> str:
    """A sentence on the lines that are *old* but for white space and look-alike characters; or nothing."""

    def bare(piece: str) -> str:
        return "".join(appearance(piece).split())

    lines, wanted = lines_of(text), bare(old)
    bare_lines = list(map(bare, lines))
    if not wanted or (at := "".join(bare_lines).find(wanted)) < 0:
        return ""
    ends = list(accumulate(map(len, bare_lines)))
    first, last = bisect_right(ends, at), bisect_left(ends, at + len(wanted))
    there = unix("".join(lines[first : last + 1]))[:_MAX_QUOTED]
    shown = f": {json.dumps(there)}" if quote else ". Read it."
    return f" But for white space or look-alike characters, it is at line {first + 1}{shown}"


def substitute(text: str, old: str, new: str, every: bool, was_read: bool) -> tuple[str, int]:
    """*text* with *old* replaced by *new*, and how many times. Raises `ToolError` if that is not clear.

    The error quotes *text* only if it *was_read*, since a rule may forbid reading it.
    """
    pattern = re.compile(r"\r?\n".join(map(re.escape, unix(old).split("\n"))))
    first = pattern.search(text)
    if not first:
        hint = " It cannot span bytes that are not UTF-8, shown as \ufffd." if "\ufffd" in old else ""
        hint = hint or _near_miss(text, old, was_read)
        raise ToolError(f"old_string is not in the file. Copy it exactly, without line numbers.{hint}")
    second = pattern.search(text, first.start() + (2 if first[0].startswith("\r\n") else 1))
    if second and not every:
        one, two = (text.count("\n", 0, match.start()) + 1 for match in (first, second))
        raise ToolError(
            f"old_string occurs more than once, first on lines {one} and {two}. Add context, or set replace_all."
        )
    if "\r\n" not in text or "\n" not in new:
        replacement = unix(new) if "\n" in new else new
        return pattern.subn(lambda _: replacement, text)
    line_stop, end = -1, "\n"

    def styled(match: re.Match[str]) -> str:
        nonlocal line_stop, end
        if match.start() > line_stop:  # looked up once for each line, however many matches it holds
            found = text.find("\n", match.start())
            line_stop, end = found if found >= 0 else len(text), line_end(text, match.start())
        return restyle(match[0], new, end)

    return pattern.subn(styled, text)
