"""A conversation's items and questions, as the page's JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from dsh_approval.seam import ApprovalRequest
from dsh_conversation.seam import (
    AddedContext,
    Ask,
    Call,
    Choice,
    Diff,
    Item,
    ModelText,
    Notice,
    Table,
    TurnEnd,
    UserMessage,
)

from ._hub import Frame
from ._markdown import pieces

LONGEST_RESULT = 50_000


def of_item(item: Item) -> Iterator[Frame]:
    match item:
        case UserMessage(text):
            yield {"kind": "user", "text": text}
        case ModelText(text, reasoning):
            yield {"kind": "reasoning" if reasoning else "text", "pieces": pieces(text)}
        case AddedContext(label, text):
            yield {"kind": "context", "label": label, "text": text}
        case Call():
            yield _of_call(item)
        case Notice(text, "error"):
            yield {"kind": "error", "code": "", "text": text}
        case Notice(text, kind):
            yield {"kind": "output" if kind == "output" else "note", "text": text}
        case Table(rows):
            yield {"kind": "table", "rows": rows}
        case Diff(text):
            yield {"kind": "diff", "text": text}
        case TurnEnd(code=code, text=text):
            if text:
                yield {"kind": "error" if code else "note", "code": code, "text": text}
            yield {"kind": "end", "usage": item.usage.to_json()}


def _of_call(call: Call) -> Frame:
    """The page makes a call's card from whichever of these comes first."""
    card = {"id": call.id, "name": call.name, "subject": call.subject, "arguments": call.arguments, "depth": call.depth}
    if call.status == "running":
        return {"kind": "child", **card, "session": call.child} if call.child else {"kind": "started", **card}
    text = call.text if call.summary is None else call.summary
    if len(text) > LONGEST_RESULT:
        text = f"{text[:LONGEST_RESULT]}\n… the log has {len(text) - LONGEST_RESULT:,} more characters"
    diff = str(call.meta.get("diff", "")) if call.summary is None else ""
    outcome = {"status": call.status, "failed": call.status == "failed", "text": text, "diff": diff}
    return {"kind": "result", **card, **outcome}


def of_ask(id: str, ask: Ask) -> Frame:
    if isinstance(ask, ApprovalRequest):
        plan = {"plan": pieces(ask.subject)} if ask.tool == "exit_plan_mode" else {}
        return {"id": id, "approval": asdict(ask) | plan}
    if isinstance(ask, Choice):
        return {"id": id, "choice": asdict(ask)}
    return {"id": id, "questions": [asdict(question) for question in ask]}
