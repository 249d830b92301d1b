"""`python _grep.py CONTEXT PATTERN FILE...` prints matching lines as ripgrep does with `--null`.

It is a program of its own because nothing but a kill can stop `re` on a pattern that backtracks for ever.
"""

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from io import TextIOBase

_PIECE = 1 << 20
"""A longer line is searched in pieces of this many characters, so memory is bounded."""
_OVERLAP = 10_000
_SHOWN = 2000

Search = Callable[..., object]


def main(context: str, pattern: str, *paths: str) -> int:
    try:
        search = re.compile(pattern).search
    except (re.error, OverflowError, RecursionError) as error:
        print(error, file=sys.stderr)
        return 2
    for path in paths:
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
                for number, mark, line in _wanted(file, search, int(context)):
                    text = line[:_SHOWN].encode(errors="surrogateescape")
                    sys.stdout.buffer.write(b"%s\0%d%s%s\n" % (os.fsencode(path), number, mark, text))
        except OSError:
            continue
    return 0


def _wanted(file: TextIOBase, search: Search, context: int) -> Iterator[tuple[int, bytes, str]]:
    before: deque[tuple[int, bytes, str]] = deque(maxlen=context)
    number = after = 0
    while line := file.readline(_PIECE):
        number += 1
        text = line.removesuffix("\n").removesuffix("\r")
        if search(text) if len(line) < _PIECE else _in_long_line(file, line, search):
            yield from before
            yield number, b":", text
            before.clear()
            after = context
        elif after:
            yield number, b"-", text
            after -= 1
        elif context:
            before.append((number, b"-", text[:_SHOWN]))


def _in_long_line(file: TextIOBase, piece: str, search: Search) -> bool:
    """Read the rest of the line that *piece* begins."""
    found = bool(search(piece))
    while not piece.endswith("\n") and (more := file.readline(_PIECE)):
        piece = piece[-_OVERLAP:] + more
        found = found or bool(search(piece, 1))  # from 1, where ^ does not match
    return found


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
