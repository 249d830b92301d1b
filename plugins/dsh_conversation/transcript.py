"""A session's events as items."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dsh_core import command_name
from dsh_llm.seam import File, Image, Json, Message, Reasoning, Text, ToolCall, Usage
from dsh_sessions.seam import Events, History, LogEvent

from .seam import AddedContext, Call, Item, ModelText, Notice, TurnEnd, UserMessage
from .seam.items import CallStatus

SHELL = "user-shell"
"""The kind of message that tells the model of a command that the user ran."""
ENDINGS = {
    "aborted": "Stopped.",
    "interrupted": "The turn was cut off when dsh ended.",
    "max-tokens": "The answer reached the model's output limit. Ask it to go on, or raise maxTokens.",
    "blocked": "The provider's content filter stopped the answer.",
}
_FOR_THE_MODEL = ("checkpoints", "rewind")
"""Notices of what the user has just done, and been told of in other words."""
_BY_APPROVAL: dict[str, CallStatus] = {"rejected": "denied", "unavailable": "denied", "cancelled": "not-run"}
_BY_OUTCOME: dict[str, CallStatus] = {"denied": "denied", "not-started": "not-run", "cancelled": "interrupted"}
_BY_ERROR: dict[str, CallStatus] = {"TOOL_NOT_STARTED": "not-run", "TOOL_OUTCOME_UNKNOWN": "interrupted"}


class Transcript:
    """Takes the events of one session in order."""

    def __init__(self, session_id: str, depth: int = 0) -> None:
        self.running: dict[str, Call] = {}
        """By `call_id`."""
        self._session_id = session_id
        self.depth = depth
        self._asked_for: dict[str, ToolCall] = {}
        self._refused: dict[str, CallStatus] = {}
        self._noticed: set[str] = set()
        self._turn_began: int | None = None

    def add(self, event: LogEvent) -> list[Item]:
        try:
            return list(self._items(event))
        except (LookupError, TypeError, ValueError, AttributeError):  # anyone may append to a log, or import one
            return [Notice(f"Event {event.seq} ({event.type}) cannot be shown.", "warning")]

    def _items(self, event: LogEvent) -> Iterator[Item]:
        data = event.data
        if event.replaces:  # a summary is for the model, and the user keeps what it stands for
            return
        if message := History.message(event):
            yield from self._said(message, event)
        match event.type:
            case Events.TURN_START:
                self._turn_began = event.time
            case Events.TOOL_CALL:
                call = self._call(event, ToolCall(data["callId"], data["name"], data["arguments"]))
                self.running[call.call_id] = call
                yield call
            case Events.SUBAGENT_START if data["callId"] in self.running:
                call = replace(self.running[data["callId"]], child=data["childSessionId"])
                self.running[call.call_id] = call
                yield call
            case Events.APPROVAL_DECIDED if data["outcome"] in _BY_APPROVAL:
                self._refused[data["callId"]] = _BY_APPROVAL[data["outcome"]]
            case Events.NOTICE if data["message"]["source"].get("kind") not in _FOR_THE_MODEL:
                notice = Message.from_json(data["message"])
                self._noticed.add(notice.id)
                yield Notice(notice.text, "output" if notice.kind == SHELL else "info")
            case Events.REQUEST_CONTEXT if data.get("imagesLeftOut"):
                left_out = f"{data['provider']}/{data['model']} is not known to see images, so they were left out."
                yield Notice(f"{left_out} `{command_name()} models --vision` lists models that do.", "warning")
            case Events.LLM_RETRY:
                if data.get("abandoned"):
                    yield Notice("That answer broke off, and is abandoned.", "abandoned")
                yield Notice(data.get("text", "The request is being tried again."), "warning")
            case Events.COMPACTION_END if "error" not in data:
                yield Notice("The older history is now a summary.", "info")
            case Events.COMPACTION_END if self._turn_began:  # between turns, whoever asked for it gets the error
                yield Notice(f"The history could not be compacted: {data['error']}", "warning")
            case Events.TURN_END:
                began, self._turn_began = self._turn_began or event.time, None
                self.running.clear()
                yield _turn_end(data, (event.time - began) / 1000)

    def _said(self, message: Message, event: LogEvent) -> Iterator[Item]:
        if message.role == "assistant":
            self._asked_for = {call.id: call for call in message.tool_calls}
            for block in message.content:
                if isinstance(block, Text | Reasoning) and block.text.strip():
                    yield ModelText(block.text, isinstance(block, Reasoning))
        elif message.role == "tool":
            yield from self._result(message, event)
        elif message.role == "user" and message.kind in ("", "user"):
            yield from _from_user(message)
        elif message.role == "user" and message.id not in self._noticed:
            yield AddedContext(message.kind.replace("-", " "), message.text)

    def _result(self, result: Message, event: LogEvent) -> Iterator[Call]:
        id, meta = result.tool_call_id, event.data.get("meta") or {}
        code = event.data.get("error", {}).get("code", "")
        status = self._refused.pop(id, None) or _BY_OUTCOME.get(str(meta.get("outcome"))) or _BY_ERROR.get(code)
        if call := self.running.pop(id, None):
            status = status or ("failed" if result.is_error or meta.get("exitCode") else "done")
        elif id in self._asked_for:
            call, status = self._call(event, self._asked_for[id]), "not-run"
        else:
            return
        yield replace(call, status=status, content=result.content, is_error=result.is_error, meta=meta)

    def _call(self, event: LogEvent, call: ToolCall) -> Call:
        prefix = f"{self._session_id}-" if self.depth else ""
        return Call(
            id=f"{prefix}{event.seq}-{call.id}",
            call_id=call.id,
            session_id=self._session_id,
            name=call.name,
            arguments=call.arguments,
            depth=self.depth,
        )


def _from_user(message: Message) -> Iterator[Item]:
    match message.content:
        case Text(typed), Text(added), *_ if typed.startswith("/"):  # a skill
            yield UserMessage(typed, message.content)
            yield AddedContext(typed.split()[0], added.lstrip())
        case Text(typed), File(), *_:  # its text names the files
            yield UserMessage(typed, message.content)
        case _:
            shown = (block for block in message.content if isinstance(block, Text | Image | File))
            yield UserMessage("\n".join(map(_in_words, shown)), message.content)


def _in_words(block: Text | Image | File) -> str:
    if isinstance(block, Text):
        return block.text
    return f"[{block.path if isinstance(block, File) else block.media_type}]"


def _turn_end(data: Json, seconds: float) -> TurnEnd:
    reason, error = data["reason"]["kind"], data["reason"].get("error", {})
    return TurnEnd(
        reason=reason,
        text=error.get("message") or ENDINGS.get(reason, ""),
        code=error.get("code", ""),
        usage=Usage.from_json(data.get("usage", {})),
        seconds=seconds,
    )
