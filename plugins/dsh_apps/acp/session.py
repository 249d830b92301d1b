"""One session of an editor: its settings, its turns, and what it asks the user."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from dsh_agent.seam import AGENTS, Agent, AgentEvent, Options, TurnResult
from dsh_approval.seam import Answer, ApprovalRequest, Question
from dsh_core import Context
from dsh_llm.seam import Image, Json, LlmError, Text
from dsh_sandbox.seam import MODES, POLICY
from dsh_sessions.seam import LogEvent
from dsh_skills.seam import Skill
from dsh_tools.seam import TOOLS

from ..jsonrpc import FAILED, INVALID_PARAMS, Peer, RpcError
from ..skills import invocable, using
from .updates import Updates, chunk

_MODES = {
    "plan": ("Plan", "Look and plan, and change nothing until you approve"),
    "read-only": ("Read only", "Ask before any change"),
    "workspace-write": ("Edit the project", "Ask before changing anything outside it"),
    "danger-full-access": ("Full access", "No sandbox"),
}
_CHOICES = [
    {"optionId": "once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "session", "name": "Allow this same call for the session", "kind": "allow_always"},
    {"optionId": "deny", "name": "Reject", "kind": "reject_once"},
]
_STOPS = {"completed": "end_turn", "aborted": "cancelled", "max-tokens": "max_tokens", "blocked": "refusal"}


class Thread:
    """The pool holds the agent, which is pinned only while a request needs it."""

    def __init__(self, ctx: Context, peer: Peer, id: str, cwd: Path, tools: Collection[str]) -> None:
        self.id = id
        self.options = Options(cwd, tools=tools, answerer=self)
        self.prompts: set[anyio.CancelScope] = set()
        """One for each prompt that is running or waiting."""
        self._ctx, self._peer = ctx, peer
        self._updates = {id: Updates(cwd, self._kind_of)}
        self._planning = False

    @asynccontextmanager
    async def agent(self, create: bool = False) -> AsyncIterator[Agent]:
        with self._ctx.lease() as gen:
            agents = gen[AGENTS]
        async with agents.open(self.id, self.options, create=create) as agent:
            agent.options = replace(self.options, plan=agent.options.plan)  # they may have changed while it opened
            self._planning = agent.options.plan
            yield agent

    def tell(self, updates: Iterable[Json]) -> None:
        for update in updates:
            self._peer.notify("session/update", {"sessionId": self.id, "update": update})

    async def replay(self, agent: Agent) -> None:
        for update in Updates(self.options.cwd, self._kind_of).replay(tuple(agent.session.events)):
            self.tell([update])
            await self._peer.caught_up()

    async def prompt(self, blocks: list[Text | Image]) -> Json:
        self.prompts.add(scope := anyio.CancelScope())  # before any wait, so that no cancel is missed
        try:
            async with self.agent() as agent:
                with scope:
                    response = await self._run(agent, blocks)
        except LlmError as error:
            raise RpcError(FAILED, f"{error.code}: {error}") from None
        finally:
            self.prompts.remove(scope)
        return {"stopReason": "cancelled"} if scope.cancel_called else response

    def cancel(self) -> None:
        for scope in self.prompts:
            scope.cancel()

    async def _run(self, agent: Agent, blocks: list[Text | Image]) -> Json:
        if isinstance(first := blocks[0], Text) and first.text.startswith("/"):
            name, *rest = first.text.split(maxsplit=1)
            if name == "/compact":
                self.tell([chunk("agent_message", "Compacted." if await agent.compact() else "Nothing to compact.")])
                return {"stopReason": "end_turn"}
            if skill := (await self._skills()).get(name[1:]):
                blocks = [*using(skill, "".join(rest)), *blocks[1:]]
        updates = self._updates[self.id]
        if context := agent.session.last("request/context"):
            updates.window = context.data.get("contextWindow", 0)

        def hear(event: AgentEvent) -> None:
            self.tell(updates.live(event))
            if isinstance(event, LogEvent) and event.type == "plan/mode":
                self._planning = event.data["active"]
                self.tell([{"sessionUpdate": "current_mode_update", "currentModeId": self._mode()}])

        return _response(await agent.run(blocks, hear))

    def follow(self, child: Agent) -> None:
        """Show a subagent's tool calls among this session's."""
        updates = self._updates[child.id] = Updates(self.options.cwd, self._kind_of, f"{child.id}-")

        def hear(event: AgentEvent) -> None:
            self.tell(updates.tools(event))
            if isinstance(event, LogEvent) and event.type == "turn/end":
                self._updates.pop(child.id, None)
                stop()

        stop = child.subscribe(hear)

    async def approve(self, request: ApprovalRequest) -> Answer:
        call = self._updates.get(request.session_id, self._updates[self.id]).asking(request)
        choices = _CHOICES[::2] if call["kind"] == "switch_mode" else _CHOICES
        params = {"sessionId": self.id, "toolCall": call, "options": choices}
        with suppress(RpcError):
            match await self._peer.request("session/request_permission", params):
                case {"outcome": {"outcome": "selected", "optionId": "once" | "session" as answer}}:
                    running = {"toolCallId": call["toolCallId"], "status": "in_progress"}
                    self.tell([{"sessionUpdate": "tool_call_update", **running}])
                    return "once" if answer == "once" else "session"
        return "deny"

    async def ask(self, questions: Sequence[Question]) -> None:
        return None

    async def offer_commands(self) -> None:
        skills = [skill for skill in (await self._skills()).values() if skill.name != "compact"]
        commands = [
            {"name": "compact", "description": "Summarise the older history now"},
            *({"name": s.name, "description": s.description, "input": {"hint": "details"}} for s in skills),
        ]
        self.tell([{"sessionUpdate": "available_commands_update", "availableCommands": commands}])

    def modes(self) -> Json:
        modes = [{"id": id, "name": name, "description": about} for id, (name, about) in _MODES.items()]
        return {"currentModeId": self._mode(), "availableModes": modes}

    async def set_mode(self, mode: object) -> None:
        if not isinstance(mode, str) or mode not in _MODES:
            raise RpcError(INVALID_PARAMS, f"There is no mode {mode!r}. The modes are: {', '.join(_MODES)}.")
        if mode in MODES:
            self.options = replace(self.options, sandbox=mode)
        async with self.agent() as agent:
            self._planning = mode == "plan"
            agent.options = replace(agent.options, plan=self._planning)

    def _mode(self) -> str:
        if self._planning:
            return "plan"
        with self._ctx.lease() as gen:
            policies = gen.get(POLICY)
            return policies.resolve(gen, self.options.cwd, self.options.sandbox).mode if policies else "read-only"

    async def _skills(self) -> Mapping[str, Skill]:
        with self._ctx.lease() as gen:
            return await invocable(gen, self.options.cwd)

    def _kind_of(self, name: str) -> str:
        with self._ctx.lease() as gen:
            return tool.kind if (tool := gen.contributions(TOOLS).get(name)) else "other"


def _response(result: TurnResult) -> Json:
    if result.error and result.reason == "error":
        raise result.error
    usage = result.usage
    return {
        "stopReason": "max_turn_requests" if result.reason == "blocked" and result.error else _STOPS[result.reason],
        "usage": {
            "totalTokens": usage.prompt + usage.output,
            "inputTokens": usage.input,
            "outputTokens": usage.output,
            "thoughtTokens": usage.reasoning,
            "cachedReadTokens": usage.cache_read,
            "cachedWriteTokens": usage.cache_write,
        },
    }
