"""`python _grep.py PATTERN FILE...` prints matching lines as ripgrep does with `--null`.

It is a program of its own because nothing but a kill can stop `re` on a pattern that backtracks for ever.
"""

import os
import re
import sys


def main(pattern: str, *paths: str) -> int:
    try:
        search = re.compile(pattern).search
    except (re.error, OverflowError, RecursionError) as error:
        print(error, file=sys.stderr)
        return 2
    for path in paths:
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
                for number, line in enumerate(file, 1):
                    if search(line := line.removesuffix("\n").removesuffix("\r")):
                        text = line[:2000].encode(errors="surrogateescape")
                        sys.stdout.buffer.write(b"%s\0%d:%s\n" % (os.fsencode(path), number, text))
        except OSError:
            continue
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
