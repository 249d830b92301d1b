"""Row `tool-subagent`: a tool that hands a task to a fresh agent. Mount it again for another kind of agent."""

from dataclasses import replace
from typing import Annotated
from uuid import uuid4

from pydantic import Field

from dsh_core import Context, Generation, plugin
from dsh_sandbox.seam import Mode
from dsh_tools.seam import Caller, Invocation, ToolResult, add_tool

from .config import Settings
from .seam import AGENTS, Turn


class Config(Settings):
    tool_name: str = "subagent"
    description: str = (
        "Hand a self-contained task to a fresh agent and get its report. It sees nothing of this conversation. "
        "Several can run at once."
    )
    persona: str = Field("", description="Put before each task.")
    model: str | None = Field(None, description="PROVIDER/MODEL; by default the parent's.")
    tools: list[str] | None = Field(None, description="The only tools it gets, of those that its parent has.")
    sandbox: Mode | None = Field(None, description="The loosest mode it gets; never looser than its parent's.")
    max_depth: int = Field(1, ge=1, description="How deep agents may nest.")


@plugin(uses=[AGENTS], config=Config)
def subagents(ctx: Context, config: Config) -> None:
    """Let the model delegate to agents with their own model and log."""

    def may_delegate(gen: Generation, caller: Caller) -> bool:
        return "turn" in caller.state and len(Turn.of(caller).lineage) <= config.max_depth

    async def subagent(
        call: Invocation,
        description: Annotated[str, "A few words, for the user"],
        prompt: str,
        cwd: Annotated[str | None, "The folder that the task is about"] = None,
    ) -> ToolResult:
        turn, id = Turn.of(call.caller), f"subagent-{uuid4()}"
        # The child keeps its parent's working folder, which is what the sandbox and the rules are anchored to.
        options = replace(
            turn.agent.options,
            parent=turn.agent.id,
            tools=config.tools,
            ceiling=config.sandbox,
            sandbox=None,
            plan=False,
        )
        if config.model:
            options = replace(options, model=config.model, reasoning_effort=None, max_tokens=None)
        task = "\n\n".join(filter(None, (config.persona, cwd and f"Work in {call.path(cwd)}.", prompt)))
        mark = {"callId": call.call_id, "childSessionId": id}
        async with call.gen[AGENTS].open(id, options) as child:
            turn.log("subagent/start", description=description, **mark)
            reason = "aborted"
            try:
                result = await child.run(task)
                reason = result.reason
            finally:
                turn.log("subagent/end", reason=reason, **mark)
        meta = {"sessionId": id, "usage": result.usage.to_json()}
        if reason == "completed":
            return ToolResult.of(result.text, meta)
        report = f"The subagent stopped ({result.error or reason}).\n{result.text}"
        return replace(ToolResult.error(report.strip()), meta=meta)

    name, description = config.tool_name, config.description
    add_tool(ctx, subagent, name=name, description=description, kind="think", parallel=True, offered=may_delegate)
