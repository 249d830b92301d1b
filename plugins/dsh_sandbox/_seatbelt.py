"""A policy as the options of macOS's `sandbox-exec`. Untested: it has never been run on macOS."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from .seam import Policy


def options(policy: Policy) -> list[str]:
    """Later rules beat earlier ones. Paths go in as parameters, so that none can be read as a rule."""
    parameters: list[str] = []
    rules = [
        "(version 1)",
        "(allow default)",
        "(deny file-write*)",
        '(allow file-write* (regex #"^/dev/(null|zero|tty|ptmx|ttys[0-9]+|fd/[0-9]+|dtracehelper)$"))',
    ]

    def add(rule: str, match: str, paths: Iterable[Path]) -> None:
        for path in paths:
            name = f"P{len(parameters)}"
            parameters.append(f"-D{name}={path}")
            rules.append(f'({rule} ({match} (param "{name}")))')

    add("allow file-write*", "subpath", policy.writable)
    add("deny file-write*", "subpath", policy.protected)
    add("deny file-read* file-write*", "subpath", policy.hidden)
    above = {folder for path in policy.protected + policy.hidden for folder in path.parents}
    add("deny file-write-unlink", "literal", sorted(above))
    if not policy.network:
        rules.append("(deny network*)")
    return ["-p", "\n".join(rules), *parameters, "--"]
