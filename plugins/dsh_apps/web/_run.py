"""A turn under way, with what a page that joins it late needs: the text so far, and the questions that wait."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from secrets import token_hex
from typing import Any, get_args

from dsh_agent.seam import Agent, AgentEvent
from dsh_approval.seam import Answer, ApprovalRequest, Question
from dsh_llm.seam import BlockStart, ReasoningDelta, TextDelta
from dsh_sessions.seam import LogEvent

from ._hub import Frame, Refused
from ._markdown import pieces


@dataclass(slots=True, eq=False)
class Run:
    wake: Callable[[], None]
    agent: Agent | None = None
    over: bool = False
    generation: int = 0
    """The one that the model's answer is streaming on, or 0."""
    doing: str = "Working"
    waiting: list[tuple[str, str]] = field(default_factory=list)
    """The id and text of each steering message that is not yet logged."""
    _draft: dict[str, list[str]] = field(default_factory=dict)
    _rendered: list[Frame] | None = None
    asks: dict[str, tuple[Frame, asyncio.Future[Any]]] = field(default_factory=dict)

    def hear(self, event: AgentEvent) -> None:
        if isinstance(event, TextDelta | ReasoningDelta):
            kind, self.doing = ("text", "Writing") if isinstance(event, TextDelta) else ("reasoning", "Thinking")
            self._draft.setdefault(kind, []).append(event.text)
            self._rendered = None
        elif isinstance(event, BlockStart) and event.kind == "tool-call":
            self.doing = f"Calling {event.name}"
        elif isinstance(event, LogEvent):
            if event.type in ("assistant/message", "llm/retry", "step/start", "step/end", "turn/end"):
                self._draft, self._rendered, self.doing = {}, None, "Working"
            if event.type in ("step/start", "assistant/message", "step/end"):
                self.generation = event.data.get("generation", 0)
            elif event.type == "user/message":
                self.waiting = [(id, text) for id, text in self.waiting if id != event.data["id"]]
            elif event.type == "compaction/start":
                self.doing = "Compacting"
            elif event.type == "turn/end":
                self.over = True
        self.wake()

    def draft(self) -> list[Frame]:
        if self._rendered is None:
            self._rendered = [{"kind": kind, "pieces": pieces("".join(parts))} for kind, parts in self._draft.items()]
        return self._rendered

    async def approve(self, request: ApprovalRequest) -> Answer:
        plan = {"plan": pieces(request.subject)} if request.tool == "exit_plan_mode" else {}
        answer: Answer = await self._put({"approval": asdict(request) | plan})
        return answer

    async def ask(self, questions: Sequence[Question]) -> Sequence[str] | None:
        answers: list[str] = await self._put({"questions": [asdict(question) for question in questions]})
        return answers

    def answer(self, id: str, answer: str | list[str]) -> None:
        shown, future = self.asks.get(id, ({}, None))
        if future is None or future.done():
            raise Refused("That question is no longer waiting.")
        if "approval" in shown and answer not in get_args(Answer):
            raise Refused(f"An approval is answered with one of: {', '.join(get_args(Answer))}.")
        if "questions" in shown and not (isinstance(answer, list) and len(answer) == len(shown["questions"])):
            raise Refused("Give one answer for each question.")
        future.set_result(answer)

    async def _put(self, shown: Frame) -> Any:
        id, future = token_hex(8), asyncio.get_running_loop().create_future()
        self.asks[id] = {"id": id, **shown}, future
        self.wake()
        try:
            return await future
        finally:
            del self.asks[id]
            self.wake()
