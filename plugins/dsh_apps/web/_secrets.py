"""Keeps the environment's secrets out of the transcript, with a mark that cannot be taken for part of the text."""

from __future__ import annotations

import os
import re

from dsh_core import Generation
from dsh_credentials.seam import child_environment

from ._markdown import Hide

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)S?(_\d+)?$", re.IGNORECASE)
_SHORTEST = 8


def hider(gen: Generation) -> Hide:
    """Only known values are hidden. `dsh_core.mask` also goes by form, which would blot out ordinary code."""
    harmless = child_environment(gen)
    names = {
        value: name
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST and (name not in harmless or _SECRET_NAME.search(name))
    }
    if not names:
        return str
    secret = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
    return lambda text: secret.sub(lambda found: f"***[${names[found[0]]} hidden]", text)
