"""The way from a model's call to its result: parse, rewrite, approve, run, post-process."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from pydantic_core import from_json

from dsh_approval.seam import APPROVAL, ApprovalRequest
from dsh_core import Context, Generation, plugin
from dsh_llm.seam import Json, Text, ToolCall
from dsh_sandbox.seam import MODES, Mode, SandboxError
from dsh_sessions.seam import SessionError

from .seam import EXECUTE, PIPELINE, POST_EXECUTE, PRE_EXECUTE, TOOLS, Caller, Invocation, Tool, ToolError, ToolResult

T = TypeVar("T")


@plugin(provides=[PIPELINE])
def pipeline(ctx: Context) -> None:
    """Runs the model's tool calls."""
    ctx.provide(PIPELINE, _Pipeline())


class _Pipeline:
    def available(self, gen: Generation, caller: Caller) -> Mapping[str, Tool]:
        return {
            name: tool
            for name, tool in gen.contributions(TOOLS).items()
            if (caller.tools is None or name in caller.tools) and (tool.offered is None or tool.offered(gen, caller))
        }

    async def execute(self, gen: Generation, call: ToolCall, caller: Caller) -> ToolResult:
        if caller.cancel:
            return ToolResult.error("Cancelled before it started.")
        result = ToolResult.error("Cancelled. It may have partly run.")
        async with anyio.create_task_group() as tasks:

            async def watch() -> None:
                await caller.cancel.wait()
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch)
            try:
                result = await self._process(Invocation(call.id, call.name, _parse(call), caller, gen))
            except (Exception, SystemExit) as error:
                result = _failure(call.name, error)
            tasks.cancel_scope.cancel()
        content = tuple(Text(_encodable(b.text)) if isinstance(b, Text) else b for b in result.content)
        return ToolResult(content or (Text("(no output)"),), result.is_error, _encodable(result.meta))

    async def _process(self, asked: Invocation) -> ToolResult:
        async def pass_call(call: Invocation) -> Invocation:
            return call

        async def pass_result(call: Invocation, result: ToolResult) -> ToolResult:
            return _expect(result, ToolResult, f"The tool {call.name!r} or a listener")

        async def run(call: Invocation) -> ToolResult:
            call = call if call is admitted else await self._admit(call)
            return await self._find(call).run(call)

        gen = asked.gen
        self._find(asked)
        rewritten = await gen.waterfall(PRE_EXECUTE, asked, inner=pass_call)
        admitted = await self._admit(_expect(rewritten, Invocation, f"A listener of {PRE_EXECUTE}"))
        try:
            result = await gen.waterfall(EXECUTE, admitted, inner=run)
        except (Exception, SystemExit) as error:
            result = _failure(admitted.name, error)
        result = await gen.waterfall(POST_EXECUTE, admitted, result, inner=pass_result)
        return _expect(result, ToolResult, f"A listener of {POST_EXECUTE}")

    def _find(self, call: Invocation) -> Tool:
        tools = self.available(call.gen, call.caller)
        if call.name not in tools:
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(tools) or 'none'}.")
        return tools[call.name]

    async def _admit(self, call: Invocation) -> Invocation:
        """*call* with the access that it was granted. Raises `ToolError` if it may not run."""
        tool, caller, call = self._find(call), call.caller, replace(call, escalation=None)
        if tool.check:
            tool.check(call.arguments)
        approval = call.gen.get(APPROVAL)
        if approval is None:
            raise ToolError("No row decides on tool calls, so none can run. Enable the row 'approval'.")
        escalation = _escalation(call) if tool.escalates else None
        subject = _encodable(tool.subject(call)) if tool.subject else ""
        reason = str(call.arguments["justification"]) if escalation else ""
        session = caller.session
        request = ApprovalRequest(session.info.id, call.call_id, call.name, call.arguments, subject, reason, escalation)
        decision = await approval.decide(request, session, caller.answerer)
        if not decision.allowed:
            raise ToolError(decision.reason or "The call was not approved.")
        return replace(call, escalation=escalation)


def _parse(call: ToolCall) -> Json:
    try:
        arguments = from_json(call.arguments.strip().encode(errors="replace") or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise ToolError(f"The arguments for {call.name} are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise ToolError(f"The arguments for {call.name} must be a JSON object.")
    return arguments


def _escalation(call: Invocation) -> Mode | None:
    """The mode that *call* asks for, if that is looser than the one it has."""
    wanted: Mode | None = call.arguments.get("sandbox_permissions")
    if not wanted:
        return None
    if wanted not in MODES:
        raise ToolError(f"sandbox_permissions must be {' or '.join(MODES[1:])}.")
    if MODES.index(wanted) <= MODES.index(call.policy().mode):
        return None
    if (ceiling := call.caller.ceiling) and MODES.index(wanted) > MODES.index(ceiling):
        raise ToolError(f"This agent can have no more than {ceiling} access, so it cannot ask for {wanted}.")
    if not str(call.arguments.get("justification") or "").strip():
        raise ToolError("sandbox_permissions needs a justification: one sentence that tells the user why.")
    return wanted


def _expect(value: object, kind: type[T], source: str) -> T:
    if not isinstance(value, kind):
        raise ToolError(
            f"{source} returned {type(value).__name__}, not {kind.__name__}. It must return next()'s result."
        )
    return value


def _failure(name: str, error: BaseException) -> ToolResult:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ToolError | SandboxError | SessionError):
        return ToolResult.error(str(error))
    if isinstance(error, OSError) and error.filename:
        return ToolResult.error(f"{error.filename}: {error.strerror}.")
    logging.getLogger("dsh").warning("The tool %r crashed.", name, exc_info=error)
    return ToolResult.error(f"{name} failed with {type(error).__name__}: {error}")


def _encodable(value: Any) -> Any:
    """*value* with U+FFFD for each lone surrogate, which is what an undecodable file name holds."""
    if isinstance(value, str):
        return value if value.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, Mapping):
        return {_encodable(key): _encodable(inner) for key, inner in value.items()}
    return [_encodable(inner) for inner in value] if isinstance(value, list | tuple) else value
