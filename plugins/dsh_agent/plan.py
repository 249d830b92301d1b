"""Row `plan-mode`: what a planning agent is told and refused, and the tool with which it asks to begin.

The agent itself caps the sandbox at read-only, so disabling this row never loosens that.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated

from dsh_approval.seam import ApprovalRequest, Denial
from dsh_core import Context, Generation, plugin
from dsh_sessions.seam import Events
from dsh_tools.seam import PIPELINE, PRE_EXECUTE, Caller, Invocation, ToolError, add_tool

from .seam import PROMPT, Turn

SECTION = (
    "Plan mode: investigate, but change nothing. When you know what to do, call exit_plan_mode with the plan. "
    "Start only once the user has approved it."
)


def _planning(gen: Generation, caller: Caller) -> bool:
    return "turn" in caller.state and Turn.of(caller).agent.options.plan


async def exit_plan_mode(call: Invocation, plan: Annotated[str, "Markdown"]) -> str:
    """Show the user your plan. If they approve it, plan mode ends."""
    agent, answerer = Turn.of(call.caller).agent, call.caller.answerer
    if answerer is None:
        raise ToolError("Nobody is there to approve a plan, so plan mode stays on. Give the plan as your answer.")
    request = ApprovalRequest(agent.id, call.call_id, call.name, call.arguments, plan, "Carry out this plan?")
    answer = await answerer.approve(request)
    approved = answer in ("once", "session")
    outcome = "allowed-once" if approved else "rejected"
    Events.APPROVAL_DECIDED.append(
        agent.session, {"callId": call.call_id, "tool": call.name, "outcome": outcome, "by": "user"}
    )
    if isinstance(answer, Denial) and answer.reason.strip():
        raise ToolError(f"The user did not approve the plan, so plan mode stays on. They said: {answer.reason}")
    if not approved:
        raise ToolError("The user did not approve the plan. Plan mode stays on: ask what to change.")
    agent.options = replace(agent.options, plan=False)
    return "The user approved the plan. Carry it out."


async def _guard(call: Invocation, next: Callable[[], Awaitable[Invocation]]) -> Invocation:
    """Refuse the tools that may change things where the sandbox cannot stop them, such as an MCP server's."""
    call = await next()
    turn = call.caller.state.get("turn")
    if turn and any(above.agent.options.plan for above in turn.lineage):
        tool = call.gen[PIPELINE].available(call.gen, call.caller).get(call.name)
        if tool and tool.kind in ("edit", "other"):
            raise ToolError(f"{call.name} may change things, so it is not available in plan mode.")
    return call


@plugin
def plan(ctx: Context) -> None:
    """Plan first, and act once the user approves."""
    add_tool(ctx, exit_plan_mode, kind="think", offered=_planning, resumable=True)
    ctx.contribute(PROMPT, "plan-mode", lambda gen, caller: SECTION if _planning(gen, caller) else "")
    ctx.on(PRE_EXECUTE, _guard, prepend=True)
