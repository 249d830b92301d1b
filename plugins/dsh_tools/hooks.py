"""The user's own shell commands, run before and after tool calls."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Context, Generation, plugin
from dsh_llm.seam import Text

from ._config import Settings
from ._hook_command import about_call, matching_name, never_fires, parse_answer, run_hook
from .seam import POST_EXECUTE, PRE_EXECUTE, Caller, Invocation, ToolError, ToolResult


class Hook(Settings):
    command: str = Field(min_length=1)
    """A shell command. It gets the call as JSON on standard input."""
    matcher: re.Pattern[str] = re.compile(".*")
    """A regular expression for the whole name of the tool; by default any."""
    timeout_ms: float = Field(60_000, gt=0)
    """A hook that takes longer has failed."""


class Config(Settings):
    pre: tuple[Hook, ...] = ()
    """The hooks to run, in order, before a call is approved."""
    post: tuple[Hook, ...] = ()
    """The hooks to run, in order, after a call."""


@plugin(config=Config)
def hooks(ctx: Context, config: Config) -> None:
    """Shell commands that can block or rewrite a tool call, or add to its result."""

    async def before(call: Invocation, next: Callable[[Invocation], Awaitable[Invocation]]) -> Invocation:
        for hook in config.pre:
            if matching_name(hook.matcher, call.name):
                try:
                    answer = await _run(hook, call, ctx.path(".", "pre"), hook_event_name="PreToolUse")
                    call = _obey(answer, call)
                except ToolError as error:
                    raise ToolError(f"A hook blocked this call: {error}") from None
        return await next(call)

    async def after(call: Invocation, result: ToolResult, next: Callable[..., Awaitable[ToolResult]]) -> ToolResult:
        response = {"text": result.text, "is_error": result.is_error}
        for hook in config.post:
            if matching_name(hook.matcher, call.name) and not call.caller.cancel:
                try:
                    folder = ctx.path(".", "post")
                    note = await _run(hook, call, folder, hook_event_name="PostToolUse", tool_response=response)
                except ToolError as error:
                    note = str(error)
                if note:
                    result = replace(result, content=(*result.content, Text(f"\n[hook] {note}")))
        return await next(call, result)

    unchecked = list({hook.matcher for hook in (*config.pre, *config.post)})

    def check_matchers(gen: Generation, caller: Caller) -> None:
        while unchecked:
            if problem := never_fires(unchecked.pop(), gen):
                logging.getLogger("dsh").warning("Row %r: %s", ctx.id, problem)

    ctx.on(BEFORE_STEP, check_matchers)
    ctx.on(PRE_EXECUTE, before)
    ctx.on(POST_EXECUTE, after)


async def _run(hook: Hook, call: Invocation, folder: Path, **more: object) -> str:
    """What the hook printed. Raises `ToolError` unless it ends in time, with status 0."""
    event = about_call(call, matching_name(hook.matcher, call.name)) | more
    env, seconds = {"DSH_HOOK_DIR": str(folder)}, hook.timeout_ms / 1000
    status, answer, complaint = await run_hook(hook.command, event, call.gen, call.caller, call.cwd, env, seconds)
    if status is None:
        raise ToolError(f"it did not finish within {hook.timeout_ms:.0f} ms.")
    if status:
        raise ToolError((complaint or answer)[:4000] or f"it exited with status {status}.")
    return answer


def _obey(answer: str, call: Invocation) -> Invocation:
    try:
        said = parse_answer(answer)
    except ValueError as error:
        raise ToolError(str(error)) from None
    if said.get("decision") == "block" or said.get("permissionDecision") in ("deny", "ask"):
        raise ToolError(str(said.get("reason") or said.get("permissionDecisionReason") or "it gave no reason."))
    arguments = said.get("updatedInput", call.arguments)
    if not isinstance(arguments, dict):
        raise ToolError("its updatedInput is not an object.")
    return replace(call, arguments=arguments)
