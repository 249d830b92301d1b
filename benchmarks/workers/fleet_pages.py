"""The one tool that every side is given. Its results are real source code, so they compress no better than that."""

import sysconfig
from pathlib import Path

SIZE = 4000
MODULES = ("argparse", "difflib", "doctest", "inspect", "pydoc", "tarfile", "typing")
TEXT = "".join(Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text("ascii", "replace") for name in MODULES)


async def look(page: int) -> str:
    """Read one page of the source."""
    start = page * SIZE % (len(TEXT) - SIZE)
    return TEXT[start : start + SIZE]
