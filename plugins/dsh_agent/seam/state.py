"""Where a conversation stands, folded from its log. Any process that can read the log can know it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from pydantic.alias_generators import to_camel

from dsh_approval.seam import Answerer, ApprovalRequest, Denial, Question
from dsh_llm.seam import Json, Message, Text, Usage
from dsh_sessions.seam import Events, Fold, Session


@dataclass(frozen=True, slots=True, kw_only=True)
class QueuedPrompt:
    """A prompt that waits for a turn of its own, with the logged forms of what it came with."""

    message: Message
    session_id: str = ""
    """The session that it was sent to. A fork copies the event, and must not run the prompt too."""
    options: Json | None = None
    spec: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenQuestion:
    """What a tool call waits for a person to settle: an `approval`, or else the model's `questions`."""

    id: str
    call_id: str
    approval: ApprovalRequest | None = None
    questions: Sequence[Question] = ()
    resumable: bool = False
    """Whether the call has done nothing yet, so that another process can take it up."""

    def to_json(self) -> dict[str, Any]:
        asked: dict[str, Any] = {"id": self.id, "callId": self.call_id, "resumable": self.resumable}
        if self.approval:
            return {**asked, "approval": _to_json(self.approval)}
        return {**asked, "questions": [_to_json(question) for question in self.questions]}

    @classmethod
    def from_json(cls, data: Json) -> OpenQuestion:
        return cls(
            id=data["id"],
            call_id=data["callId"],
            approval=_from_json(ApprovalRequest, data["approval"]) if "approval" in data else None,
            questions=tuple(_from_json(Question, question) for question in data.get("questions", ())),
            resumable=data["resumable"],
        )


async def put_question(question: OpenQuestion, person: Answerer) -> object:
    return await (person.approve(question.approval) if question.approval else person.ask(question.questions))


def answer_to_json(answer: object) -> object:
    if isinstance(answer, Denial):
        return {"denial": answer.reason}
    return list(answer) if isinstance(answer, Sequence) and not isinstance(answer, str) else answer


def answer_from_json(answer: Any) -> Any:
    return Denial(answer["denial"]) if isinstance(answer, dict) else answer


def _to_json(value: Any) -> dict[str, Any]:
    return {to_camel(one.name): getattr(value, one.name) for one in fields(value)}


def _from_json(cls: Any, data: Json) -> Any:
    values = {one.name: data[key] for one in fields(cls) if (key := to_camel(one.name)) in data}
    return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})


@dataclass(slots=True, kw_only=True)
class OpenTurn:
    """A turn that has started and not ended. It is running, waiting for a person, or was cut off."""

    number: int
    message_id: str | None = None
    """The queued prompt that it answers."""
    options: Json | None = None
    """Those that it came with, where they are not the session's."""
    spec: Json = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class AgentState:
    """What a session's log says is waiting, open and chosen."""

    options: Json = field(default_factory=dict)
    """What the user last chose, as `Options.to_json` gives it."""
    plan: bool = False
    turn: OpenTurn | None = None
    queue: dict[str, QueuedPrompt] = field(default_factory=dict)
    """By message id, oldest first."""
    inbox: dict[str, Message] = field(default_factory=dict)
    """The steering messages and notices that the model gets at its next step, by id."""
    notices: dict[str, bool] = field(default_factory=dict)
    """Which of `inbox` are not steering for an open turn, each with whether it is worth a turn of its own."""
    questions: dict[str, OpenQuestion] = field(default_factory=dict)
    subagents: dict[str, str] = field(default_factory=dict)
    """The descriptions of the subagents that are at work in the background, by session id."""
    usage: Usage = field(default_factory=Usage)
    """Of every turn that has ended, rewound or not, and of compactions and subagents between turns."""
    _planning: dict[int, bool] = field(default_factory=dict, repr=False)
    """By turn, whether the one after it began in plan mode."""
    _continues: int = field(default=0, repr=False)
    """The turn that the next one follows."""

    @property
    def due(self) -> bool:
        """Whether `Runner.drive` can get on with something, with no word from a person."""
        if self.turn:
            return not any(question.resumable for question in self.questions.values())
        return bool(self.queue) or any(self.notices.values())


AGENT_STATE = Fold(AgentState, rewinds=False)
"""Folds a session's events into its `AgentState`."""


