"""What programs write to dress their text for a terminal, which is noise to a model."""

import re

# A colour or style; the erasing of a line, which grep and gcc send with each colour; a link; or a character set.
_DRESS = r"\x1b(?:\[[0-9;:]*[mK]|\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)"
# Any control sequence, such as a cursor movement; an operating-system command, such as a title; or a short escape.
_ANY = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78M])"


def without_escapes(text: str, *, terminal: bool = False) -> str:
    """*text* less its colours and links.

    In a pipe, any other escape code is part of what the program printed, and stays. What a program wrote to a
    *terminal* loses those too.
    """
    return re.sub(_ANY if terminal else _DRESS, "", text) if "\x1b" in text else text
