"""The way from a model's call to its result: parse, rewrite, approve, run, post-process."""

import asyncio
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import anyio
from pydantic import Field
from pydantic_core import from_json

from dsh_approval.seam import APPROVAL, ApprovalRequest
from dsh_core import CHECKS, Context, Finding, Generation, Restriction, mask, plugin
from dsh_llm.seam import Json, Text, ToolCall
from dsh_sandbox.seam import SandboxError
from dsh_sessions.seam import SessionError

from . import _access
from ._config import Settings
from .seam import (
    EXECUTE,
    OFFER,
    PIPELINE,
    POST_EXECUTE,
    PRE_EXECUTE,
    TOOLS,
    TOOLS_MODE,
    Caller,
    Invocation,
    Tool,
    ToolError,
    ToolResult,
    ToolsMode,
    unknown_tool,
)
from .seam.calls import OVERRIDES
from .seam.refusals import way_on

T = TypeVar("T")


class Config(Settings):
    hide: Annotated[tuple[str, ...], Restriction()] = ()
    """Tools that are neither offered nor callable, while the others of their row stay."""
    mode: Literal["native", "ptc"] = "native"
    """`ptc` is code mode. In `base`, `$DSH_TOOLS_MODE` sets it."""
    max_parallel_sub_calls: int = Field(10, ge=1)
    """How many calls a script may have running at once."""


@plugin(provides=[PIPELINE, TOOLS_MODE], config=Config)
def pipeline(ctx: Context, config: Config) -> None:
    """Runs the model's tool calls."""

    def check(gen: Generation) -> Iterator[Finding]:
        for index, name in enumerate(config.hide):
            if problem := unknown_tool(gen, name):
                yield Finding(problem, path=("hide", index))

    ctx.contribute(CHECKS, ctx.id, check)
    ctx.provide(PIPELINE, _Pipeline(config.hide))
    ctx.provide(TOOLS_MODE, ToolsMode(config.mode, config.max_parallel_sub_calls))
    ctx.on(OFFER, _access.drop_useless_parameters)


class _Denied(ToolError):
    """A rule, the policy or the user said no."""


class _Pipeline:
    def __init__(self, hidden: tuple[str, ...]) -> None:
        self._hidden = hidden

    def available(self, gen: Generation, caller: Caller) -> Mapping[str, Tool]:
        tools = self._tools(gen, caller)
        return {name: tool for name, tool in tools.items() if tool.offered is None or tool.offered(gen, caller)}

    def find(self, gen: Generation, caller: Caller, name: str) -> Tool | None:
        tool = self._tools(gen, caller).get(name)
        return tool if tool and (tool.offered is None or tool.offered(gen, caller)) else None

    def _tools(self, gen: Generation, caller: Caller) -> dict[str, Tool]:
        tools = {**gen.contributions(TOOLS), **gen.contributions(OVERRIDES)}
        if caller.tools is not None:
            tools = {name: tool for name, tool in tools.items() if name in caller.tools}
        if self._hidden:
            tools = {name: tool for name, tool in tools.items() if not self._hides(name)}
        return {**tools, **caller.own_tools}

    def _hides(self, name: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in self._hidden)

    async def execute(self, gen: Generation, call: ToolCall, caller: Caller) -> ToolResult:
        run = _Run(self)
        if not caller.cancel:
            # In a task of its own, so that whatever a tool does to its task leaves the turn's alone.
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(run.to_result, gen, call, caller, tasks.cancel_scope)
                await caller.cancel.wait()
                tasks.cancel_scope.cancel()
        result = run.result
        content = tuple(Text(_encodable(b.text)) if isinstance(b, Text) else b for b in result.content)
        return ToolResult(
            content or (Text("(no output)"),), result.is_error, _encodable(result.meta), value=result.value
        )


