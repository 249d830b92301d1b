"""Rows `workflow-ptc` and `tool-workflow`: a script that directs subagents, and its limits."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt
from typing_extensions import TypedDict

from dsh_agent.seam import AGENTS, progress
from dsh_core import Context, Flag, Generation, Service, optional, plugin
from dsh_llm.seam import Text
from dsh_tools.seam import JOBS, TOOLS_MODE, Caller, Invocation, ToolError, ToolResult, add_tool

from ._background import ScriptJob
from ._calls import InnerCalls
from ._interpreter import Outcome, Script, require_monty, run
from ._team import PRELUDE, Team

DESCRIPTION = """\
Run a Python script that directs many subagents. `await agent(prompt, schema=None, label=None, model=None)` gives a \
fresh agent's answer, as data that fits the JSON Schema `schema` if there is one, or None if it failed. \
`await parallel(awaitables)` runs several at once; `await pipeline(items, *stages)` takes each item through async \
functions `stage(value, item, index)`. `phase(title)` and `log(text)` tell the user. `await tools.NAME(...)` calls one \
of your tools. The value of the last line is the result. There are no packages, no open() and no network."""


class Limits(BaseModel):
    maxConcurrentAgents: NonNegativeInt = Field(0, description="How many agents work at once; 0 for 8.")
    maxTotalAgents: PositiveInt = Field(1000, description="How many agents one script may start.")
    maxItemsPerCall: PositiveInt = Field(4096, description="The most items for one `parallel` or `pipeline`.")
    syncTimeoutMs: PositiveFloat = Field(5000, description="How long a script may compute without calling out.")
    timeoutMs: PositiveFloat = Field(3_600_000, description="A script's time in all.")
    maxMemoryBytes: PositiveInt = Field(256 * 1024 * 1024, description="A script's memory.")


class Config(BaseModel):
    maxResultChars: PositiveInt = Field(50_000, description="A longer result is cut.")


class Meta(TypedDict):
    name: str
    description: NotRequired[str]


LIMITS = Service[Limits]("workflow-limits")


@plugin(provides=[LIMITS], config=Limits)
def limits(ctx: Context, config: Limits) -> None:
    """The limits on workflows."""
    require_monty()
    ctx.provide(LIMITS, config)


def _may_direct(gen: Generation, caller: Caller) -> bool:
    """A workflow's agents start no workflows, so its limit on agents holds."""
    return "turn" in caller.state and caller.session.info.parent is None


@plugin(inject=[LIMITS, optional(TOOLS_MODE)], uses=[AGENTS], config=Config)
def workflow(ctx: Context, config: Config) -> None:
    """The tool `workflow`."""
    most, mode = ctx[LIMITS], ctx.get(TOOLS_MODE)

    async def direct(call: Invocation, script: str, args: Any, job: ScriptJob | None) -> ToolResult:
        team = Team(call, at_once=most.maxConcurrentAgents or 8, total=most.maxTotalAgents, background=bool(job))
        calls = InnerCalls(ctx.tree, call, mode.max_parallel_sub_calls if mode else 10)
        to_run = Script(
            code=script,
            tools=calls.functions(without=["workflow", "run_code", "subagent", "subagent_fork"]),
            seconds=most.timeoutMs / 1000,
            computing_seconds=most.syncTimeoutMs / 1000,
            memory=most.maxMemoryBytes,
            prelude=PRELUDE,
            functions={"agent": team.agent},
            values={"args": args, "_most_items": most.maxItemsPerCall},
        )
        outcome = await run(to_run, call.caller.session, job.show if job else partial(progress, call))
        return _result(outcome, team, config.maxResultChars)

    async def workflow(
        call: Invocation,
        script: str,
        meta: Meta,
        args: Annotated[dict[str, Any] | None, "The script's `args`"] = None,
        run_in_background: bool = False,
    ) -> ToolResult:
        if not run_in_background:
            return await direct(call, script, args or {}, None)
        if (jobs := call.gen.get(JOBS)) is None:
            raise ToolError("There are no background jobs here. Run it in the foreground.")
        jobs.check_room(call.caller)

        async def work(job: ScriptJob) -> ToolResult:
            with ctx.tree.lease() as gen:
                # The turn may be cancelled, or end, while the job goes on.
                apart = replace(call, gen=gen, caller=replace(call.caller, cancel=Flag()))
                return await direct(apart, script, args or {}, job)

        job_id = jobs.add(call.caller, ScriptJob(meta["name"], work), "workflow")
        return ToolResult.of(f"Started job {job_id}. You will be told when it ends.", value={"job_id": job_id})

    add_tool(ctx, workflow, description=DESCRIPTION, kind="think", subject="script", offered=_may_direct)


def _result(outcome: Outcome, team: Team, most_chars: int) -> ToolResult:
    text = replace(outcome, printed="").text or outcome.printed
    if len(text) > most_chars:
        text = f"{text[:most_chars]}\n[{len(text) - most_chars:,} more characters were cut]"
    report = "\n".join(filter(None, (team.summary(), text)))
    value = {"agents": team.started, "result": outcome.value}
    return ToolResult((Text(report),), is_error=bool(outcome.error), value=value)
