"""Approvals and questions as events, so that the answer can come from anywhere, at any time."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

import anyio

from dsh_approval.seam import Answer, Answerer, ApprovalRequest, Denial, Question
from dsh_core import Flag
from dsh_sessions.seam import Events, LogEvent, Session, SessionError, flush

from .record import withdraw_questions
from .replay import since
from .seam import AGENT_STATE, LATER, OpenQuestion, Turn, answer_from_json, answer_to_json, put_question


class LoggedAnswerer:
    """The answerer that one tool call gets. It logs each question, and puts it to *person*.

    If that is `LATER` and the call can be made again, the call is set aside: `scope` is cancelled.
    """

    def __init__(self, session: Session, person: Answerer, turn: Turn | None = None, call_id: str = "") -> None:
        self.scope = anyio.CancelScope()
        self.set_aside = False
        self.resumable = turn is not None
        """Whether the call could be made again. It can until its tool begins, and after that if the tool says so."""
        self.began = False
        self._session = session
        self._person = person
        self._turn = turn
        self._call_id = call_id
        self._earlier: list[tuple[OpenQuestion, Any]] = []

    def __getattr__(self, name: str) -> Any:
        """A front end's own tools may use more of its answerer than the protocol has."""
        return getattr(self._person, name)

    @property
    def defers(self) -> bool:
        """Whether the answers come later."""
        return _defers(self._person)

    def beyond_the_call(self) -> LoggedAnswerer:
        """An answerer whose questions stay open when the call and its turn have ended."""
        return LoggedAnswerer(self._session, self._person)

    def recall(self) -> None:
        """Load what was answered for this call before it was set aside, so that nothing is asked twice."""
        asked = {}
        for event in since(self._session, Events.STEP_START):
            if (data := Events.QUESTION_ASKED.of(event)) and data["callId"] == self._call_id:
                asked[data["id"]] = OpenQuestion.from_json(data)
            elif (given := Events.QUESTION_ANSWERED.of(event)) and given["id"] in asked:
                self._earlier.append((asked[given["id"]], given["answer"]))

    async def approve(self, request: ApprovalRequest) -> Answer | Denial:
        answer: Answer | Denial = await self.settle(OpenQuestion(id="", call_id="", approval=request, resumable=True))
        return answer

    async def ask(self, questions: Sequence[Question]) -> Sequence[str] | None:
        asked = OpenQuestion(id="", call_id="", questions=tuple(questions), resumable=True)
        answers: Sequence[str] | None = await self.settle(asked)
        return answers

    async def settle(self, asked: OpenQuestion, *, relayed: bool = False) -> Any:
        """The answer to *asked*, which is *relayed* if a subagent asks it."""
        for earlier, answer in self._earlier:
            if (earlier.approval, earlier.questions) == (asked.approval, asked.questions):
                self._earlier.remove((earlier, answer))
                return answer_from_json(answer)
        resumable = self.resumable and asked.resumable
        question = replace(asked, id=os.urandom(8).hex(), call_id=self._call_id, resumable=resumable)
        self._session.append(Events.QUESTION_ASKED, question.to_json() | ({"relayed": True} if relayed else {}))
        if resumable and self.defers:
            self.set_aside = True
            self.scope.cancel()
            await anyio.sleep_forever()
        answer = await await_answer(self._session, question, self._person)
        if self._turn and resumable:
            self._turn.log(Events.TOOL_RESUMED, callId=self._call_id)
        await flush(self._session)
        return answer


def _defers(person: Answerer) -> bool:
    return person is LATER or getattr(person, "defers", False) is True


def is_relay(person: Answerer | None) -> bool:
    """Whether *person* is a `LoggedAnswerer`, of this version of the code or an older one."""
    return type(person).__name__ == LoggedAnswerer.__name__


def can_ask_now(person: Answerer | None) -> bool:
    return person is not None and not _defers(person)


async def await_answer(session: Session, question: OpenQuestion, person: Answerer) -> Any:
    """Ask *person*, until they or anyone else has answered in the log. If this fails, the question is withdrawn."""
    answers: list[object] = []
    settled, asking = Flag(), anyio.CancelScope()

    def heard(event: LogEvent) -> None:
        if (given := Events.QUESTION_ANSWERED.of(event)) and given["id"] == question.id:
            answers.append(given["answer"])
            settled.set()
            asking.cancel()

    stop = session.subscribe(heard)
    try:
        with asking:
            await flush(session)
            if person is LATER:
                await settled.wait()
            answer = await _put(question, person)
            if not answers:
                Events.QUESTION_ANSWERED.append(session, {"id": question.id, "answer": answer_to_json(answer)})
        return answer_from_json(answers[0])
    except BaseException:
        withdraw_questions(session, {question.id} & AGENT_STATE.of(session).questions.keys())
        raise
    finally:
        stop()


async def _put(question: OpenQuestion, person: Any) -> object:
    if is_relay(person):
        return await person.settle(question, relayed=True)
    return await put_question(question, person)


def log_answer(session: Session, question_id: str, answer: object) -> None:
    """Check an answer that comes from outside the turn, and log it."""
    if not (question := AGENT_STATE.of(session).questions.get(question_id)):
        raise SessionError(f"Session {session.info.id!r} has no open question {question_id!r}. It may be answered.")
    if question.approval:
        if not isinstance(answer, Denial) and answer not in get_args(Answer):
            choices = ", ".join(map(repr, get_args(Answer)))
            raise TypeError(f"An approval is answered with {choices} or Denial(reason), and this is {answer!r}.")
    elif answer is not None:
        count = len(question.questions)
        if not isinstance(answer, list | tuple) or len(answer) != count or not all(isinstance(a, str) for a in answer):
            raise TypeError(f"This takes a list of {count} string(s), one for each question, and got {answer!r}.")
    Events.QUESTION_ANSWERED.append(session, {"id": question_id, "answer": answer_to_json(answer)})
