"""Asking the person at an editor: approvals, the model's questions, and menus."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from secrets import token_hex

from dsh_approval.seam import Answer, ApprovalRequest, Question
from dsh_llm.seam import Json
from dsh_wire.seam import RpcError

from ..stdio import Peer


class Questions:
    def __init__(
        self, peer: Peer, session_id: str, has_forms: bool, describe: Callable[[ApprovalRequest], Json]
    ) -> None:
        self._peer, self._session_id = peer, session_id
        self._has_forms = has_forms
        self._describe = describe

    async def approve(self, request: ApprovalRequest) -> Answer:
        call = self._describe(request)
        offered: dict[Answer, str] = {"once": "Allow"}
        if call["kind"] != "switch_mode":
            offered["session"] = "Allow this same call for the session"
        if request.prefix:
            offered["prefix"] = f"Allow commands that start with `{request.prefix}` for the session"
        if request.folder:
            offered["folder"] = f"Allow the folder {request.folder} for the session"
        options = [
            {"optionId": id, "name": name, "kind": "allow_once" if id == "once" else "allow_always"}
            for id, name in offered.items()
        ]
        picked = await self._pick(call, [*options, {"optionId": "deny", "name": "Reject", "kind": "reject_once"}])
        answer: Answer = next((answer for answer in offered if answer == picked), "deny")
        if answer != "deny":
            self._set_status(call, "in_progress")
        return answer

    async def ask(self, questions: Sequence[Question]) -> Sequence[str] | None:
        """An editor without forms can only be asked to pick one of some options."""
        if self._has_forms:
            return await self._fill_form(questions)
        if not all(question.options for question in questions):
            return None
        picks = [await self.choose(question.question, question.options) for question in questions]
        return [
            "(The user chose not to answer.)" if index is None else question.options[index]
            for question, index in zip(questions, picks, strict=True)
        ]

    async def choose(self, title: str, options: Sequence[str]) -> int | None:
        call = {"toolCallId": f"question-{token_hex(6)}", "title": title, "kind": "other", "status": "pending"}
        ids = [str(index) for index in range(len(options))]
        choices = [{"optionId": id, "name": name, "kind": "allow_once"} for id, name in zip(ids, options, strict=True)]
        picked = await self._pick(call, [*choices, {"optionId": "skip", "name": "Skip", "kind": "reject_once"}])
        self._set_status(call, "completed")
        return ids.index(picked) if picked in ids else None

    async def _pick(self, call: Json, options: Sequence[Json]) -> str | None:
        params = {"sessionId": self._session_id, "toolCall": call, "options": options}
        with suppress(RpcError):
            match await self._peer.ask("session/request_permission", params):
                case {"outcome": {"outcome": "selected", "optionId": str(picked)}}:
                    return picked
        return None

    async def _fill_form(self, questions: Sequence[Question]) -> Sequence[str] | None:
        fields = {
            question.id: {"type": "string", "title": question.question, "description": " / ".join(question.options)}
            for question in questions
        }
        form = {"mode": "form", "requestedSchema": {"type": "object", "properties": fields}}
        params = {"sessionId": self._session_id, "message": "The agent has a question.", **form}
        with suppress(RpcError):
            match await self._peer.ask("elicitation/create", params):
                case {"action": "accept", "content": dict(content)}:
                    return [str(content.get(question.id, "")) for question in questions]
        return None

    def _set_status(self, call: Json, status: str) -> None:
        update = {"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status}
        self._peer.notify("session/update", {"sessionId": self._session_id, "update": update})
