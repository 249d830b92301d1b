"""Reading a turn back from its log, so that any process can carry it on."""

from __future__ import annotations

from dataclasses import dataclass, field

from dsh_llm.seam import Json, Message, ToolCall, Usage
from dsh_sessions.seam import Events, LogEvent, Session

from .seam import Turn

CONTINUATION = "continuation"
"""The `kind` of a message with which a listener of `BEFORE_END` asked for more."""


@dataclass(slots=True)
class OpenStep:
    """A step that has started and not ended."""

    answer: Message | None = None
    """The model's answer, if it came whole."""
    usage: Usage = field(default_factory=Usage)
    answered: set[str] = field(default_factory=set)
    started: set[str] = field(default_factory=set)
    held_back: dict[str, bool] = field(default_factory=dict)
    """The started calls that stopped at a question and may be made again; true if a subagent worked before that."""

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self.answer.tool_calls if call.id not in self.answered] if self.answer else []

    def has_acted(self, call: ToolCall) -> bool:
        return call.id in self.started and self.held_back.get(call.id, True)


def since(session: Session, type: str) -> list[LogEvent]:
    """The events after the newest one of *type*."""
    events = []
    for event in reversed(session.events):
        if event.type == type:
            break
        events.append(event)
    return events[::-1]


def seq_of(session: Session, type: str) -> int:
    event = session.last(type)
    return event.seq if event else -1


def in_step(session: Session) -> bool:
    ends = Events.STEP_END, Events.TURN_START, Events.TURN_END, Events.REWIND
    started = seq_of(session, Events.STEP_START)
    return all(seq_of(session, type) < started for type in ends)


def open_step(session: Session) -> OpenStep | None:
    if not in_step(session):
        return None
    step = OpenStep()
    for event in since(session, Events.STEP_START):
        if (said := Events.ASSISTANT_MESSAGE.of(event)) and not said.get("interrupted"):
            step.answer, step.usage = Message.from_json(said["message"]), Usage.from_json(said.get("usage", {}))
        elif call := Events.TOOL_CALL.of(event):
            step.started.add(call["callId"])
        elif (asked := Events.QUESTION_ASKED.of(event)) and asked["resumable"]:
            step.held_back[asked["callId"]] = asked.get("relayed", False)
        elif resumed := Events.TOOL_RESUMED.of(event):
            step.held_back.pop(resumed["callId"], None)
        elif result := Events.TOOL_RESULT.of(event):
            step.answered.add(result["message"]["toolCallId"])
    return step


def restore_counts(turn: Turn, above_too: bool) -> None:
    """Bring a new `Turn` up to where the open turn of its log stands, and perhaps the turns that it works for."""
    spent, requests = Usage(), 0
    for event in since(turn.agent.session, Events.TURN_START):
        match event.type:
            case Events.STEP_START:
                turn.step = event.data["step"]
                requests += 1
            case Events.ASSISTANT_MESSAGE:
                turn.text = Message.from_json(event.data["message"]).text or turn.text
                spent += Usage.from_json(event.data.get("usage", {}))
            case Events.LLM_RETRY if "usage" in event.data:
                spent += Usage.from_json(event.data["usage"])
                requests += 1
            case Events.COMPACTION_END | Events.SUBAGENT_END if "requests" in event.data:
                spent += Usage.from_json(event.data["usage"])
                requests += event.data["requests"]
            case Events.USER_MESSAGE if event.data.get("source", {}).get("kind") == CONTINUATION:
                turn.continuations += 1
    for each in turn.lineage if above_too else [turn]:
        each.usage += spent
        each.requests += requests


def typed_output(session: Session) -> Json | None:
    """The `turn/output` that gave the newest step a good value, if there is one."""
    event = session.last(Events.TURN_OUTPUT)
    if not event or event.seq < max(seq_of(session, Events.STEP_START), seq_of(session, Events.TURN_START)):
        return None
    return event.data if "value" in event.data else None


def has_answered(session: Session) -> bool:
    """Whether the open turn's last step gave a final answer, with nothing said to the model since."""
    heard = max(seq_of(session, Events.TURN_START), seq_of(session, Events.USER_MESSAGE))
    answer = session.last(Events.ASSISTANT_MESSAGE)
    if not (answer and session.history) or answer.seq < heard or answer.data.get("interrupted"):
        return False
    return bool(typed_output(session)) or session.history[-1][1].role == "assistant"
