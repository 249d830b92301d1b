"""Comparing lines, at a cost that grows with their number and no faster."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_CONTEXT = 3
_MAX_LINES = _MAX_COLUMNS = 2000
_MAX_PAIRS = 10_000
"""Up to this many pairs of lines, difflib finds the tidiest changes. Its time can grow with their cube."""


class Change(NamedTuple):
    """`old[start:end]` becomes `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


def lines_of(text: str) -> list[str]:
    """Lines with their ends. `str.splitlines` would also split at form feeds and U+2028."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def changes(old: list[str], new: list[str]) -> Iterator[Change]:
    """In order. The lines between two changes are the same on both sides."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    found = _tidiest(old, new) if len(old) * len(new) <= _MAX_PAIRS else _nearest(old, new)
    return (Change(*(head + index for index in change)) for change in found)


def _shared(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _tidiest(old: list[str], new: list[str]) -> Iterator[Change]:
    from difflib import SequenceMatcher

    return (Change(*span) for tag, *span in SequenceMatcher(None, old, new).get_opcodes() if tag != "equal")


def _nearest(old: list[str], new: list[str]) -> Iterator[Change]:
    """End each change at the nearest line that both sides have."""
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
        else:
            end, new_end = _next_shared(old, new, i, j)
            yield Change(i, end, j, new_end)
            i, j = end, new_end


def _next_shared(old: list[str], new: list[str], i: int, j: int) -> tuple[int, int]:
    in_old: dict[str, int] = {}
    in_new: dict[str, int] = {}
    while i < len(old) or j < len(new):
        if i < len(old):
            in_old.setdefault(old[i], i)
        if j < len(new):
            in_new.setdefault(new[j], j)
        if i < len(old) and old[i] in in_new:
            return i, in_new[old[i]]
        if j < len(new) and new[j] in in_old:
            return in_old[new[j]], j
        i, j = i + 1, j + 1
    return len(old), len(new)


def unified(path: str, old: str | None, new: str) -> str:
    """A unified diff for display, cut where it grows too long. *old* is `None` for a new file."""
    before, after = (lines_of(text.replace("\r\n", "\n")) for text in (old or "", new))
    found = list(islice(changes(before, after), _MAX_LINES))  # each takes a line at least
    lines = _hunks(before, after, found)
    shown = list(map(_shown, islice(lines, _MAX_LINES - 2)))
    if not shown:
        return ""
    head = f"--- {'/dev/null' if old is None else f'a/{path}'}\n+++ b/{path}\n"
    if next(lines, None):
        added, removed = _totals(before, after, found)
        shown.append(f"\\ More lines follow. In all: +{added} -{removed}\n")
    return head + "".join(shown)


def _totals(old: list[str], new: list[str], found: list[Change]) -> tuple[int, int]:
    """The lines added and removed. Past those *found* they are only counted, so a line that moved is not."""
    old_rest, new_rest = old[found[-1].end :], new[found[-1].new_end :]
    kept = (Counter(old_rest) & Counter(new_rest)).total()
    added = sum(change.new_end - change.new_start for change in found) + len(new_rest) - kept
    removed = sum(change.end - change.start for change in found) + len(old_rest) - kept
    return added, removed


def _hunks(old: list[str], new: list[str], found: list[Change]) -> Iterator[str]:
    groups: list[list[Change]] = []
    for change in found:
        if groups and change.start - groups[-1][-1].end <= 2 * _CONTEXT:
            groups[-1].append(change)
        else:
            groups.append([change])
    for group in groups:
        first, last = group[0], group[-1]
        lead, trail = min(_CONTEXT, first.start), min(_CONTEXT, len(old) - last.end)
        at = first.start - lead
        yield f"@@ -{_span(at, last.end + trail)} +{_span(first.new_start - lead, last.new_end + trail)} @@\n"
        for change in group:
            yield from (f" {line}" for line in old[at : change.start])
            yield from (f"-{line}" for line in old[change.start : change.end])
            yield from (f"+{line}" for line in new[change.new_start : change.new_end])
            at = change.end
        yield from (f" {line}" for line in old[at : at + trail])


def _span(start: int, end: int) -> str:
    if end - start == 1:
        return str(end)
    return f"{start + 1 if end > start else start},{end - start}"


def _shown(line: str) -> str:
    if len(line) > _MAX_COLUMNS:
        return f"{line[:_MAX_COLUMNS]}…\n"
    return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
