"""What programs write to steer a terminal, which is noise to a model."""

import re

# A control sequence, such as a colour; an operating-system command, such as a title or a link; or a short escape.
_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78M])"


def without_escapes(text: str) -> str:
    """*text* less its colours and cursor movements."""
    return re.sub(_ESCAPE, "", text) if "\x1b" in text else text
