"""Row `agent-loop`: one step of a turn, which is a model request and the tool calls in its answer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import takewhile

import anyio
from pydantic import Field
from pydantic_core import from_json

from dsh_core import Context, Generation, optional, plugin
from dsh_llm.seam import (
    DEFAULT_MODEL,
    LLM,
    FinishReason,
    LlmError,
    Message,
    PreparedCall,
    ReasoningDelta,
    Reply,
    Request,
    TextDelta,
    ToolCall,
    ToolSpec,
)
from dsh_tools.seam import PIPELINE, ToolResult

from . import images, record, tokens
from .config import Settings
from .seam import BEFORE_STEP, COMPACTOR, LOOP, PROMPT, PROMPTER, Ending, Turn

ENDINGS: dict[FinishReason, Ending] = {
    "max-tokens": "max-tokens",
    "content-filter": "blocked",
    "aborted": "aborted",
    "error": "error",
}


class Config(Settings):
    max_parallel_tool_calls: int = Field(10, ge=1)
    max_steps: int | None = Field(None, ge=1, description="Model requests in one turn, its subagents' included.")
    max_turn_tokens: int | None = Field(None, ge=1, description="Tokens sent and received in one turn.")
    max_turn_cost: float | None = Field(None, gt=0, description="US dollars in one turn.")


class Steps:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx = ctx
        self._config = config

    async def step(self, turn: Turn) -> Ending | None:
        if error := self._over_limit(turn.lineage[-1]):
            turn.error = error
            return "blocked"
        with self._ctx.lease() as gen:
            if compactor := gen.get(COMPACTOR):
                await compactor.compact(gen, turn, "step")
            await gen.serial(BEFORE_STEP, gen, turn.caller())
        if turn.cancel:
            return "aborted"

        with self._ctx.lease() as gen:
            reply = await _ask(gen, turn)
        await self._answer(turn, reply.message.tool_calls)
        turn.log("step/end", usage=reply.usage.to_json())

        if reply.error and images.give_up(turn, reply.error):
            return None
        if reply.error and reply.error.code == "CONTEXT_WINDOW_EXCEEDED":
            turn.overflows += 1
            with self._ctx.lease() as gen:
                if (compactor := gen.get(COMPACTOR)) and await compactor.compact(gen, turn, "overflow"):
                    return None
        turn.overflows = 0
        turn.error = reply.error if reply.finish == "error" else None
        return ENDINGS.get(reply.finish) or (None if reply.message.tool_calls else "completed")

    async def context(self, turn: Turn) -> Mapping[str, int]:
        with self._ctx.lease() as gen:
            call = gen[LLM].prepare(gen, request := await _request(gen, turn))
        parts = {
            "system": tokens.in_text(request.system),
            "tools": sum(tokens.in_text(f"{t.name}{t.description}{t.parameters}") for t in request.tools),
            "messages": 0,
            "results": 0,
        }
        for _, message in turn.agent.session.history:
            parts["results" if message.role == "tool" else "messages"] += tokens.in_message(message)
        return {**parts, "window": call.model.context_window}

    def _over_limit(self, turn: Turn) -> LlmError | None:
        config, usage = self._config, turn.usage
        for code, key, limit, used in (
            ("STEP_LIMIT", "maxSteps", config.max_steps, turn.requests),
            ("SPEND_LIMIT", "maxTurnTokens", config.max_turn_tokens, usage.prompt + usage.output),
            ("SPEND_LIMIT", "maxTurnCost", config.max_turn_cost, usage.cost),
        ):
            if limit and used >= limit:
                advice = f"Send another message to go on, or raise {key} in the row {self._ctx.id!r}."
                return LlmError(code, f"The turn reached its limit of {limit} ({key}). {advice}")
        return None

    async def _answer(self, turn: Turn, calls: Sequence[ToolCall]) -> None:
        """Run the calls in order, neighbours together where each is safe to."""
        while calls:
            size = max(1, self._safe(turn, calls)) if len(calls) > 1 else 1
            batch, calls = calls[:size], calls[size:]
            if size == 1:
                record.log_result(turn, batch[0], await self._call(turn, batch[0]))
            else:
                await self._together(turn, batch)

    def _safe(self, turn: Turn, calls: Sequence[ToolCall]) -> int:
        with self._ctx.lease() as gen:
            tools = gen[PIPELINE].available(gen, turn.caller())
            return len(list(takewhile(lambda call: call.name in tools and tools[call.name].parallel, calls)))

    async def _together(self, turn: Turn, calls: Sequence[ToolCall]) -> None:
        waiting = iter(enumerate(calls))
        results: dict[int, ToolResult] = {}
        started: set[int] = set()
        logged = 0

        def flush() -> None:
            nonlocal logged
            while logged in results:
                record.log_result(turn, calls[logged], results[logged])
                logged += 1

        async def work() -> None:
            for index, call in waiting:
                started.add(index)
                results[index] = await self._call(turn, call)
                flush()

        try:
            async with anyio.create_task_group() as tasks:
                for _ in calls[: self._config.max_parallel_tool_calls]:
                    tasks.start_soon(work)
        finally:  # a call that finished keeps its result, even if one before it never did
            for index in started:
                results.setdefault(index, record.INTERRUPTED)
            flush()

    async def _call(self, turn: Turn, call: ToolCall) -> ToolResult:
        if turn.cancel:
            return record.NOT_STARTED
        with self._ctx.lease() as gen:
            pipeline = gen[PIPELINE]
            turn.log("tool/call", callId=call.id, name=call.name, arguments=call.arguments)
            return await pipeline.execute(gen, call, turn.caller())


async def _request(gen: Generation, turn: Turn) -> Request:
    """The next request, but for its messages."""
    options, caller = turn.agent.options, turn.caller()
    choice = await gen[DEFAULT_MODEL].choose(gen, options.model)
    pipeline, prompter = gen.get(PIPELINE), gen.get(PROMPTER)
    tools: Sequence[ToolSpec] = [tool.spec for tool in pipeline.available(gen, caller).values()] if pipeline else []
    if prompter:
        system, tools = prompter.render(gen, caller, choice.model), prompter.order(tools)
    else:
        system = "\n\n".join(filter(None, (section(gen, caller) for section in gen.contributions(PROMPT).values())))
    return Request(
        choice.provider,
        choice.model,
        (),
        system,
        tuple(tools),
        options.reasoning_effort or choice.reasoning_effort,
        choice.temperature,
        options.max_tokens or choice.max_tokens,
        session_id=turn.agent.id,
        cancel=turn.cancel,
    )


async def _ask(gen: Generation, turn: Turn) -> Reply:
    turn.step += 1
    turn.log("step/start", generation=gen.number)
    request = await _request(gen, turn)
    record.log_settings(turn, request)
    session = turn.agent.session
    messages = images.messages(session)
    call = gen[LLM].prepare(gen, replace(request, messages=messages, tool_history=record.first_tools(session)))
    record.log_model(turn, call.model)
    whole = False
    try:
        await _stream(call, turn)
        whole = True
    finally:
        reply = _forgiven(call.reply, messages)
        message = record.log_reply(turn, reply, whole and reply.finish not in ENDINGS)
    return replace(reply, message=message)


def _forgiven(reply: Reply, history: Sequence[Message]) -> Reply:
    """Let calls whose arguments are not JSON get an error result, but not for a third step in a row."""
    if not (reply.error and reply.error.code == "MALFORMED_RESPONSE" and _garbled(reply.message)):
        return reply
    last = [message for message in history if message.role == "assistant" or message.kind == "user"][-2:]
    if last and all(map(_garbled, last)):
        return reply
    return replace(reply, message=replace(reply.message, is_error=False), finish="tool-calls", error=None)


def _garbled(message: Message) -> bool:
    try:
        for call in message.tool_calls:
            from_json(call.arguments, allow_inf_nan=False)
    except ValueError:
        return True
    return False


async def _stream(call: PreparedCall, turn: Turn) -> None:
    draft, emit = turn.agent.session.draft, turn.emit
    async with aclosing(call.stream()) as chunks:
        async for chunk in chunks:
            if type(chunk) is TextDelta:
                draft("text", chunk.text)
            elif type(chunk) is ReasoningDelta:
                draft("reasoning", chunk.text)
            emit(chunk)


@plugin(
    provides=[LOOP],
    uses=[LLM, DEFAULT_MODEL, optional(PIPELINE), optional(PROMPTER), optional(COMPACTOR)],
    config=Config,
)
def loop(ctx: Context, config: Config) -> None:
    """Run each step of a turn: a model request, then its tool calls."""
    ctx.provide(LOOP, Steps(ctx, config))
