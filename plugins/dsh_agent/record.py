"""How a turn is written to its log, in DSH's event shapes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from dsh_llm.seam import (
    Block,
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
from dsh_sessions.seam import Session
from dsh_tools.seam import ToolResult

from .seam import Ending, Turn

NOT_STARTED = ToolResult.error("The turn ended before this call started. It did not run.")
INTERRUPTED = ToolResult.error("This call was interrupted, and may have partly run.")


def log_settings(turn: Turn, request: Request) -> None:
    """Log whatever differs from the last request, messages aside. The model is told of changed tools."""
    session = turn.agent.session
    last = session.last("system/message")
    if request.system != (Message.from_json(last.data["message"]).text if last else ""):
        turn.log("system/message", message=Message("system", (Text(request.system),), kind="system-prompt").to_json())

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
    last = session.last("request/header")
    if last and last.data["header"] == header:
        return
    if last:
        before = [tool["name"] for tool in last.data["header"].get("tools", ())]
        now = {tool.name for tool in request.tools}
        added = (ToolAddition(t.name, t.description, t.parameters) for t in request.tools if t.name not in before)
        changes: tuple[Block, ...] = (*(ToolRemoval(name) for name in before if name not in now), *added)
        if changes:
            turn.log("developer/message", message=Message("developer", changes, kind="tool-change").to_json())
    session.append("request/header", {"header": header, "reason": "change" if last else "initial"})


def first_tools(session: Session) -> tuple[ToolSpec, ...]:
    """The tools as they were before the first change that the history still shows."""
    if not session.last("developer/message"):
        return ()
    change = next((seq for seq, message in session.history if message.role == "developer"), 0)
    for event in reversed(session.events if change else ()):
        if event.seq < change and event.type == "request/header":
            tools = event.data["header"].get("tools", ())
            return tuple(ToolSpec(tool["name"], tool["description"], tool["parameters"]) for tool in tools)
    return ()


def log_model(turn: Turn, model: ModelInfo) -> None:
    data = {"provider": model.provider, "model": model.id, "contextWindow": model.context_window}
    last = turn.agent.session.last("request/context")
    if not last or last.data != data:
        turn.agent.session.append("request/context", data)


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
        turn.log("assistant/message", message=message.to_json(), usage=reply.usage.to_json(), **flags)
    return message


def log_result(turn: Turn, call: ToolCall, result: ToolResult) -> None:
    message = Message("tool", result.content, kind="tool", tool_call_id=call.id, is_error=result.is_error)
    turn.log("tool/result", message=message.to_json(), **({"meta": result.meta} if result.meta else {}))


def undelivered(session: Session) -> list[Message]:
    """The steering messages that a killed process had accepted, and not yet given to the model."""
    waiting: dict[str, Message] = {}
    for event in session.events if session.last("agent/steered") else ():
        if event.type == "agent/steered":
            with suppress(LookupError, TypeError, AttributeError):  # a damaged line costs only itself
                message = Message.from_json(event.data["message"])
                waiting[message.id] = message
        elif event.type == "user/message":
            waiting.pop(event.data["id"], None)
        elif event.type == "session/rewind":
            waiting.clear()
    return list(waiting.values())


def close_turn(turn: Turn, ending: Ending, inbox: list[Message]) -> None:
    """Answer every open call, log what was still waiting in *inbox*, and end the step and the turn.

    It writes only what the log lacks, so it can be tried again.
    """
    session = turn.agent.session
    if not _is_open(turn, "turn"):
        return
    if _is_open(turn, "step"):
        for call, started in _open_calls(turn):
            log_result(turn, call, INTERRUPTED if started else NOT_STARTED)
        turn.log("step/end")
    while inbox:
        session.append("user/message", inbox[0].to_json())
        del inbox[0]
    reason: dict[str, Json | str] = {"kind": ending}
    if ending == "aborted":
        reason["reason"] = {"kind": "user"}
    elif error := turn.error:
        status = {"status": error.status} if error.status else {}
        reason["error"] = {"message": str(error), "code": error.code, **status}
    session.append("turn/end", {"turn": turn.number, "reason": reason, "usage": turn.usage.to_json()})


def _is_open(turn: Turn, what: str) -> bool:
    start, end = (turn.agent.session.last(f"{what}/{edge}") for edge in ("start", "end"))
    return start is not None and start.data["turn"] == turn.number and (end is None or end.seq < start.seq)


def _open_calls(turn: Turn) -> list[tuple[ToolCall, bool]]:
    started, answered = set(), set()
    for event in reversed(turn.agent.session.events):
        if event.type == "tool/call":
            started.add(event.data["callId"])
        elif event.type == "tool/result":
            answered.add(event.data["message"]["toolCallId"])
        elif event.type == "assistant/message":
            calls = Message.from_json(event.data["message"]).tool_calls
            return [(call, call.id in started) for call in calls if call.id not in answered]
        elif event.type == "step/start":
            break
    return []
