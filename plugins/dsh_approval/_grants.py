"""What the user has allowed for a session. It is read from the log, so it outlasts reloads and resumes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dsh_llm.seam import Json

from ._rules import is_command, real_path
from .seam import ApprovalRequest

_INTERPRETERS = r"(python|pypy|node|deno|bun|perl|ruby|php|lua|[gm]?awk|sed|npx|uvx|osascript)[\d.]*"
_RUNNERS = {"run", "exec", "dlx", "x"}
_SUBCOMMAND = r"[a-z][a-z0-9:_-]*"


def identity(request: ApprovalRequest) -> dict[str, object]:
    """What a decision is logged with, and what a later call must share to be the same call."""
    where = {"cwd": request.cwd, "opens": request.opens}
    return {
        "sessionId": request.session_id,  # a fork copies the events, but has another id
        "subject": request.subject,
        "escalation": request.escalation,
        **{key: value for key, value in where.items() if value},
    }


def with_offers(request: ApprovalRequest, cwd: Path) -> ApprovalRequest:
    """*request* with the command prefix and the folder that the user could allow for the session."""
    path = real_path(request, cwd)
    folder = path and str(path if os.path.isdir(path) else path.parent)
    if request.escalation == "workspace-write":
        folder = None  # no folder is writable in read-only
    elif request.opens:
        folder = request.opens
    prefixes = {_prefix(words) for words in _commands(request)}
    return replace(request, prefix=prefixes.pop() if len(prefixes) == 1 else "", folder=folder or "")


def opened(grants: Sequence[Json]) -> tuple[Path, ...]:
    """The folders that are writable for the session. One that was allowed only to quiet a rule is not."""
    widening = (grant for grant in grants if grant.get("opens") or grant.get("escalation"))
    return tuple(Path(grant["folder"]) for grant in widening if "folder" in grant)


def covers(grants: Sequence[Json], request: ApprovalRequest, rule: str, cwd: Path) -> bool:
    """Whether the user has allowed this call already. *rule* says which rule asks about it, if one does.

    A prefix or a folder answers only the rule that was asking when it was allowed.
    """
    same_access = [
        grant
        for grant in grants
        if (grant["tool"], grant.get("escalation"), grant.get("cwd", ""), grant.get("opens", ""))
        == (request.tool, request.escalation, request.cwd, request.opens)
    ]
    if any(grant.get("subject") == request.subject for grant in same_access if "folder" not in grant):
        return True
    prefixes = [grant["prefix"].split() for grant in same_access if "prefix" in grant and grant["rule"] == rule]
    commands = _commands(request) if prefixes else []
    if commands and all(any(words[: len(prefix)] == prefix for prefix in prefixes) for words in commands):
        return True
    if request.escalation or (request.reason and not request.opens):
        return False
    if request.opens and not any(map(Path(request.opens).is_relative_to, opened(grants))):
        return False
    if not rule:
        return True
    path = real_path(request, cwd)
    answered = [grant["folder"] for grant in grants if "folder" in grant and grant["rule"] == rule]
    return path is not None and any(map(path.is_relative_to, answered))


def needs_no_more(grants: Sequence[Json], request: ApprovalRequest, cwd: Path) -> bool:
    """Whether the call asks for full access to a path that is in an open folder already."""
    path = real_path(request, cwd) if grants and request.escalation == "danger-full-access" else None
    return path is not None and any(map(path.is_relative_to, opened(grants)))


def _commands(request: ApprovalRequest) -> list[list[str]]:
    """The commands of a line that does nothing but run them; else none."""
    if not is_command(request):
        return []
    from ._shell import Script, Unknown

    script = Script(request.subject)
    certain = script.plain and not any(isinstance(words[0], Unknown) for words in script.possible)
    return script.written if certain else []


def _prefix(words: list[str]) -> str:
    """The program and its subcommand. A program that runs whatever it is given has none."""
    from ._shell import WRAPPERS

    program = words[0].rpartition("/")[2]
    if words[1:2] == ["-m"] and program.startswith("python") and words[2:3] and re.fullmatch(r"[\w.]+", words[2]):
        return " ".join(words[:3])
    if program in WRAPPERS or re.fullmatch(_INTERPRETERS, program):
        return ""
    if not (words[1:2] and re.fullmatch(_SUBCOMMAND, words[1])):
        return words[0]
    if words[1] not in _RUNNERS:
        return " ".join(words[:2])
    inner = _prefix(words[2:]) if words[2:3] and re.fullmatch(_SUBCOMMAND, words[2]) else ""
    return inner and f"{words[0]} {words[1]} {inner}"
