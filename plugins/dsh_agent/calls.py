"""The second half of a step: give each call in the answer a result. No call is ever made twice."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import cast

import anyio

from dsh_core import Context
from dsh_llm.seam import ToolCall
from dsh_sessions.seam import Events, flush
from dsh_tools.seam import PIPELINE, Invocation, ToolResult

from . import record
from .output import TOOL as OUTPUT_TOOL
from .output import Output
from .questions import LoggedAnswerer, await_answer, can_ask_now, is_relay
from .replay import OpenStep
from .seam import AGENT_STATE, LATER, Turn


class Calls:
    """The calls of one step. For a step that is being continued, *earlier* says how far each had come."""

    def __init__(self, ctx: Context, turn: Turn, output: Output | None, at_once: int, earlier: OpenStep) -> None:
        self._ctx = ctx
        self._turn = turn
        self._output = output
        self._at_once = at_once
        self._earlier = earlier
        self._waiting = False

    async def answer(self, calls: Sequence[ToolCall]) -> bool:
        """Run *calls* in order, neighbours together where each is safe to. False if one waits for a person."""
        while calls and not self._waiting:
            size = max(1, self._safe(calls)) if len(calls) > 1 else 1
            batch, calls = calls[:size], calls[size:]
            if size > 1:
                await self._together(batch)
            elif result := await self._call(batch[0]):
                record.log_result(self._turn, batch[0], result)
        return not self._waiting

    def _safe(self, calls: Sequence[ToolCall]) -> int:
        with self._ctx.lease() as gen:
            pipeline = gen.get(PIPELINE)
            tools = pipeline.available(gen, self._turn.caller()) if pipeline else {}
            return len(list(takewhile(lambda call: call.name in tools and tools[call.name].parallel, calls)))

    async def _together(self, calls: Sequence[ToolCall]) -> None:
        waiting = iter(enumerate(calls))
        results: dict[int, ToolResult | None] = {}
        started: set[int] = set()
        logged = 0

        def log_in_order() -> None:
            nonlocal logged
            while logged in results:
                if result := results[logged]:
                    record.log_result(self._turn, calls[logged], result)
                logged += 1

        async def work() -> None:
            for index, call in waiting:
                started.add(index)
                results[index] = await self._call(call)
                log_in_order()

        try:
            async with anyio.create_task_group() as tasks:
                for _ in calls[: self._at_once]:
                    tasks.start_soon(work)
        finally:  # a call that finished keeps its result, even if one before it never did
            for index in started:
                results.setdefault(index, record.INTERRUPTED)
            log_in_order()

    async def _call(self, call: ToolCall) -> ToolResult | None:
        """The call's result, or `None` if it is set aside until a person answers."""
        turn, earlier, session = self._turn, self._earlier, self._turn.agent.session
        again = call.id in earlier.held_back
        if call.id in earlier.started and not again:
            return record.INTERRUPTED
        if again and not await self._settled(call):
            self._waiting = True
            return None
        if turn.cancel:
            return record.INTERRUPTED if earlier.has_acted(call) else record.NOT_STARTED
        if self._output and call.name == OUTPUT_TOOL:
            return await self._output.judge_call(call)

        with self._ctx.lease() as gen:
            pipeline = gen[PIPELINE]
            if again:
                turn.log(Events.TOOL_RESUMED, callId=call.id)
            else:
                turn.log(Events.TOOL_CALL, callId=call.id, name=call.name, arguments=call.arguments)
            await flush(session)
            caller = turn.caller()
            if caller.answerer is None and not again:
                return await pipeline.execute(gen, call, caller)
            answerer = LoggedAnswerer(session, caller.answerer or LATER, turn, call.id)
            if again:
                answerer.recall()
            with answerer.scope:
                result = await pipeline.execute(gen, call, replace(caller, answerer=answerer))
            self._waiting = self._waiting or answerer.set_aside
            return None if answerer.set_aside else result

    async def _settled(self, call: ToolCall) -> bool:
        """Put the call's open questions to whoever is there now. False if one must go on waiting."""
        turn, session = self._turn, self._turn.agent.session
        for question in list(AGENT_STATE.of(session).questions.values()):
            if question.call_id != call.id:
                continue
            if not ((person := turn.caller().answerer) and can_ask_now(person)):
                return False
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_with, turn, tasks.cancel_scope)
                await await_answer(session, question, person)
                tasks.cancel_scope.cancel()
        return True


async def _stop_with(turn: Turn, scope: anyio.CancelScope) -> None:
    await turn.cancel.wait()
    scope.cancel()


def note_beginning(call: Invocation, next: Callable[[], Awaitable[ToolResult]]) -> Awaitable[ToolResult]:
    """A listener of `EXECUTE`: from here on the call may have effects, so only its tool can say that it may rerun."""
    if is_relay(call.caller.answerer) and not (answerer := cast(LoggedAnswerer, call.caller.answerer)).began:
        tool = call.gen[PIPELINE].available(call.gen, call.caller).get(call.name)
        answerer.began, answerer.resumable = True, bool(tool and tool.resumable)
    return next()
