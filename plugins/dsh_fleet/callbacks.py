"""A program's own tools and its check of typed output. They stay in its process, and the worker calls back."""

from __future__ import annotations

from dataclasses import replace
from inspect import isawaitable
from typing import Any
from uuid import uuid4

import anyio

from dsh_agent.seam import TurnSpec
from dsh_core import Flag, mask
from dsh_llm.seam import Json, LlmError, Message, ToolSpec
from dsh_sessions.seam import Session, flush
from dsh_tools.seam import Invocation, Tool, ToolError, ToolResult

from .events import CALLBACK, Callback


def describe(spec: TurnSpec) -> Json:
    """What a worker must know of the code in *spec*, to stand in for it."""
    tools = []
    for tool in spec.tools:
        name = tool.spec.name
        if tool.subject or tool.offered or tool.escalates:
            raise TypeError(
                f"The tool {name!r} has subject, offered or escalates, which a worker cannot ask this process about. "
                "Mount it as a row on the workers."
            )
        offered = {"name": name, "description": tool.spec.description, "parameters": tool.spec.parameters}
        tools.append({"spec": offered, "kind": tool.kind, "parallel": tool.parallel, "confirm": tool.confirm})
    return ({"tools": tools} if tools else {}) | ({"validate": True} if spec.validate else {})


async def check_output(spec: TurnSpec, value: object) -> Json:
    """The client's reply to a callback that names no tool."""
    try:
        if spec.validate and isawaitable(validating := spec.validate(value)):
            await validating
    except (ValueError, ToolError) as error:
        return {"fault": mask(str(error))}
    except Exception as error:
        return {"failure": mask(f"The check of the output failed with {type(error).__name__}: {error}")}
    return {}


async def run_tool(tool: Tool, call: Invocation) -> Json:
    """The client's reply to a callback that names *tool*."""
    try:
        result = await tool.run(call)
    except ToolError as error:
        result = ToolResult.error(str(error))
    except Exception as error:
        result = ToolResult.error(mask(f"{call.name} failed with {type(error).__name__}: {error}"))
    return {"message": Message("tool", result.content, is_error=result.is_error).to_json(), "meta": result.meta}


class StandIns:
    """The worker's side, for one session."""

    def __init__(self, session: Session, patience: float) -> None:
        self._session = session
        self._patience = patience
        self._replied: dict[str, Flag] = {}
        self._replies: dict[str, Json] = {}

    def spec(self, prompt: Json) -> TurnSpec:
        """The code of the turn that answers *prompt*, which is as a receipt has it."""

        async def run(call: Invocation) -> ToolResult:
            reply = await self._call(prompt["id"], dict(call.arguments), tool=call.name, callId=call.call_id)
            if reply is None:
                raise ToolError(f"The program that has {call.name} did not answer. The call may have run.")
            message = Message.from_json(reply["message"])
            return ToolResult(message.content, message.is_error, reply["meta"])

        async def validate(value: object) -> None:
            reply = await self._call(prompt["id"], value)
            if reply is None or "failure" in reply:
                gone = "The program that checks this turn's output did not answer."
                raise LlmError("UNAVAILABLE", reply["failure"] if reply else gone)
            if "fault" in reply:
                raise ValueError(reply["fault"])

        tools = [
            Tool(ToolSpec(**tool["spec"]), run, tool["kind"], tool["parallel"], confirm=tool["confirm"])
            for tool in prompt.get("tools", ())
        ]
        spec = TurnSpec(tools=tools)
        return replace(spec, validate=validate) if prompt.get("validate") else spec

    def reply(self, id: str, reply: Json) -> None:
        if id in self._replied:  # else its call was given up, or made by a worker that died
            self._replies[id] = reply
            self._replied[id].set()

    async def _call(self, message_id: str, value: object, **of_tool: Any) -> Json | None:
        id = uuid4().hex
        self._replied[id] = Flag()
        try:
            callback: Callback = {"id": id, "messageId": message_id, "value": value}
            self._session.append(CALLBACK, {**callback, **of_tool})
            await flush(self._session)
            with anyio.move_on_after(self._patience):
                await self._replied[id].wait()
            return self._replies.pop(id, None)
        finally:
            del self._replied[id]
