"""Row `tool-subagent`: tools that hand a task to another agent. Mount it again for another kind of agent."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from dsh_core import CHECKS, Context, Generation, plugin
from dsh_llm.seam import ToolSpec
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import Events
from dsh_tools.seam import OFFER, Caller, Invocation, ToolError, ToolResult, add_tool

from .background import Background, Task, add_control_tools, report_of
from .checks import unknown_names
from .config import Settings
from .replay import since
from .seam import AGENTS, ROLES, Turn, run_subagent, subagent_options

DEFAULT_NAME = "subagent"


class Config(Settings):
    tool_name: str = DEFAULT_NAME
    """The tool's name. Mount the plugin again under another name for another kind of subagent."""
    description: str = (
        "Hand a self-contained task to a fresh agent and get its report. It sees nothing of this conversation. "
        "Several can run at once."
    )
    """What the model is told about the tool."""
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

    def choosable(gen: Generation) -> dict[str, str]:
        """The description of each role that the model may pick."""
        roles = {} if config.role else gen.contributions(ROLES)
        return {name: role.description for name, role in roles.items() if role.description}

    def list_roles(
        gen: Generation, caller: Caller, specs: Sequence[ToolSpec], next: Callable[..., Sequence[ToolSpec]]
    ) -> Sequence[ToolSpec]:
        return next(gen, caller, [_with_roles(spec, choosable(gen)) if spec.name == name else spec for spec in specs])

    def task_for(
        call: Invocation, description: str, prompt: str, cwd: str | None, role: str | None, apart: bool
    ) -> Task:
        if role and role not in (roles := choosable(call.gen)):
            raise ToolError(f"There is no role {role!r} to choose. The roles are: {', '.join(roles) or 'none'}.")
        role = role or config.role
        options = subagent_options(
            call, model=config.model, role=role, tools=config.tools, sandbox=config.sandbox, background=apart
        )
        text = "\n\n".join(filter(None, (config.persona, cwd and f"Work in {call.path(cwd)}.", prompt)))
        return Task(description, text, options)

    async def subagent(
        call: Invocation,
        description: Annotated[str, "A few words, for the user"],
        prompt: str,
        cwd: Annotated[str | None, "The folder that the task is about"] = None,
        run_in_background: bool = False,
        role: str | None = None,
    ) -> ToolResult:
        task = task_for(call, description, prompt, cwd, role, run_in_background)
        return await (background.start(call, task) if run_in_background else _to_the_end(call, task))

    async def subagent_fork(call: Invocation, description: str, prompt: str, cwd: str | None = None) -> ToolResult:
        """Start a background agent that knows this conversation's earlier turns."""
        return await background.start(call, task_for(call, description, prompt, cwd, None, True), fork=True)

    name, description = config.tool_name, config.description
    traits: dict[str, Any] = {"kind": "think", "offered": may_delegate}
    add_tool(ctx, subagent, name=name, description=description, parallel=True, resumable=True, **traits)
    ctx.on(OFFER, list_roles, prepend=True)
    ctx.contribute(CHECKS, ctx.id, lambda gen: unknown_names(gen, config.tools, config.model, config.role))
    if name == DEFAULT_NAME:
        add_tool(ctx, subagent_fork, **traits)
        add_control_tools(ctx, background)


def _with_roles(spec: ToolSpec, roles: dict[str, str]) -> ToolSpec:
    """*spec*, whose parameter `role` lists *roles*, or is left out if there are none."""
    properties = {name: schema for name, schema in spec.parameters["properties"].items() if name != "role"}
    if roles:
        described = "\n".join(f"{name}: {description}" for name, description in roles.items())
        properties["role"] = {"type": "string", "enum": list(roles), "description": described}
    return replace(spec, parameters={**spec.parameters, "properties": properties})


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
