"""Code that no reload replaces, and saying so when it is edited."""

from __future__ import annotations

import os
import sys

RESTART = "the kernel and seams are never reloaded. Restart to use it."
WATCH = "an installed plugin is reloaded only under --watch. Restart, or run with --watch."


class Fixed:
    def __init__(self) -> None:
        self.packages: set[str] = set()
        """The top-level names of the plugins that were imported the ordinary way."""
        self.files: dict[str, tuple[object, str]] = {}
        """Each file, as it was when last looked at, with what an edit to it calls for."""

    def note(self) -> None:
        """Take in the modules imported since the last call."""
        for name, module in list(sys.modules.items()):
            top = name.partition(".")[0]
            fixed = top == "dsh_core" or ("seam" in name and "seam" in name.split("."))
            if fixed or top in self.packages:
                file = getattr(module, "__file__", None)
                if file and file not in self.files:
                    self.files[file] = _stamp(file), RESTART if fixed else WATCH

    def warnings(self) -> list[str]:
        """One for each kind of file that has changed since the last call."""
        changed: dict[str, list[str]] = {}
        for file, (stamp, advice) in self.files.items():
            if (now := _stamp(file)) != stamp:
                self.files[file] = now, advice
                changed.setdefault(advice, []).append(file)
        return [
            f"restart needed: {first}{f' and {len(rest)} more' if rest else ''} changed, and {advice}"
            for advice, (first, *rest) in changed.items()
        ]


def _stamp(file: str) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
