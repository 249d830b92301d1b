"""The user's own shell commands, run before and after tool calls."""

import json
import re
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
from pydantic import Field

from dsh_core import Context, plugin
from dsh_credentials.seam import child_environment
from dsh_llm.seam import Text

from ._child import child
from ._config import Settings
from .seam import POST_EXECUTE, PRE_EXECUTE, Invocation, ToolError, ToolResult

_MAX_ANSWER_BYTES = 32 << 20


class Hook(Settings):
    command: str = Field(min_length=1)
    matcher: re.Pattern[str] = re.compile(".*")
    timeout_ms: float = Field(60_000, gt=0)


class Config(Settings):
    pre: tuple[Hook, ...] = ()
    post: tuple[Hook, ...] = ()


@plugin(config=Config)
def hooks(ctx: Context, config: Config) -> None:
    """Shell commands that can block or rewrite a tool call, or add to its result."""

    async def before(call: Invocation, next: Callable[[Invocation], Awaitable[Invocation]]) -> Invocation:
        for hook in config.pre:
            if hook.matcher.fullmatch(call.name):
                try:
                    answer = await _run(hook, call, ctx.path(".", "pre"), hook_event_name="PreToolUse")
                    call = _obey(answer, call)
                except ToolError as error:
                    raise ToolError(f"A hook blocked this call: {error}") from None
        return await next(call)

    async def after(call: Invocation, result: ToolResult, next: Callable[..., Awaitable[ToolResult]]) -> ToolResult:
        response = {"text": result.text, "is_error": result.is_error}
        for hook in config.post:
            if hook.matcher.fullmatch(call.name) and not call.caller.cancel:
                try:
                    folder = ctx.path(".", "post")
                    note = await _run(hook, call, folder, hook_event_name="PostToolUse", tool_response=response)
                except ToolError as error:
                    note = str(error)
                if note:
                    result = replace(result, content=(*result.content, Text(f"\n[hook] {note}")))
        return await next(call, result)

    ctx.on(PRE_EXECUTE, before)
    ctx.on(POST_EXECUTE, after)


async def _run(hook: Hook, call: Invocation, folder: Path, **more: object) -> str:
    """What the hook printed. Raises `ToolError` unless it ends in time, with status 0."""
    caller = call.caller
    event = {"session_id": caller.session.info.id, "cwd": str(caller.cwd), "tool_use_id": call.call_id}
    env = child_environment(call.gen) | {"DSH_HOOK_DIR": str(folder)}
    # Files, not pipes: a hook need not read its input, and a child that it leaves behind holds nothing up.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(json.dumps({**event, "tool_name": call.name, "tool_input": call.arguments, **more}).encode())
        given.seek(0)
        argv = ["bash", "-c", hook.command]
        async with child(argv, cwd=caller.cwd, env=env, stdin=given, stdout=out, stderr=err) as process:
            with anyio.move_on_after(hook.timeout_ms / 1000):
                await process.wait()
            status = process.returncode
        out.seek(0)
        err.seek(0)
        answer, complaint = (file.read(_MAX_ANSWER_BYTES).decode("utf-8-sig", "replace").strip() for file in (out, err))
    if status is None:
        raise ToolError(f"it did not finish within {hook.timeout_ms:.0f} ms.")
    if status:
        raise ToolError((complaint or answer)[:4000] or f"it exited with status {status}.")
    return answer


def _obey(answer: str, call: Invocation) -> Invocation:
    if not answer.startswith("{"):
        return call
    try:
        said: dict[str, Any] = json.loads(answer)
        said |= said.get("hookSpecificOutput", {})
    except (ValueError, TypeError) as error:
        raise ToolError(f"its answer is not a valid JSON object: {error}.") from None
    if said.get("decision") == "block" or said.get("permissionDecision") in ("deny", "ask"):
        raise ToolError(str(said.get("reason") or said.get("permissionDecisionReason") or "it gave no reason."))
    arguments = said.get("updatedInput", call.arguments)
    if not isinstance(arguments, dict):
        raise ToolError("its updatedInput is not an object.")
    return replace(call, arguments=arguments)
