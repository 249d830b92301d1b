"""The format of a hook file: `{"hooks": {EVENT: [{"matcher": ..., "hooks": [{"type": "command", ...}]}]}}`."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

_EVENTS = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SubagentStart", "SubagentStop")


class Hook(NamedTuple):
    event: str
    matcher: re.Pattern[str]
    command: str
    seconds: float


def parse(file: Path, events: object, seconds: float, warn: Callable[[str], None]) -> list[Hook]:
    """The hooks that can run, from the value of the key `hooks`. *warn* hears of every other."""
    if not isinstance(events, dict):
        warn(f"Skipped the hooks in {file}: `hooks` must be an object, with a key for each event.")
        return []
    hooks: list[Hook] = []
    for event, groups in events.items():
        if event not in _EVENTS:
            warn(f"The {event} hooks in {file} will not run. The events here are {', '.join(_EVENTS)}.")
            continue
        for group in groups if isinstance(groups, list) else [groups]:
            try:
                hooks += _group(event, group, seconds, lambda problem: warn(f"In {file}, {problem}"))
            except re.error as error:
                warn(f"Skipped a {event} hook in {file}: its matcher is not a regular expression ({error}).")
            except (AttributeError, KeyError, TypeError, ValueError):
                shape = '{"matcher": "...", "hooks": [{"type": "command", "command": "...", "timeout": 60}]}'
                warn(f"Skipped a {event} hook in {file}: it must have the shape {shape}.")
    return hooks


def _group(event: str, group: Mapping[str, Any], seconds: float, warn: Callable[[str], None]) -> Iterator[Hook]:
    written = group.get("matcher") or "*"
    matcher = re.compile(".*" if written == "*" else written)
    for entry in group["hooks"]:
        if entry.get("type", "command") != "command":
            warn(f"a {event} hook of the type {entry['type']!r} will not run. Only commands do.")
            continue
        if unused := entry.keys() - {"type", "command", "timeout", "statusMessage", "description"}:
            warn(f"a {event} hook runs without regard to {', '.join(sorted(unused))}.")
        yield Hook(event, matcher, entry["command"].strip(), float(entry.get("timeout") or seconds))
