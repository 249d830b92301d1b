"""An answerer whose questions wait in the conversation's state, for whoever comes to answer them."""

from __future__ import annotations

from collections.abc import Sequence
from secrets import token_hex
from typing import Any

import anyio

from dsh_approval.seam import Answer, ApprovalRequest, Denial, Question

from .feed import Feed
from .seam import Ask, Choice, CommandError


class HeldQuestions:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._answered: dict[str, anyio.Event] = {}
        self._answers: dict[str, object] = {}

    async def approve(self, request: ApprovalRequest) -> Answer | Denial:
        answer: Answer | Denial = await self._put(request)
        return answer

    async def ask(self, questions: Sequence[Question]) -> Sequence[str]:
        answers: Sequence[str] = await self._put(tuple(questions))
        return answers

    async def choose(self, title: str, options: Sequence[str]) -> int | None:
        index: int | None = await self._put(Choice(title, tuple(options)))
        return index

    def answer(self, id: str, answer: object) -> None:
        questions = self._feed.state.questions
        if id not in questions:
            raise CommandError("That question is no longer waiting.")
        _check(questions[id], answer)
        del questions[id]
        self._answers[id] = answer
        self._answered[id].set()

    async def _put(self, ask: Ask) -> Any:
        id, questions = token_hex(8), self._feed.state.questions
        questions[id], self._answered[id] = ask, anyio.Event()
        self._feed.changed()
        try:
            await self._answered[id].wait()
            return self._answers[id]
        finally:
            for table in (questions, self._answered, self._answers):
                table.pop(id, None)
            self._feed.changed()


def _check(ask: Ask, answer: object) -> None:
    if isinstance(ask, ApprovalRequest):
        offered = ["once", "session", "deny", *(name for name in ("prefix", "folder") if getattr(ask, name))]
        if not (answer in offered or isinstance(answer, Denial)):
            raise CommandError(f"An approval is answered with one of: {', '.join(offered)}.")
    elif isinstance(ask, Choice):
        if answer is not None and not (type(answer) is int and 0 <= answer < len(ask.options)):
            raise CommandError(f"A menu is answered with an index below {len(ask.options)}, or with nothing.")
    elif not (isinstance(answer, list) and len(answer) == len(ask) and all(isinstance(one, str) for one in answer)):
        raise CommandError("Give one answer for each question.")
