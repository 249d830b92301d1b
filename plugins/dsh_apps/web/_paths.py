"""Paths as the user would type them."""

import os
import re


def near(text: str) -> str:
    """*text*, with its paths given from the working folder or from `~`."""
    if "/" not in text:
        return text
    for folder, short in (os.getcwd(), ""), (os.path.expanduser("~"), "~/"):
        if folder != "/":
            spellings = re.escape(f"{folder}/").replace("/", r"/(?:\./)*")  # each version of a module has its own
            text = re.sub(rf"""(?<![^\s"'(]){spellings}""", short, text)
    return text
