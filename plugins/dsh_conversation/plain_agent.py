"""Agents of a pool that is not dsh's own, and has only the methods of `Agent`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, cast

from dsh_agent.seam import AGENT_STATE, Agent, AgentEvent, AgentState, Options, Runner, TurnResult
from dsh_llm.seam import LlmError, Message


def as_runner(agent: Agent) -> Runner:
    return cast(Runner, agent if hasattr(agent, "drive") else _PlainAgent(agent))


class _PlainAgent:
    """As much of `Runner` as a conversation uses. Its waiting prompts live only in memory."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def __getattr__(self, name: str) -> Any:
        return getattr(self._agent, name)

    @property
    def options(self) -> Options:
        return self._agent.options

    @options.setter
    def options(self, options: Options) -> None:
        self._agent.options = options

    @property
    def state(self) -> AgentState:
        return AGENT_STATE.of(self._agent.session)

    async def submit(self, message: Message, *, steer: bool = False, spec: object = None) -> str:
        if steer and self.state.turn:
            self._agent.steer(message)
        return message.id

    def withdraw(self, ids: Collection[str]) -> None:
        pass

    async def run(self, message: Message | None, *, spec: object = None) -> TurnResult:
        if message is None or spec:
            raise LlmError("UNAVAILABLE", "The row that provides 'agents' can only run plain prompts.")
        for id in list(self.state.notices):  # it knows nothing of notices, but takes steering into its next turn
            self._agent.steer(self.state.inbox[id])
        return await self._agent.run(message)

    async def drive(self) -> None:
        return None

    async def compact(self, instructions: str = "") -> bool:
        return await self._agent.compact()

    def subscribe_subagents(self, listener: Callable[[Agent, AgentEvent], None]) -> Callable[[], None]:
        return lambda: None