def notify(session: Session, text: str, *, source: str = "notice", wake: bool = False) -> None:
    """Tell the user now, and the model at its next step. It may be called at any time, in a turn or not.

    *source* is the `kind` of the model's message. With *wake*, the model should not have to wait for a prompt:
    a running turn takes another step for it, and an idle agent becomes `due`.
    """
    Events.NOTICE.append(session, {"message": Message("user", (Text(text),), kind=source).to_json(), "wake": wake})


@AGENT_STATE.on(Events.OPTIONS)
def _chosen(state: AgentState, data: Json) -> None:
    if state.turn and not data.get("later"):
        state.turn.options = None
    elif state.turn and state.turn.options is None:
        state.turn.options = state.options
    state.options = dict(data["options"])


@AGENT_STATE.on(Events.PLAN_MODE)
def _plan_mode(state: AgentState, data: Json) -> None:
    state.plan = bool(data["active"])


@AGENT_STATE.on(Events.TURN_START)
def _turn_started(state: AgentState, data: Json) -> None:
    state.turn = OpenTurn(
        number=data["turn"], message_id=data.get("messageId"), options=data.get("options"), spec=data.get("spec", {})
    )
    state._planning[state._continues], state._continues = state.plan, data["turn"]


@AGENT_STATE.on(Events.TURN_END)
def _turn_ended(state: AgentState, data: Json) -> None:
    state.turn = None
    if data["reason"]["kind"] == "completed":  # what is left came too late for it, and must not be stranded
        state.notices = {id: state.notices.get(id, True) for id in state.inbox}
    state.questions = {id: question for id, question in state.questions.items() if not question.call_id}
    state.usage += Usage.from_json(data.get("usage", {}))


@AGENT_STATE.on(Events.COMPACTION_END)
def _compacted(state: AgentState, data: Json) -> None:
    if not state.turn:
        state.usage += Usage.from_json(data.get("usage", {}))


@AGENT_STATE.on(Events.SUBAGENT_START)
def _subagent_started(state: AgentState, data: Json) -> None:
    if data.get("background"):
        state.subagents[data["childSessionId"]] = data["description"]


@AGENT_STATE.on(Events.SUBAGENT_END)
def _subagent_ended(state: AgentState, data: Json) -> None:
    state.subagents.pop(data["childSessionId"], None)
    if "requests" not in data:  # no turn has counted it
        state.usage += Usage.from_json(data.get("usage", {}))


@AGENT_STATE.on(Events.REWIND)
def _rewound(state: AgentState, data: Json) -> None:
    """A rewind takes back the approval of a plan. It never ends plan mode, and leaves the user's other choices."""
    state.plan = state.plan or state._planning.get(data["turn"], False)
    state._continues = data["turn"]
    state.turn, state.inbox, state.notices, state.questions = None, {}, {}, {}


@AGENT_STATE.on(Events.QUEUED)
def _queued(state: AgentState, data: Json) -> None:
    message = Message.from_json(data["message"])
    options, spec = data.get("options"), data.get("spec", {})
    state.queue[message.id] = QueuedPrompt(message=message, session_id=data["sessionId"], options=options, spec=spec)


@AGENT_STATE.on(Events.STEERED)
def _steered(state: AgentState, data: Json) -> None:
    message = Message.from_json(data["message"])
    state.inbox[message.id] = message


@AGENT_STATE.on(Events.NOTICE)
def _noticed(state: AgentState, data: Json) -> None:
    message = Message.from_json(data["message"])
    state.inbox[message.id] = message
    state.notices[message.id] = bool(data["wake"])


@AGENT_STATE.on(Events.USER_MESSAGE)
def _delivered(state: AgentState, data: Json) -> None:
    _forget(state, data["id"])


@AGENT_STATE.on(Events.WITHDRAWN)
def _withdrawn(state: AgentState, data: Json) -> None:
    for id in data["ids"]:
        _forget(state, id)


def _forget(state: AgentState, message_id: str) -> None:
    state.queue.pop(message_id, None)
    state.inbox.pop(message_id, None)
    state.notices.pop(message_id, None)


@AGENT_STATE.on(Events.QUESTION_ASKED)
def _asked(state: AgentState, data: Json) -> None:
    state.questions[data["id"]] = OpenQuestion.from_json(data)


@AGENT_STATE.on(Events.QUESTION_ANSWERED)
def _answered(state: AgentState, data: Json) -> None:
    state.questions.pop(data["id"], None)


@AGENT_STATE.on(Events.QUESTION_WITHDRAWN)
def _questions_withdrawn(state: AgentState, data: Json) -> None:
    for id in data["ids"]:
        state.questions.pop(id, None)
