"""The user's dsh folder."""

import os
from pathlib import Path


def home() -> Path:
    """`$DSH_HOME`, by default `~/.dsh`. It may not exist yet."""
    return Path(os.environ.get("DSH_HOME") or "~/.dsh").expanduser().absolute()
