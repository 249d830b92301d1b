"""Handing a task to another agent, from inside a tool."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast
from uuid import uuid4

from dsh_sandbox.seam import Mode
from dsh_sessions.seam import Events, LogEvent
from dsh_tools.seam import Invocation, ToolError

from .agents import AGENTS, AgentEvent, Runner, TurnResult
from .options import Options, Role, TurnSpec
from .turns import Turn, progress

_LONGEST_STEP = 120


def subagent_options(
    call: Invocation,
    *,
    model: str | None = None,
    role: str | None = None,
    tools: Collection[str] | None = None,
    sandbox: Mode | None = None,
    background: bool = False,
) -> Options:
    """The options of a child of the agent that makes *call*. *tools* and *sandbox* only narrow its parent's.

    With *background* it may outlast the call and its turn, and counts its limits apart.
    """
    parent = Turn.of(call.caller).agent
    own = parent.options
    answerer: Any = call.caller.answerer
    if background and hasattr(answerer, "beyond_the_call"):
        answerer = answerer.beyond_the_call()
    # The child keeps its parent's working folder, which is what the sandbox and the rules are anchored to.
    options = Options(own.cwd, model, ceiling=sandbox, tools=tools, answerer=answerer, parent=parent.id)
    options = replace(options, role=role, background=background)
    if model or Role.of(call.gen, options).model:
        return options
    model = own.model or Role.of(call.gen, own).model
    return replace(options, model=model, reasoning_effort=own.reasoning_effort, max_tokens=own.max_tokens)


async def run_subagent(
    call: Invocation,
    prompt: str,
    *,
    description: str,
    options: Options | None = None,
    spec: TurnSpec | None = None,
    continues: str | None = None,
) -> TurnResult:
    """Run a child to its end, and log that in its parent's session. *options* are from `subagent_options`.

    If the child waits for a person, so does *call*. A `resumable` tool that is then called again passes the
    child's id as *continues*.
    """
    turn, options = Turn.of(call.caller), options or subagent_options(call)
    id = continues or f"subagent-{uuid4()}"
    relay: Any = options.answerer
    mark = {"callId": call.call_id, "childSessionId": id}

    def show(event: AgentEvent) -> None:
        if isinstance(event, LogEvent) and (started := Events.TOOL_CALL.of(event)):
            progress(call, " ".join(f"{started['name']} {started['arguments']}"[:_LONGEST_STEP].split()) + "\n")

    async with call.gen[AGENTS].open(id, options) as agent:
        child = cast(Runner, agent)  # one that is not a runner is only asked for more if *spec* is given
        if not continues:
            turn.log(Events.SUBAGENT_START, description=description, **mark)
        ending: dict[str, object] = {"reason": "aborted"}
        try:
            if continues:
                result = await child.drive(show, spec=spec)
            else:
                result = await (child.run(prompt, show, spec=spec) if spec else child.run(prompt, show))
            while result and result.reason == "waiting":
                for question in result.questions:
                    await child.answer(question.id, await relay.settle(question, relayed=True))
                result = await child.drive(show)
            if result is None:
                raise ToolError(f"The subagent's session, {id}, was ended elsewhere while it waited for the user.")
            ending = {"reason": result.reason, "usage": result.usage.to_json()}
            if not options.background:  # so the parent's turn has counted these
                ending["requests"] = sum(event.type == Events.STEP_START for event in child.session.events)
        finally:
            if not getattr(relay, "set_aside", False):
                turn.log(Events.SUBAGENT_END, **ending, **mark)
    return result
