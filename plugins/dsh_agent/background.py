"""Subagents that work while their parent goes on, and the tools that steer them."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, cast
from uuid import uuid4

import anyio
from anyio.abc import TaskGroup, TaskStatus

from dsh_core import Context, Generation
from dsh_llm.seam import Json, Message, Usage
from dsh_sessions.seam import SESSIONS, Events, Fold, Session, SessionError
from dsh_tools.seam import Caller, Invocation, ToolError, ToolResult, add_tool

from . import record
from .compaction import KIND as SUMMARY
from .replay import seq_of
from .seam import AGENT_STATE, RUNNERS, Options, Runner, Runners, Turn, TurnResult, hold_agent, notify, subagent_options

_CHILDREN = Fold(dict[str, str], rewinds=False)
"""The description of each background subagent, running or not, by its id."""


@_CHILDREN.on(Events.SUBAGENT_START)
def _started(children: dict[str, str], data: Json) -> None:
    if data.get("background"):
        children[data["childSessionId"]] = data["description"]


@dataclass(frozen=True, slots=True)
class Task:
    description: str
    prompt: str
    options: Options


def report_of(result: TurnResult) -> str:
    """What the parent's model is told of a child's turn."""
    if result.reason != "completed":
        return f"The subagent stopped ({result.error or result.reason}).\n{result.text}".strip()
    if result.value is None or isinstance(result.value, str):
        return result.value or result.text
    return json.dumps(result.value, ensure_ascii=False)


@dataclass(frozen=True, slots=True)
class Background:
    _tasks: TaskGroup
    _most: int

    @classmethod
    async def kept_by(cls, ctx: Context, most: int) -> Background:
        """The children run in a task group that outlasts reloads of the row."""
        return cls(await ctx.keep(("subagents", ctx.id), _task_group), most)

    async def start(self, call: Invocation, task: Task, *, id: str | None = None, fork: bool = False) -> ToolResult:
        """Give *task* to a new child, or to the inactive child *id*."""
        if not (runners := call.gen.get(RUNNERS)):
            raise ToolError("These agents cannot work in the background.")
        id = id or f"subagent-{uuid4()}"
        async with call.caller.state.setdefault("subagents/starting", anyio.Lock()):  # so that the count is right
            if len(_running(call.caller)) >= self._most:
                raise ToolError(f"{self._most} subagents are at work already. Wait for one, or interrupt it.")
            await self._tasks.start(_work, runners, call, task, id, fork)
        text = f"Subagent {id} is at work. Its report will come as a message, so do not poll for it."
        return ToolResult.of(text, {"sessionId": id})


@asynccontextmanager
async def _task_group() -> AsyncIterator[TaskGroup]:
    async with anyio.create_task_group() as tasks:
        yield tasks
        tasks.cancel_scope.cancel()


def _running(caller: Caller) -> dict[str, Runner]:
    """The children of *caller* that are at work. They are stopped when it is closed."""
    if "subagents" not in caller.state:
        running: dict[str, Runner] = {}
        caller.state["subagents"] = running
        caller.resources.callback(_stop_all, running)
    return cast(dict[str, Runner], caller.state["subagents"])


def _stop_all(running: dict[str, Runner]) -> None:
    for child in running.values():
        _stop(child)


def _stop(child: Runner) -> None:
    child.withdraw()
    child.cancel()


async def _work(
    runners: Runners, call: Invocation, task: Task, id: str, fork: bool, *, task_status: TaskStatus[None]
) -> None:
    caller, turn, running = call.caller, Turn.of(call.caller), _running(call.caller)
    with hold_agent(caller):
        async with runners.open(id, task.options) as child:
            if fork:
                _copy_earlier_turns(caller.session, child.session)
            await child.submit(task.prompt)
            mark = {"callId": call.call_id, "childSessionId": id}
            turn.log(Events.SUBAGENT_START, **mark, description=task.description, background=True)
            running[id], spent, result = child, child.state.usage, None
            task_status.started()
            try:
                with suppress(SessionError):
                    result = await child.drive()
            finally:
                del running[id]
                with suppress(SessionError):  # the parent was closed, and learns of it when it is opened again
                    _report(caller.session, id, task, result, _difference(child.state.usage, spent))


def _difference(after: Usage, before: Usage) -> Usage:
    return Usage(*(getattr(after, name) - getattr(before, name) for name in Usage.__match_args__))


def _report(parent: Session, id: str, task: Task, result: TurnResult | None, usage: Usage) -> None:
    result = result or TurnResult("", "aborted", usage)
    Events.SUBAGENT_END.append(parent, {"childSessionId": id, "reason": result.reason, "usage": usage.to_json()})
    text = f"Subagent {id} ({task.description}) has finished.\n{report_of(result)}"
    notify(parent, text, source="subagent-settled", wake=result.reason != "aborted")


def _copy_earlier_turns(parent: Session, child: Session) -> None:
    started = seq_of(parent, Events.TURN_START)
    types: dict[str, str] = {"assistant": Events.ASSISTANT_MESSAGE, "tool": Events.TOOL_RESULT}
    for _, message in takewhile(lambda entry: entry[0] < started or entry[1].kind == SUMMARY, parent.history):
        if message.role == "user":
            record.say(child, message)
        elif message.role in types:
            child.append(types[message.role], {"turn": 0, "step": 0, "message": message.to_json()})


def add_control_tools(ctx: Context, background: Background) -> None:
    """They are offered only once there is someone to use them on, which keeps the first request small."""

    def has_children(gen: Generation, caller: Caller) -> bool:
        session = caller.session
        return "turn" in caller.state and bool(session.last(Events.SUBAGENT_START) and _CHILDREN.of(session))

    def has_family(gen: Generation, caller: Caller) -> bool:
        turn = caller.state.get("turn")
        return bool(turn and turn.parent and turn.agent.options.background) or has_children(gen, caller)

    async def send_message(call: Invocation, agent_id: str, message: str) -> ToolResult | str:
        """Write to one of your subagents, which sets an inactive one to work; or to "parent"."""
        turn = Turn.of(call.caller)
        if turn.parent and agent_id in ("parent", turn.parent.agent.id):
            notify(turn.parent.agent.session, f"Subagent {turn.agent.id} says: {message}", source="subagent", wake=True)
        elif child := _running(call.caller).get(agent_id):
            await child.submit(Message.user(message), steer=True)
        else:
            description = _description(call, agent_id)
            log = await call.gen[SESSIONS].read(agent_id, call.caller.session.info.cwd)
            options = subagent_options(call, background=True).with_json(AGENT_STATE.over(log).options)
            return await background.start(call, Task(description, message, options), id=agent_id)
        return "Delivered."

    async def interrupt_agent(call: Invocation, agent_id: str) -> str:
        """Stop what a subagent is doing. It keeps its history."""
        _description(call, agent_id)
        if not (child := _running(call.caller).get(agent_id)):
            return "It is already inactive."
        _stop(child)
        return "It is stopping."

    async def list_agents(call: Invocation, scope: Literal["children", "descendants"] = "children") -> str:
        """List your background subagents."""
        lines, logs = [], [call.caller.session.events]
        for events in logs:
            at_work = AGENT_STATE.over(events).subagents
            for id, description in _CHILDREN.over(events).items():
                lines.append(f"{id} {'running' if id in at_work else 'inactive'} {description}")
                if scope == "descendants":
                    logs.append(await call.gen[SESSIONS].read(id, call.caller.session.info.cwd))
        return "\n".join(lines)

    add_tool(ctx, send_message, kind="think", offered=has_family)
    add_tool(ctx, interrupt_agent, kind="think", offered=has_children)
    add_tool(ctx, list_agents, kind="think", parallel=True, offered=has_children)


def _description(call: Invocation, id: str) -> str:
    children = _CHILDREN.of(call.caller.session)
    if id not in children:
        raise ToolError(f"You have no subagent {id!r}. Yours are: {', '.join(children) or 'none'}.")
    return children[id]
