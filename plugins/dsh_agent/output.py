"""Typed output: how a request asks for a value that fits a schema, and how the answer is judged."""

from __future__ import annotations

import re
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from pydantic_core import from_json

from dsh_llm.seam import Json, LlmError, Message, ModelInfo, Request, ToolCall, ToolSpec
from dsh_sessions.seam import Events
from dsh_tools.seam import ToolError, ToolResult

from .record import say
from .replay import seq_of, since
from .seam import Turn

TOOL = "final_result"
_FAULT = "output-fault"
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.S)


class Output:
    """The value that one turn must end with."""

    def __init__(self, turn: Turn, schema: Json) -> None:
        self._turn = turn
        self._schema = schema
        self._wrapped = schema.get("type") != "object"
        """Providers take only an object, so any other value travels as one's `value`."""

    def asked_for(self, request: Request, model: ModelInfo) -> Request:
        """*request*, held to the schema by the provider where it can be, and by a forced tool otherwise."""
        schema = _wrap(self._schema) if self._wrapped else self._schema
        history = self._turn.agent.session.history
        if history and history[-1][1].kind == _FAULT:  # it has finished its work, and needs only to put it in shape
            request = replace(request, tools=())
        if model.takes_schema(with_tools=bool(request.tools)):
            return replace(request, response_schema=schema)
        tool = ToolSpec(TOOL, "Send your reply to the user. Every reply must be sent with this tool.", schema)
        return replace(request, tools=(*request.tools, tool), tool_choice="required" if request.tools else tool)

    async def judge_call(self, call: ToolCall) -> ToolResult:
        fault = await self._judge(call.arguments)
        return ToolResult.error(f"{fault}\nCall {TOOL} again.") if fault else ToolResult.of("Accepted.")

    async def judge_text(self, text: str) -> bool:
        """Say whether an answer with no calls is the value. If it is not, the model is told why."""
        fenced = _FENCED.fullmatch(text)
        if not (fault := await self._judge(fenced[1] if fenced else text)):
            return True
        is_prose = not (fenced or text.lstrip().startswith(("{", "[")))
        advice = "Now give that same answer as JSON that fits the schema." if is_prose else f"{fault}\nAnswer again."
        say(self._turn.agent.session, Message.user(advice, _FAULT))
        return False

    @property
    def by_tool(self) -> bool:
        """Whether the last request asked for the value as a call."""
        header = Events.REQUEST_HEADER.last(self._turn.agent.session)
        return bool(header and any(tool["name"] == TOOL for tool in header["header"]["tools"]))

    def check_retries(self) -> None:
        """Raise `LlmError` if the model has had all its tries."""
        session = self._turn.agent.session
        if seq_of(session, Events.TURN_OUTPUT) < seq_of(session, Events.STEP_START):
            return  # the last step gave no output, so the count is as it was
        judged = map(Events.TURN_OUTPUT.of, since(session, Events.TURN_START))
        faults = [data["fault"] for data in judged if data and "fault" in data]
        if len(faults) > self._turn.spec.output_retries:
            raise LlmError("INVALID_OUTPUT", f"The model gave no valid output in {len(faults)} tries. {faults[-1]}")

    async def _judge(self, text: str) -> str:
        """Log the value in *text*, or else what is wrong with it, which is returned."""
        try:
            value = self._parse(text)
            if validate := self._turn.spec.validate:
                if isawaitable(validating := validate(value)):
                    await validating
            else:
                _validate(self._schema, value)
        except (ValueError, ToolError) as error:
            fault = f"That is not valid: {str(error)[:2000]}"
            self._turn.log(Events.TURN_OUTPUT, fault=fault)
            return fault
        self._turn.log(Events.TURN_OUTPUT, value=value)
        return ""

    def _parse(self, text: str) -> Any:
        try:
            value = from_json(text, allow_inf_nan=False)
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error}).") from None
        return value["value"] if self._wrapped and isinstance(value, dict) and value.keys() == {"value"} else value


def _wrap(schema: Json) -> Json:
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    value = {key: part for key, part in schema.items() if key not in (*shared, "$schema")}
    wrapper = {"type": "object", "properties": {"value": value}, "required": ["value"], "additionalProperties": False}
    return wrapper | shared


def _validate(schema: Json, value: Any) -> None:
    from jsonschema.validators import validator_for
    from referencing import Registry

    # An empty registry, since the default one would fetch whatever URL a `$ref` names.
    validator = validator_for(schema)(dict(schema), registry=Registry())
    if faults := [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]:
        raise ValueError("; ".join(faults[:10]))
