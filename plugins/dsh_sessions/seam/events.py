"""Typed events. A plugin declares its own just as these are declared."""

from __future__ import annotations

from typing import Generic, NotRequired, TypedDict, TypeVar, cast

from dsh_llm.seam import Json

from .log import LogEvent, Session

Data = TypeVar("Data", bound=Json)


class EventType(str, Generic[Data]):
    """The name of an event whose data has the shape `Data`, which is usually a `TypedDict`.

    It is a `str`, so it also works wherever a plain name does.
    """

    def append(self, session: Session, data: Data, replaces: tuple[int, int] | None = None) -> LogEvent:
        return session.append(str(self), data, replaces)

    def of(self, event: LogEvent) -> Data | None:
        """The data of *event*, if it has this type."""
        return cast(Data, event.data) if event.type == self else None

    def last(self, session: Session) -> Data | None:
        """The data of the newest such event, even if a rewind has passed it."""
        event = session.last(self)
        return cast(Data, event.data) if event else None


class OfTurn(TypedDict):
    turn: int


class OfStep(OfTurn):
    step: int


class TurnStart(OfTurn):
    messageId: NotRequired[str]
    options: NotRequired[Json]
    spec: NotRequired[Json]
    inherited: NotRequired[Json]


class TurnEnd(OfTurn):
    reason: Json
    usage: NotRequired[Json]
    output: NotRequired[object]


class StepStart(OfStep):
    generation: int


class StepEnd(OfStep):
    usage: NotRequired[Json]


class StepMessage(OfStep):
    message: Json


class AssistantMessage(StepMessage):
    usage: NotRequired[Json]
    interrupted: NotRequired[bool]


class CallStart(OfStep):
    callId: str
    name: str
    arguments: str


class CallResumed(OfStep):
    callId: str


class CallResult(StepMessage):
    meta: NotRequired[Json]
    error: NotRequired[Json]


class TurnOutput(OfStep):
    value: NotRequired[object]
    fault: NotRequired[str]


class RequestHeader(TypedDict):
    header: Json
    reason: str


class RequestContext(TypedDict):
    provider: str
    model: str
    contextWindow: int
    imagesLeftOut: NotRequired[int]


class LlmRetry(OfStep):
    attempt: int
    code: str
    text: str
    abandoned: NotRequired[str]
    usage: NotRequired[Json]


class ImagesRefused(OfStep):
    reason: str


class Compaction(TypedDict):
    compactionId: str
    error: NotRequired[str]
    usage: NotRequired[Json]
    requests: NotRequired[int]


class CompactionSummary(TypedDict):
    compactionId: str
    summary: str
    shadowedSeqs: list[int]


class SubagentStart(OfStep):
    callId: str
    childSessionId: str
    description: str
    background: NotRequired[bool]


class SubagentEnd(TypedDict):
    turn: NotRequired[int]
    step: NotRequired[int]
    callId: NotRequired[str]
    childSessionId: str
    reason: str
    usage: NotRequired[Json]
    requests: NotRequired[int]


class Title(TypedDict):
    title: str
    messageSeqs: NotRequired[list[int]]
    source: NotRequired[Json]


class PlanMode(TypedDict):
    active: bool


class OptionsChosen(TypedDict):
    options: Json
    later: NotRequired[bool]


class Waiting(TypedDict):
    message: Json


class Queued(Waiting):
    sessionId: str
    options: NotRequired[Json]
    spec: NotRequired[Json]


class Notice(Waiting):
    wake: bool


class Withdrawn(TypedDict):
    ids: list[str]


class QuestionAsked(TypedDict):
    id: str
    callId: str
    resumable: bool
    relayed: NotRequired[bool]
    approval: NotRequired[Json]
    questions: NotRequired[list[Json]]


class QuestionAnswered(TypedDict):
    id: str
    answer: object


class Events:
    """The types of the events that the store and the agent write."""

    TURN_START = EventType[TurnStart]("turn/start")
    TURN_OUTPUT = EventType[TurnOutput]("turn/output")
    TURN_END = EventType[TurnEnd]("turn/end")
    STEP_START = EventType[StepStart]("step/start")
    STEP_END = EventType[StepEnd]("step/end")

    USER_MESSAGE = EventType[Json]("user/message")
    ASSISTANT_MESSAGE = EventType[AssistantMessage]("assistant/message")
    DEVELOPER_MESSAGE = EventType[StepMessage]("developer/message")
    SYSTEM_MESSAGE = EventType[StepMessage]("system/message")

    TOOL_CALL = EventType[CallStart]("tool/call")
    TOOL_RESUMED = EventType[CallResumed]("tool/resumed")
    TOOL_RESULT = EventType[CallResult]("tool/result")

    REQUEST_HEADER = EventType[RequestHeader]("request/header")
    REQUEST_CONTEXT = EventType[RequestContext]("request/context")
    LLM_RETRY = EventType[LlmRetry]("llm/retry")
    IMAGES_REFUSED = EventType[ImagesRefused]("images/refused")

    COMPACTION_START = EventType[Compaction]("compaction/start")
    COMPACTION_SUMMARY = EventType[CompactionSummary]("compaction/summary")
    COMPACTION_END = EventType[Compaction]("compaction/end")
    SUBAGENT_START = EventType[SubagentStart]("subagent/start")
    SUBAGENT_END = EventType[SubagentEnd]("subagent/end")

    TITLE = EventType[Title]("session/title")
    REWIND = EventType[OfTurn]("session/rewind")
    PLAN_MODE = EventType[PlanMode]("plan/mode")
    OPTIONS = EventType[OptionsChosen]("agent/options")

    QUEUED = EventType[Queued]("agent/queued")
    STEERED = EventType[Waiting]("agent/steered")
    NOTICE = EventType[Notice]("agent/notice")
    WITHDRAWN = EventType[Withdrawn]("agent/withdrawn")

    APPROVAL_DECIDED = EventType[Json]("approval/decided")
    QUESTION_ASKED = EventType[QuestionAsked]("question/asked")
    QUESTION_ANSWERED = EventType[QuestionAnswered]("question/answered")
    QUESTION_WITHDRAWN = EventType[Withdrawn]("question/withdrawn")
