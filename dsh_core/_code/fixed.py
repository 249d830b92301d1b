"""Code that no reload replaces, and saying so when it is edited."""

from __future__ import annotations

import os
import sys

RESTART = "the kernel and seams are never reloaded. Restart to use it."
WATCH = "an installed plugin is reloaded only under --watch. Restart, or run with --watch."
SHARED = "a seam or another package imports it, and keeps the old code. Restart to use it there."


class Fixed:
    def __init__(self) -> None:
        self.packages: dict[str, str] = {}
        """The top-level name of each installed plugin, and what an edit to an ordinary module in it calls for."""
        self.files: dict[str, tuple[object, str]] = {}
        """Each file, as it was when last looked at, with what an edit to it calls for."""

    def note(self) -> None:
        """Take in the modules imported since the last call."""
        for name, module in list(sys.modules.items()):
            top = name.partition(".")[0]
            fixed = top == "dsh_core" or ("seam" in name and "seam" in name.split("."))
            advice = RESTART if fixed else self.packages.get(top)
            if advice and not (advice is SHARED and hasattr(module, "__path__")):  # a seam's import runs those
                file = getattr(module, "__file__", None)
                if file and file not in self.files:
                    self.files[file] = _stamp(file), advice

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
