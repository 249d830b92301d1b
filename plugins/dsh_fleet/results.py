"""How a turn went, read from its log."""

from __future__ import annotations

from dsh_agent.seam import AGENT_STATE, TurnResult
from dsh_llm.seam import Json, LlmError, Message, Usage
from dsh_sessions.seam import Events, Fold, Session

TURN_OF = Fold(dict[str | None, int], rewinds=False)
"""By message id, the turn that answers it."""
TURN_OF.on(Events.TURN_START)(lambda turns, start: turns.update({start.get("messageId"): start["turn"]}))
WITHDRAWN = Fold(set[str], rewinds=False)
WITHDRAWN.on(Events.WITHDRAWN)(lambda ids, withdrawn: ids.update(withdrawn["ids"]))


def result_of(session: Session, turn: int) -> TurnResult:
    """*turn* has ended, or else it is waiting for a person."""
    end: Json | None = None
    text, spent = "", Usage()
    for event in reversed(session.events):
        if event.data.get("turn") != turn:
            continue
        if event.type == Events.TURN_START:
            break
        if event.type == Events.TURN_END:
            end = event.data
        elif said := Events.ASSISTANT_MESSAGE.of(event):
            text = text or Message.from_json(said["message"]).text
            spent += Usage.from_json(said.get("usage", {}))
    if end is None:
        questions = tuple(AGENT_STATE.of(session).questions.values())
        return TurnResult(text, "waiting", spent, None, session.info.id, questions=questions)
    kind, failure = end["reason"]["kind"], end["reason"].get("error")
    return TurnResult(
        text,
        "aborted" if kind == "interrupted" else kind,
        Usage.from_json(end.get("usage", {})),
        LlmError(failure["code"], failure["message"], status=failure.get("status")) if failure else None,
        session.info.id,
        value=end.get("output", text) if kind == "completed" else None,
    )
