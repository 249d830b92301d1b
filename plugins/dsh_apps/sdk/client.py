"""What the SDK server tells and asks its client."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from dsh_agent.seam import Progress
from dsh_approval.seam import Answer, ApprovalRequest, Denial, Question
from dsh_conversation.seam import (
    AddedContext,
    AgentUpdate,
    Call,
    Diff,
    ModelText,
    Notice,
    Signal,
    Table,
    TurnEnd,
    Update,
    UserMessage,
)
from dsh_llm.seam import Json, Message, ReasoningDelta, TextDelta, ToolCallDelta
from dsh_sessions.seam import Events, LogEvent
from dsh_wire.seam import RpcError

from ..stdio import Peer

_DELTAS = {TextDelta: "text", ReasoningDelta: "reasoning", ToolCallDelta: "tool-call"}


class Client:
    """The program at the other end, which is sent only what it has said that it understands."""

    def __init__(self, peer: Peer, capabilities: dict[str, bool]) -> None:
        self.peer = peer
        self.wants = {name for name, wanted in capabilities.items() if wanted}
        self._last_words: dict[str, str] = {}
        """Of each subagent at work."""

    def tell(self, session_id: str, update: Update) -> None:
        if isinstance(update, AgentUpdate):
            self._forward(update)
        elif self._wants_item(update) and (item := item_json(update)):
            self.peer.notify("session.item", {"sessionId": session_id, "item": item})
        elif isinstance(update, Notice) and update.kind == "warning" and "warnings" in self.wants:
            self.peer.notify("warning", {"message": update.text})

    def status(self, id: str, status: str) -> None:
        self.peer.notify("session.status", {"sessionId": id, "status": status})

    def _wants_item(self, update: Update) -> bool:
        of_dsh = isinstance(update, Notice | Table | Diff | Signal)
        return "items" in self.wants or (of_dsh and "commands" in self.wants)

    def _forward(self, update: AgentUpdate) -> None:
        id, event = update.session_id, update.event
        if isinstance(event, LogEvent):
            if update.parent and event.type == Events.TURN_START:
                self.peer.notify("subagent.started", {"parentSessionId": update.parent, "childSessionId": id})
                self.status(id, "running")
            self.peer.notify("session.event", {"sessionId": id, "event": event.to_json()})
            if update.parent:
                self._follow_subagent(id, update.parent, event)
        elif "deltas" in self.wants and isinstance(event, TextDelta | ReasoningDelta | ToolCallDelta):
            delta = {"sessionId": id, "kind": _DELTAS[type(event)], "index": event.index, "text": event.text}
            self.peer.notify("session.delta", delta)
        elif "items" in self.wants and isinstance(event, Progress):
            self.peer.notify("session.progress", {"sessionId": id, "callId": event.call_id, "text": event.text})

    def _follow_subagent(self, id: str, parent: str, event: LogEvent) -> None:
        if event.type == Events.ASSISTANT_MESSAGE and (text := Message.from_json(event.data["message"]).text):
            self._last_words[id] = text
        elif event.type == Events.TURN_END:
            reason, text = event.data["reason"]["kind"], self._last_words.pop(id, "")
            who = {"parentSessionId": parent, "childSessionId": id, "provider": "dsh", "agentId": id}
            outcome = {"status": "ok" if reason == "completed" else "error", "stopReason": reason}
            last = {"lastAssistantMessage": [{"type": "text", "text": text}]} if text else {}
            self.status(id, "idle")
            self.peer.notify("subagent.finished", {**who, **outcome, **last})

    async def approve(self, request: ApprovalRequest) -> Answer | Denial:
        params = {
            "sessionId": request.session_id,
            "callId": request.call_id,
            "tool": request.tool,
            "arguments": request.arguments,
            "subject": request.subject,
            "reason": request.reason,
            "escalation": request.escalation,
        }
        params |= {name: value for name in ("cwd", "prefix", "folder") if (value := getattr(request, name))}
        match await self._ask("approval/request", params):
            case {"answer": "once"}:
                return "once"
            case {"answer": "session"}:
                return "session"
            case {"answer": "prefix"} if request.prefix:
                return "prefix"
            case {"answer": "folder"} if request.folder:
                return "folder"
            case {"answer": "deny", "reason": str(reason)} if reason.strip():
                return Denial(reason)
        return "deny"

    async def ask(self, questions: Sequence[Question]) -> Sequence[str] | None:
        if "questions" not in self.wants:
            return None
        asked = [
            {"id": q.id, "question": q.question, "options": q.options, "multiSelect": q.multi_select} for q in questions
        ]
        match await self._ask("question/request", {"questions": asked}):
            case {"answers": list(answers)} if len(answers) == len(questions):
                return [str(answer) for answer in answers]
        return None

    async def choose(self, title: str, options: Sequence[str]) -> int | None:
        labels = tuple(f"{number}. {option}" for number, option in enumerate(options, 1))
        answers = await self.ask([Question("menu", title, labels)])
        return labels.index(answers[0]) if answers and answers[0] in labels else None

    async def _ask(self, method: str, params: Json) -> object:
        with suppress(RpcError):
            return await self.peer.ask(method, params, withdraw=self._withdraw)
        return None

    def _withdraw(self, id: object) -> None:
        self.peer.notify("request.cancelled", {"id": id})


def item_json(update: Update) -> Json | None:
    match update:
        case UserMessage(text):
            return {"type": "user", "text": text}
        case ModelText(text, reasoning):
            return {"type": "reasoning" if reasoning else "text", "text": text}
        case AddedContext(label, text):
            return {"type": "context", "label": label, "text": text}
        case Call(id=id, name=name, depth=depth, status=status, meta=meta):
            call = {"id": id, "callId": update.call_id, "tool": name, "input": update.input, "depth": depth}
            text = update.text if update.summary is None else update.summary
            return {"type": "call", **call, "status": status, "text": text, "meta": meta}
        case Notice(text, kind):
            return {"type": "notice", "kind": kind, "text": text}
        case Table(rows):
            return {"type": "table", "rows": rows, "text": update.text}
        case Diff(text):
            return {"type": "diff", "text": text}
        case TurnEnd(reason=reason, code=code, text=text):
            return {"type": "end", "reason": reason, "code": code, "text": text, "usage": update.usage.to_json()}
        case Signal("draft" | "rewound" as kind, text, images=images):
            blocks = [{"type": "image", "data": image.data, "mimeType": image.media_type} for image in images]
            return {"type": kind, "text": text, **({"images": blocks} if blocks else {})}
    return None
