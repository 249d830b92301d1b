"""How a turn is written to its log, in DSH's event shapes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dsh_llm.seam import (
    Block,
    Image,
    Json,
    Message,
    ModelInfo,
    Reasoning,
    Reply,
    Request,
    Text,
    ToolAddition,
    ToolCall,
    ToolRemoval,
    ToolSpec,
)
from dsh_sessions.seam import Events, Session
from dsh_tools.seam import ToolResult

from .replay import open_step, typed_output
from .seam import AGENT_STATE, Ending, Turn

NOT_STARTED = replace(
    ToolResult.error("The turn ended before this call started. It did not run."), meta={"outcome": "not-started"}
)
INTERRUPTED = replace(
    ToolResult.error("This call was interrupted, and may have partly run."), meta={"outcome": "cancelled"}
)
_UNFINISHED = {"not-started": "TOOL_NOT_STARTED", "cancelled": "TOOL_OUTCOME_UNKNOWN"}


def log_settings(turn: Turn, request: Request) -> None:
    """Log whatever differs from the last request, messages aside. The model is told of changed tools."""
    session = turn.agent.session
    last = session.last(Events.SYSTEM_MESSAGE)
    if request.system != (Message.from_json(last.data["message"]).text if last else ""):
        turn.log(
            Events.SYSTEM_MESSAGE, message=Message("system", (Text(request.system),), kind="system-prompt").to_json()
        )

    config = {
        "provider": request.provider,
        "model": request.model,
        "maxTokens": request.max_tokens,
        "reasoningEffort": request.reasoning_effort,
        "temperature": request.temperature,
    }
    header = {
        "config": {name: value for name, value in config.items() if value is not None},
        "tools": [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools],
    }
    last = session.last(Events.REQUEST_HEADER)
    if last and last.data["header"] == header:
        return
    if last:
        before = [tool["name"] for tool in last.data["header"].get("tools", ())]
        now = {tool.name for tool in request.tools}
        added = (ToolAddition(t.name, t.description, t.parameters) for t in request.tools if t.name not in before)
        changes: tuple[Block, ...] = (*(ToolRemoval(name) for name in before if name not in now), *added)
        if changes:
            turn.log(Events.DEVELOPER_MESSAGE, message=Message("developer", changes, kind="tool-change").to_json())
    session.append(Events.REQUEST_HEADER, {"header": header, "reason": "change" if last else "initial"})


def first_tools(session: Session) -> tuple[ToolSpec, ...]:
    """The tools as they were before the first change that the history still shows."""
    if not session.last(Events.DEVELOPER_MESSAGE):
        return ()
    change = next((seq for seq, message in session.history if message.role == "developer"), 0)
    for event in reversed(session.events if change else ()):
        if event.seq < change and event.type == Events.REQUEST_HEADER:
            tools = event.data["header"].get("tools", ())
            return tuple(ToolSpec(tool["name"], tool["description"], tool["parameters"]) for tool in tools)
    return ()


def log_model(turn: Turn, model: ModelInfo, messages: Sequence[Message]) -> None:
    data = {"provider": model.provider, "model": model.id, "contextWindow": model.context_window}
    if not model.vision and (images := [b for message in messages for b in message.content if type(b) is Image]):
        data["imagesLeftOut"] = len(images)
    last = turn.agent.session.last(Events.REQUEST_CONTEXT)
    if not last or last.data != data:
        turn.agent.session.append(Events.REQUEST_CONTEXT, data)


def log_reply(turn: Turn, reply: Reply, whole: bool) -> Message:
    """Log an answer. Of one that was cut short only the words are kept: its calls may be incomplete."""
    message = replace(reply.message, kind="model")
    turn.spend(reply.usage)
    turn.text = message.text or turn.text
    if not whole:
        words = tuple(block for block in message.content if isinstance(block, Text | Reasoning) and block.text)
        message = replace(message, content=words)
    if whole or message.content:
        flags = {} if whole else {"interrupted": True}
        turn.log(Events.ASSISTANT_MESSAGE, message=message.to_json(), usage=reply.usage.to_json(), **flags)
    return message


def log_result(turn: Turn, call: ToolCall, result: ToolResult) -> None:
    message = Message("tool", result.content, kind="tool", tool_call_id=call.id, is_error=result.is_error)
    details: dict[str, Json] = {"meta": result.meta} if result.meta else {}
    if code := _UNFINISHED.get(str((result.meta or {}).get("outcome"))):
        details["error"] = {"name": "Interrupted", "code": code}
    turn.log(Events.TOOL_RESULT, message=message.to_json(), **details)


def say(session: Session, message: Message) -> None:
    Events.USER_MESSAGE.append(session, message.to_json())


def deliver(session: Session) -> None:
    """Give the model the steering messages and notices that wait for it."""
    for message in list(AGENT_STATE.of(session).inbox.values()):
        say(session, message)


def withdraw_questions(session: Session, ids: Iterable[str]) -> None:
    if ids := list(ids):
        Events.QUESTION_WITHDRAWN.append(session, {"ids": ids})


def close_step(turn: Turn) -> None:
    """Answer the open calls and end the step, if one is open. It writes only what the log lacks."""
    session = turn.agent.session
    if step := open_step(session):
        withdraw_questions(session, (id for id, asked in AGENT_STATE.of(session).questions.items() if asked.call_id))
        for call in step.unanswered:
            log_result(turn, call, INTERRUPTED if step.has_acted(call) else NOT_STARTED)
        turn.log(Events.STEP_END)


def log_end(turn: Turn, ending: Ending) -> None:
    reason: dict[str, Json | str] = {"kind": ending}
    if ending == "aborted":
        reason["reason"] = {"kind": "user"}
    elif error := turn.error:
        status = {"status": error.status} if error.status else {}
        reason["error"] = {"message": str(error), "code": error.code, **status}
    output = typed_output(turn.agent.session) if ending == "completed" else None
    data = {"turn": turn.number, "reason": reason, "usage": turn.usage.to_json()}
    turn.agent.session.append(Events.TURN_END, {**data, "output": output["value"]} if output else data)
