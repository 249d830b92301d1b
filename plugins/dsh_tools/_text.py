"""Changing a file's text while leaving its line ends as they were. Models see and write only `\\n`."""

import re

from .seam import ToolError

_CONTEXT = 3
_MAX_DIFF_LINES = _MAX_DIFF_COLUMNS = 2000


def lines_of(text: str) -> list[str]:
    """Lines with their ends. `str.splitlines` would also split at form feeds and U+2028."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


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
    from difflib import SequenceMatcher

    before, after = lines_of(old), lines_of(new)
    for _, i, i_end, j, j_end in SequenceMatcher(None, lines_of(unix(old)), after[:]).get_opcodes():
        for step in range(j_end - j):
            model = before[max(0, min(i + step, i_end - 1))]
            after[j + step] = after[j + step].replace("\n", line_end(model) if model.endswith("\n") else end)
    return "".join(after)


def substitute(text: str, old: str, new: str, every: bool) -> tuple[str, int]:
    """*text* with *old* replaced by *new*, and how many times. Raises `ToolError` if that is not clear."""
    pattern = re.compile(r"\r?\n".join(map(re.escape, unix(old).split("\n"))))
    first = pattern.search(text)
    if not first:
        hint = " It cannot span bytes that are not UTF-8, shown as \ufffd." if "\ufffd" in old else ""
        raise ToolError(f"old_string is not in the file. Copy it exactly, without line numbers.{hint}")
    second = pattern.search(text, first.start() + (2 if first[0].startswith("\r\n") else 1))
    if second and not every:
        one, two = (text.count("\n", 0, match.start()) + 1 for match in (first, second))
        raise ToolError(
            f"old_string occurs more than once, first on lines {one} and {two}. Add context, or set replace_all."
        )
    several = "\n" in new
    return pattern.subn(lambda m: restyle(m[0], new, line_end(text, m.start())) if several else new, text)


def diff(path: str, old: str | None, new: str) -> str:
    """A unified diff. The lines that both share at either end are set aside first, which keeps it quick."""
    from difflib import unified_diff

    a, b = lines_of(unix(old or "")), lines_of(unix(new))
    start = max(0, _shared(a, b) - _CONTEXT)
    end = max(0, _shared(a[start:][::-1], b[start:][::-1]) - 2 * _CONTEXT)
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    names = ("/dev/null" if old is None else f"a/{path}", f"b/{path}")
    if len(a) + len(b) > 10 * _MAX_DIFF_LINES:
        return f"Files {names[0]} and {names[1]} differ\n"
    lines = []
    for line in unified_diff(a, b, *names, n=_CONTEXT):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        elif len(line) > _MAX_DIFF_COLUMNS:
            line = f"{line[:_MAX_DIFF_COLUMNS]}…\n"
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    more = len(lines) - _MAX_DIFF_LINES
    return "".join(lines[:_MAX_DIFF_LINES]) + (f"\\ {more} more lines\n" if more > 0 else "")


def _shared(a: list[str], b: list[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