class _Run:
    """One call on its way. `result` is at all times what to report if it goes no further."""

    def __init__(self, pipeline: _Pipeline) -> None:
        self._pipeline = pipeline
        self.result = _unfinished("Cancelled before it started.", "not-started")

    async def to_result(self, gen: Generation, call: ToolCall, caller: Caller, scope: anyio.CancelScope) -> None:
        try:
            self.result = await self._process(Invocation(call.id, call.name, _parse(call), caller, gen))
        except BaseException as error:
            self.result = _failure(call.name, error)
        scope.cancel()

    async def _process(self, asked: Invocation) -> ToolResult:
        async def pass_call(call: Invocation) -> Invocation:
            return call

        async def pass_result(call: Invocation, result: ToolResult) -> ToolResult:
            return _expect(result, ToolResult, f"The tool {call.name!r} or a listener")

        async def run(call: Invocation) -> ToolResult:
            call = call if call is admitted else await self._admit(call)
            tool = self._find(call)
            try:
                return await tool.run(call)
            except SandboxError as error:
                if error.needs and tool.escalates:
                    advice = way_on(call.caller, call.policy(), error.needs, _access.can_ask(call.gen, call.caller))
                    raise SandboxError(f"{error} {advice}") from None
                raise

        gen = asked.gen
        self._find(asked)
        rewritten = await gen.waterfall(PRE_EXECUTE, asked, inner=pass_call)
        admitted = await self._admit(_expect(rewritten, Invocation, f"A listener of {PRE_EXECUTE}"))
        self.result = _unfinished("Cancelled. It may have partly run.", "cancelled")
        try:
            result = await gen.waterfall(EXECUTE, admitted, inner=run)
        except BaseException as error:
            result = _failure(admitted.name, error)
        result = await gen.waterfall(POST_EXECUTE, admitted, result, inner=pass_result)
        return _expect(result, ToolResult, f"A listener of {POST_EXECUTE}")

    def _find(self, call: Invocation) -> Tool:
        if tool := self._pipeline.find(call.gen, call.caller, call.name):
            return tool
        names = ", ".join(self._pipeline.available(call.gen, call.caller)) or "none"
        raise ToolError(f"There is no tool {call.name!r}. The tools are: {names}.")

    async def _admit(self, call: Invocation) -> Invocation:
        """*call* with the access that it was granted. Raises `ToolError` if it may not run."""
        tool, caller = self._find(call), call.caller
        call = replace(call, escalation=None, folders=())
        if tool.check:
            tool.check(call.arguments)
        approval = call.gen.get(APPROVAL)
        if approval is None and call.name in caller.own_tools and not tool.confirm:
            return call  # the program that brought the tool is the only authority there is
        if approval is None:
            raise ToolError("No row decides on tool calls, so none can run. Enable the row 'approval'.")
        wish = _access.wished_for(call) if tool.escalates else _access.NOTHING
        request = ApprovalRequest(
            caller.session.info.id,
            call.call_id,
            call.name,
            call.arguments,
            _encodable(tool.subject(call)) if tool.subject else "",
            " ".join(filter(None, (tool.confirm, wish.reason))),
            wish.mode,
            cwd=_encodable(_elsewhere(call)),
            opens="" if tool.confirm else str(wish.folder or ""),  # a folder that is open already confirms nothing
        )
        decision = await approval.decide(request, caller.session, caller.answerer)
        if not decision.allowed:
            raise _Denied(decision.reason or "The call was not approved.")
        if wish.folder and not any(map(wish.folder.is_relative_to, call.policy().writable)):
            with suppress(OSError):  # a sandbox can open only what exists
                wish.folder.mkdir(parents=True, exist_ok=True)
        folders = (*decision.folders, wish.folder) if wish.folder else decision.folders
        return replace(call, escalation=None if decision.instead else wish.mode, folders=folders)


def _elsewhere(call: Invocation) -> str:
    """The real folder that *call* runs in, or nothing if that is its agent's."""
    workdir = call.arguments.get("workdir")
    if not (workdir or call.directory):
        return ""
    real = os.path.realpath(call.path(workdir) if isinstance(workdir, str) else call.cwd)
    return "" if Path(real) == call.caller.cwd.resolve() else real


def _parse(call: ToolCall) -> Json:
    try:
        arguments = from_json(call.arguments.strip().encode(errors="replace") or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise ToolError(f"The arguments for {call.name} are not valid JSON: {error}.") from None
    if isinstance(arguments, str):  # some models encode the object twice
        with suppress(ValueError):
            arguments = from_json(arguments, allow_inf_nan=False)
    if not isinstance(arguments, dict):
        raise ToolError(f"The arguments for {call.name} must be a JSON object.")
    return arguments


def _unfinished(text: str, outcome: str) -> ToolResult:
    return replace(ToolResult.error(text), meta={"outcome": outcome})


def _expect(value: object, kind: type[T], source: str) -> T:
    if not isinstance(value, kind):
        raise ToolError(
            f"{source} returned {type(value).__name__}, not {kind.__name__}. It must return next()'s result."
        )
    return value


def _failure(name: str, error: BaseException) -> ToolResult:
    """*error* as a result. It is raised again if it is an interrupt, or a cancel that came from outside the tool."""
    cancelled = isinstance(error, asyncio.CancelledError) and anyio.current_effective_deadline() == -math.inf
    if cancelled or isinstance(error, KeyboardInterrupt | GeneratorExit):
        raise error
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, _Denied):
        return _unfinished(str(error), "denied")
    if isinstance(error, ToolError | SandboxError | SessionError):
        return ToolResult.error(str(error))
    if isinstance(error, OSError) and error.filename:
        return ToolResult.error(f"{error.filename}: {error.strerror}.")
    logging.getLogger("dsh").warning("The tool %r crashed.", name, exc_info=error)
    return ToolResult.error(mask(f"{name} failed with {type(error).__name__}: {error}"))


def _encodable(value: Any) -> Any:
    """*value* with U+FFFD for each lone surrogate, which is what an undecodable file name holds."""
    if isinstance(value, str):
        return value if value.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, Mapping):
        return {_encodable(key): _encodable(inner) for key, inner in value.items()}
    return [_encodable(inner) for inner in value] if isinstance(value, list | tuple) else value
