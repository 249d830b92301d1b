"""Running one hook, in the convention that Claude Code set: an event on standard input, and a status or JSON back."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import anyio

from dsh_core import Generation
from dsh_credentials.seam import child_environment

from ._child import child
from .seam import TOOLS, Caller, Invocation

_MAX_ANSWER_BYTES = 32 << 20
CLAUDE_NAMES = {
    "ask_user_question": ("AskUserQuestion",),
    "bash": ("Bash",),
    "edit": ("Edit", "MultiEdit"),
    "exit_plan_mode": ("ExitPlanMode",),
    "glob": ("Glob",),
    "grep": ("Grep",),
    "read": ("Read",),
    "skill": ("Skill",),
    "subagent": ("Task", "Agent"),
    "todo_write": ("TodoWrite",),
    "web_fetch": ("WebFetch",),
    "web_search": ("WebSearch",),
    "write": ("Write",),
}
"""What Claude Code calls our tools."""


class Outcome(NamedTuple):
    status: int | None
    """`None` if it ran out of time."""
    answer: str
    complaint: str


def matching_name(matcher: re.Pattern[str], tool: str) -> str:
    """The first of *tool*'s names, ours and then Claude Code's, that *matcher* matches; or nothing."""
    return next(filter(matcher.fullmatch, (tool, *CLAUDE_NAMES.get(tool, ()))), "")


def never_fires(matcher: re.Pattern[str], gen: Generation) -> str:
    """A warning, if *matcher* matches no tool. MCP tools come late, so a matcher for those gets none."""
    if "mcp" in matcher.pattern or any(matching_name(matcher, tool) for tool in gen.contributions(TOOLS)):
        return ""
    return f"the matcher {matcher.pattern!r} matches no tool, so its hook will not run."


def about_call(call: Invocation, name: str) -> dict[str, object]:
    return {"tool_use_id": call.call_id, "tool_name": name, "tool_input": call.arguments}


async def run_hook(
    command: str,
    event: Mapping[str, object],
    gen: Generation,
    caller: Caller,
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
) -> Outcome:
    # Files, not pipes: a hook need not read its input, and a child that it leaves behind holds nothing up.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(json.dumps({"session_id": caller.session.info.id, "cwd": str(cwd), **event}).encode())
        given.seek(0)
        argv, env = ["bash", "-c", command], {**child_environment(gen), **env}
        async with child(argv, cwd=cwd, env=env, stdin=given, stdout=out, stderr=err) as process:
            with anyio.move_on_after(seconds):
                await process.wait()
            status = process.returncode
        out.seek(0)
        err.seek(0)
        answer, complaint = (file.read(_MAX_ANSWER_BYTES).decode("utf-8-sig", "replace").strip() for file in (out, err))
    return Outcome(status, answer, complaint)


def parse_answer(answer: str) -> dict[str, Any]:
    """A hook's JSON, with `hookSpecificOutput` merged in; nothing for plain text. Raises `ValueError`."""
    if not answer.startswith("{"):
        return {}
    try:
        said: dict[str, Any] = json.loads(answer)
        return said | dict(said.get("hookSpecificOutput") or {})
    except (ValueError, TypeError) as error:
        raise ValueError(f"its answer is not a valid JSON object: {error}.") from None
