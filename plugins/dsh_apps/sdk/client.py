"""What the SDK server tells and asks its client."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from dsh_agent.seam import AgentEvent, Turn
from dsh_approval.seam import Answer, ApprovalRequest, Question
from dsh_llm.seam import Json, ReasoningDelta, TextDelta, ToolCallDelta
from dsh_sessions.seam import LogEvent

from ..jsonrpc import Peer, RpcError

_DELTAS = {TextDelta: "text", ReasoningDelta: "reasoning", ToolCallDelta: "tool-call"}


class Client:
    """The program at the other end, which is sent only what it has said that it understands."""

    def __init__(self, peer: Peer, capabilities: dict[str, bool]) -> None:
        self.peer = peer
        self.wants = {name for name, wanted in capabilities.items() if wanted}

    def forward(self, id: str, event: AgentEvent) -> None:
        if isinstance(event, LogEvent):
            self.peer.notify("session.event", {"sessionId": id, "event": event.to_json()})
        elif "deltas" in self.wants and isinstance(event, TextDelta | ReasoningDelta | ToolCallDelta):
            delta = {"sessionId": id, "kind": _DELTAS[type(event)], "index": event.index, "text": event.text}
            self.peer.notify("session.delta", delta)

    def status(self, id: str, status: str) -> None:
        self.peer.notify("session.status", {"sessionId": id, "status": status})

    def follow(self, turn: Turn, parent: str) -> None:
        """Report a subagent's turn, which has just begun."""
        agent, session = turn.agent, turn.agent.session
        link = {"parentSessionId": parent, "childSessionId": agent.id}

        def hear(event: AgentEvent) -> None:
            self.forward(agent.id, event)
            if isinstance(event, LogEvent) and event.type == "turn/end":
                stop()
                reason = event.data["reason"]["kind"]
                outcome = {"status": "ok" if reason == "completed" else "error", "stopReason": reason}
                last = {"lastAssistantMessage": [{"type": "text", "text": turn.text}]} if turn.text else {}
                self.status(agent.id, "idle")
                self.peer.notify("subagent.finished", {**link, "provider": "dsh", "agentId": agent.id} | outcome | last)

        self.peer.notify("subagent.started", link)
        self.status(agent.id, "running")
        start = session.last("turn/start")
        for event in session.events:
            if start and event.seq >= start.seq:
                self.forward(agent.id, event)
        stop = agent.subscribe(hear)

    async def approve(self, request: ApprovalRequest) -> Answer:
        params = {
            "sessionId": request.session_id,
            "callId": request.call_id,
            "tool": request.tool,
            "arguments": request.arguments,
            "subject": request.subject,
            "reason": request.reason,
            "escalation": request.escalation,
        }
        match await self._ask("approval/request", params):
            case {"answer": "once"}:
                return "once"
            case {"answer": "session"}:
                return "session"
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

    async def _ask(self, method: str, params: Json) -> object:
        with suppress(RpcError):
            return await self.peer.request(method, params, withdrawn="request.cancelled")
        return None
