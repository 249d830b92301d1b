"""A conversation's items and questions, as the page's JSON.

What the user wrote, and what they are asked to approve, is sent exactly. All other text goes through `hide`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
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
from dsh_core import mask
from dsh_llm.seam import Block, Image

from ._hub import Frame
from ._markdown import Hide, pieces

LONGEST_RESULT = 50_000


def of_item(item: Item, hide: Hide) -> Iterator[Frame]:
    match item:
        case UserMessage():
            yield _of_user(item)
        case ModelText(text, reasoning=True):
            yield {"kind": "reasoning", "pieces": pieces(text, hide)}
        case ModelText(text):
            yield {"kind": "text", "pieces": pieces(text, hide), "source": hide(text)}
        case AddedContext(label, text):
            yield {"kind": "context", "label": label, "text": hide(text)}
        case Call():
            yield _of_call(item, hide)
        case Notice(text, "error"):
            yield {"kind": "error", "code": "", "text": mask(hide(text))}
        case Notice(text, "output"):
            yield {"kind": "output", "text": hide(text)}
        case Notice(text, kind):
            yield {"kind": "note", "text": mask(hide(text)), "warning": kind == "warning"}
        case Table(rows):
            yield {"kind": "table", "rows": [[hide(str(cell)) for cell in row] for row in rows]}
        case Diff(text):
            yield {"kind": "diff", "text": hide(text)}
        case TurnEnd(code=code, text=text):
            if text:
                yield {"kind": "error" if code else "note", "code": code, "text": mask(hide(text))}
            yield {"kind": "end", "reason": item.reason, "usage": item.usage.to_json(), "seconds": item.seconds}


def _of_user(message: UserMessage) -> Frame:
    text = message.text
    for block in reversed(message.content):
        if isinstance(block, Image):  # the picture takes the place of its description
            text = text.removesuffix(f"[{block.media_type}]").removesuffix("\n")
    return {"kind": "user", "text": text, "images": image_urls(message.content)}


def _of_call(call: Call, hide: Hide) -> Frame:
    """The page makes a call's card from whichever of these comes first."""
    given = call.input
    card = {
        "id": call.id,
        "name": call.name,
        "subject": hide(call.subject),
        "arguments": _fields(given if isinstance(given, dict) else {"arguments": call.arguments}, hide),
        "depth": call.depth,
        "caller": call.session_id,
    }
    if call.status == "running":
        return {"kind": "child", **card, "session": call.child} if call.child else {"kind": "started", **card}
    rendered = call.summary is not None
    text = hide(call.text if call.summary is None else call.summary)
    if len(text) > LONGEST_RESULT:
        text = f"{text[:LONGEST_RESULT]}\n… the log has {len(text) - LONGEST_RESULT:,} more characters"
    return {
        "kind": "result",
        **card,
        "status": call.status,
        "failed": call.status == "failed",
        "text": text,
        "rendered": rendered,
        "diff": "" if rendered else hide(str(call.meta.get("diff", ""))),
        "images": image_urls(call.content),
    }


def _fields(arguments: Mapping[str, object], hide: Hide = str) -> dict[str, str]:
    """Each as text, since a browser would round a long number."""
    return {
        name: hide(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))
        for name, value in arguments.items()
    }


def image_urls(content: Iterable[Block]) -> list[str]:
    return [f"data:{block.media_type};base64,{block.data}" for block in content if isinstance(block, Image)]


def of_ask(id: str, ask: Ask) -> Frame:
    if isinstance(ask, ApprovalRequest):
        plan = {"plan": pieces(ask.subject)} if ask.tool == "exit_plan_mode" else {}
        return {"id": id, "approval": asdict(ask) | {"arguments": _fields(ask.arguments)} | plan}
    if isinstance(ask, Choice):
        return {"id": id, "choice": asdict(ask)}
    return {"id": id, "questions": [asdict(question) for question in ask]}
