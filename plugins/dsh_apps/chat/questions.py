"""Asking the person at the terminal: approvals, the model's questions, and menus."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from dsh_approval.seam import Answer, ApprovalRequest, Denial, Question

from .markdown import Prose
from .paint import exact, one_line, plain, visible
from .screen import Dialog, Screen

_KEYS = {"yes": "y", "always": "a", "no": "n"}
_ANSWERS: dict[str, Answer] = {"y": "once", "a": "session", "p": "prefix", "f": "folder", "n": "deny"}
_SAID = {"once": "Allowed.", "deny": "Refused."}
_REASON = re.compile(r"no?[\s,:]+(\S.*)", re.IGNORECASE | re.DOTALL)
_COLOURS = {"old_string": "red", "new_string": "green", "content": "green"}


class Questions:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def approve(self, request: ApprovalRequest) -> Answer | Denial:
        if request.tool == "exit_plan_mode":
            options = {"y": "Yes, leave plan mode", "n": "No, keep planning"}
            return await self._decide("Carry out this plan?", options, Prose(request.subject))
        rows = list(_describe(request, self._screen.width - 2))
        title = f"Allow this {request.tool} call" + (
            f" in the {request.escalation} sandbox?" if request.escalation else "?"
        )
        if len(rows) > self._screen.height - 12:
            title += f" It is {len(rows)} lines long: scroll up to read it all."
        again = (
            f"{request.tool} with this exact {_subject(request)}" if request.subject else f"every {request.tool} call"
        )
        options = {"y": "Yes, once", "a": f"Yes, and allow {again} for this session"}
        if request.prefix:
            options["p"] = f"Yes, and allow commands that start with `{visible(request.prefix)}` for this session"
        if request.folder:
            options["f"] = f"Yes, and allow the folder {visible(request.folder)} for this session"
        return await self._decide(title, options | {"n": "No"}, *rows)

    async def _decide(self, title: str, options: dict[str, str], *above: RenderableType) -> Answer | Denial:
        """It takes a whole word and Enter, and has no default, so no stray key or sentence can allow anything."""

        def read(text: str) -> str | None:
            key = _KEYS.get(text.lower(), text.lower())
            return key if key in options else text if _REASON.fullmatch(text) else None

        usual = "y, a or n" if "a" in options else "y or n"
        wider = " or ".join(key for key in options if key in "pf")
        hint = f"Type {usual}{f' (or {wider})' if wider else ''}, then Enter. After n, you can tell the model why."
        typed = await self._screen.ask(Dialog(title, options, hint, read), "", *above) or "n"
        answer = _ANSWERS.get(typed, "deny")
        self._screen.print(Text(_SAID.get(answer, "Allowed for this session."), "yellow"))
        return Denial(reason[1]) if (reason := _REASON.fullmatch(typed)) else answer

    async def ask(self, questions: Sequence[Question]) -> Sequence[str]:
        answers = []
        for question in questions:
            options = _numbered(question.options)
            pick = "numbers, as in 1 3" if question.multi_select else "a number"
            hint = f"Type {f'{pick}, or ' if options else ''}your own answer, then Enter. Esc skips."
            dialog = Dialog("Your answer", options, hint, partial(_read, options, question.multi_select))
            answer = await self._screen.ask(dialog, "", plain(question.question, "bold"))
            answers.append(answer or "(The user chose not to answer.)")
        return answers

    async def choose(self, title: str, labels: Sequence[str]) -> int | None:
        options = _numbered(labels)
        hint = "Use ↑ ↓ or type a number, then Enter. Esc goes back."
        dialog = Dialog(title, options, hint, lambda text: text if text in options else None, unasked=False)
        answer = await self._screen.ask(dialog)
        return int(answer) - 1 if answer else None


def _numbered(labels: Sequence[str]) -> dict[str, str]:
    return {str(number): label for number, label in enumerate(labels, 1)}


def _read(options: dict[str, str], several: bool, text: str) -> str | None:
    picks = re.split(r"[,\s]+", text)
    if all(pick in options for pick in picks) and (several or len(picks) == 1):
        return ", ".join(options[pick] for pick in dict.fromkeys(picks))
    return text or None


def _subject(request: ApprovalRequest) -> str:
    """The name of the argument that rules and grants match."""
    names = [name for name, value in request.arguments.items() if value == request.subject]
    return "command" if "command" in names else next(iter(names), "target")


def _describe(request: ApprovalRequest, width: int) -> Iterator[Text]:
    """Every argument in full, on one row or behind a margin that it cannot leave. The subject is last, by the keys."""
    subject = _subject(request), request.subject
    fields = [(name, value) for name, value in request.arguments.items() if not value or (name, value) != subject]
    if request.reason and request.reason not in request.arguments.values():
        fields.insert(0, ("reason", request.reason))
    if request.cwd and "workdir" not in request.arguments:
        fields.insert(0, ("folder", request.cwd))
    if request.subject:
        fields.append(subject)
    yield plain(f"{one_line(request.tool)} needs your approval", "bold yellow")
    for name, value in fields:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        style = "bold" if value == request.subject else _COLOURS.get(name, "")
        label, rows = Text(" ".join(exact(name, width)), "dim"), exact(text, width)
        if not style and len(exact(f"{name}: {text}", width)) == 1:
            yield Text.assemble(label, (": ", "dim"), rows[0])
        else:
            yield label
            yield from (Text.assemble(("│ ", "yellow"), (row, style)) for row in rows)
