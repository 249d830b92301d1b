"""Row `tool-subagent`: tools that hand a task to another agent. Mount it again for another kind of agent."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from dsh_core import Context, Generation, plugin
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import Events
from dsh_tools.seam import Caller, Invocation, ToolResult, add_tool

from .background import Background, Task, add_control_tools, report_of
from .config import Settings
from .replay import since
from .seam import AGENTS, Turn, run_subagent, subagent_options

DEFAULT_NAME = "subagent"


class Config(Settings):
    tool_name: str = DEFAULT_NAME
    description: str = (
        "Hand a self-contained task to a fresh agent and get its report. It sees nothing of this conversation. "
        "Several can run at once."
    )
    persona: str = Field("", description="Put before each task.")
    model: str | None = Field(None, description="PROVIDER/MODEL; by default the parent's.")
    tools: list[str] | None = Field(None, description="The only tools it gets, of those that its parent has.")
    sandbox: Mode | None = Field(None, description="The loosest mode it gets; never looser than its parent's.")
    role: str | None = Field(None, description="The role that it has.")
    max_depth: int = Field(1, ge=1, description="How deep agents may nest.")
    max_active_subagents: int = Field(8, ge=1, description="How many one agent may have in the background.")


@plugin(uses=[AGENTS], config=Config)
async def subagents(ctx: Context, config: Config) -> None:
    """Let the model delegate to agents with their own model and log."""
    background = await Background.kept_by(ctx, config.max_active_subagents)

    def may_delegate(gen: Generation, caller: Caller) -> bool:
        return "turn" in caller.state and len(Turn.of(caller).lineage) <= config.max_depth

    def task_for(call: Invocation, description: str, prompt: str, cwd: str | None, apart: bool) -> Task:
        options = subagent_options(
            call, model=config.model, role=config.role, tools=config.tools, sandbox=config.sandbox, background=apart
        )
        text = "\n\n".join(filter(None, (config.persona, cwd and f"Work in {call.path(cwd)}.", prompt)))
        return Task(description, text, options)

    async def subagent(
        call: Invocation,
        description: Annotated[str, "A few words, for the user"],
        prompt: str,
        cwd: Annotated[str | None, "The folder that the task is about"] = None,
        run_in_background: bool = False,
    ) -> ToolResult:
        task = task_for(call, description, prompt, cwd, run_in_background)
        return await (background.start(call, task) if run_in_background else _to_the_end(call, task))

    async def subagent_fork(call: Invocation, description: str, prompt: str, cwd: str | None = None) -> ToolResult:
        """Start a background agent that knows this conversation's earlier turns."""
        return await background.start(call, task_for(call, description, prompt, cwd, True), fork=True)

    name, description = config.tool_name, config.description
    traits: dict[str, Any] = {"kind": "think", "offered": may_delegate}
    add_tool(ctx, subagent, name=name, description=description, parallel=True, resumable=True, **traits)
    if name == DEFAULT_NAME:
        add_tool(ctx, subagent_fork, **traits)
        add_control_tools(ctx, background)


async def _to_the_end(call: Invocation, task: Task) -> ToolResult:
    begun = map(Events.SUBAGENT_START.of, since(call.caller.session, Events.STEP_START))
    earlier = next((data["childSessionId"] for data in begun if data and data["callId"] == call.call_id), None)
    result = await run_subagent(
        call, task.prompt, description=task.description, options=task.options, continues=earlier
    )
    meta = {"sessionId": result.session_id, "usage": result.usage.to_json()}
    if result.reason == "completed":
        return ToolResult.of(report_of(result), meta, value=result.value)
    return replace(ToolResult.error(report_of(result)), meta=meta)
