"""Allow, ask and deny rules, written `tool` or `tool(pattern)`, in which `*` is the only wildcard."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from .seam import ApprovalRequest

if TYPE_CHECKING:
    from ._shell import Words

Verdict = tuple[Literal["allow", "ask", "deny"], str]
_RULE = r"(?s)([\w*.-]+)(?:\((.*\S.*)\))?"


class Rule(NamedTuple):
    text: str
    tool: str
    pattern: str


class Subject(NamedTuple):
    forms: Sequence[str]
    """A deny or ask rule applies if it matches any of these."""
    parts: Sequence[Sequence[str]]
    """Allow rules must match some form of each of these. Empty if no pattern can vouch for the call."""
    commands: Sequence[Words] = ()


def checked(text: str) -> str:
    if not re.fullmatch(_RULE, text):
        raise ValueError("a rule is a tool's name, or a name and a pattern such as bash(git status *)")
    return text


def parse(text: str) -> Rule:
    return Rule(text, *re.findall(_RULE, text)[0])


def names(rule: Rule, tool: str) -> bool:
    return _glob(tool, rule.tool.lower(), fold=True)


def _restricts(rule: Rule, tool: str) -> bool:
    """A terminal is another way to run commands, so what holds `bash` back holds it back too."""
    return names(rule, tool) or (tool in ("terminal_open", "terminal_send") and names(rule, "bash"))


def _readings(rule: Rule) -> list[Rule]:
    """Claude Code writes `git push:*` for `git push *`. Read only as a glob, that would hold nothing back."""
    start = rule.pattern.removesuffix(":*")
    return [rule, rule._replace(pattern=f"{start} *")] if start.strip() and start != rule.pattern else [rule]


class Rules:
    def __init__(self, allow: Sequence[str], ask: Sequence[str], deny: Sequence[str]) -> None:
        self._allow = list(map(parse, allow))
        self._ask, self._deny = ([rule for text in texts for rule in _readings(parse(text))] for texts in (ask, deny))

    def always_denies(self, tool: str) -> bool:
        return any(rule.pattern in ("", "*") and _restricts(rule, tool) for rule in self._deny)

    def judge(self, request: ApprovalRequest, cwd: Path) -> Verdict:
        """The verdict and its reason. Deny comes first, then ask with a pattern, then allow, then plain ask."""
        allow = [rule for rule in self._allow if names(rule, request.tool)]
        ask = [rule for rule in self._ask if _restricts(rule, request.tool)]
        deny = [rule for rule in self._deny if _restricts(rule, request.tool)]
        if not (allow or ask or deny):
            return "allow", ""
        subject = _subject(request, cwd)
        for rule in deny:
            if not rule.pattern or any(_matches(form, rule.pattern) for form in subject.forms):
                return "deny", f"it matches the deny rule {rule.text}"
        for rule in ask:
            if rule.pattern and any(_matches(form, rule.pattern) for form in subject.forms):
                return "ask", f"it matches the ask rule {rule.text}"
        if request.subject and any(rule.pattern == request.subject and "*" not in rule.pattern for rule in allow):
            return "allow", "an allow rule spells it out"
        for rule in deny + ask:
            if rule.pattern and any(_might_match(words, rule.pattern) for words in subject.commands):
                return "ask", f"it might run something that matches the rule {rule.text}"
        if any(not rule.pattern for rule in allow) or (
            subject.parts
            and all(any(_matches(form, rule.pattern) for form in part for rule in allow) for part in subject.parts)
        ):
            return "allow", "allow rules cover it"
        for rule in ask:
            if not rule.pattern:
                return "ask", f"it matches the ask rule {rule.text}"
        return "allow", ""


def is_command(request: ApprovalRequest) -> bool:
    return request.tool in ("bash", "terminal_send") or request.subject == request.arguments.get("command")


def real_path(request: ApprovalRequest, cwd: Path) -> Path | None:
    """Where the subject leads, if it is a path."""
    text = request.subject
    if is_command(request) or not text or "\0" in text or request.arguments.keys().isdisjoint(("file_path", "path")):
        return None
    return Path(os.path.realpath(cwd / os.path.expanduser(text)))


def _subject(request: ApprovalRequest, cwd: Path) -> Subject:
    text = request.subject
    if is_command(request):
        from ._shell import Script

        script = Script(text)
        forms = [text, *(" ".join(words) for words in script.possible)]
        parts = [[" ".join(words)] for words in script.written] if script.plain else []
        return Subject(forms, parts, script.possible)
    if path := real_path(request, cwd):
        real = _spellings(str(path), os.path.realpath(cwd))
        return Subject([*real, *_spellings(os.path.normpath(cwd / text), str(cwd))], [real])
    return Subject([text], [[text]])


def _spellings(path: str, cwd: str) -> list[str]:
    """An absolute path, and the same from the working folder and from `~` where it is inside them."""
    bases = ((os.path.join(cwd, ""), ""), (os.path.join(os.path.realpath(Path.home()), ""), "~/"))
    return [path, *(short + path.removeprefix(base) for base, short in bases if path.startswith(base))]


def _glob(text: str, pattern: str, fold: bool = False) -> bool:
    return fnmatchcase(text.lower() if fold else text, re.sub(r"[?[]", r"[\g<0>]", pattern))


def _matches(text: str, pattern: str) -> bool:
    return _glob(text, pattern) or (pattern.endswith(" *") and _glob(text, pattern[:-2]))


def _might_match(words: Words, pattern: str) -> bool:
    """Whether a command could be the pattern's once expanded, or is so but for arguments in between."""
    from ._shell import Unknown

    name, *arguments = pattern.split()
    if isinstance(words[0], Unknown):
        return True
    if not _glob(words[0], name):
        return False
    rest = iter(words[1:])
    return any(isinstance(word, Unknown) for word in words) or all(
        any(_glob(word, wanted) for word in rest) for wanted in arguments if wanted != "*"
    )
