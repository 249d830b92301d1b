"""The first half of a step: build a request from the log, stream its answer, and log that."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import count

import anyio
from pydantic_core import from_json

from dsh_core import Generation
from dsh_llm.seam import (
    DEFAULT_MODEL,
    LLM,
    RETRY_DELAY,
    LlmError,
    Message,
    PreparedCall,
    ReasoningDelta,
    Reply,
    Request,
    Retry,
    TextDelta,
    probe_model,
)
from dsh_sessions.seam import Events, flush
from dsh_tools.seam import offered_tools

from . import images, record
from .output import Output
from .seam import PROMPT, PROMPTER, STEP_FACTS, Role, Turn

BLANK_RETRIES = 2
_NUDGE = "Your reply held no answer and no tool call. Go on: call a tool, or give your answer."


async def request_for(gen: Generation, turn: Turn, output: Output | None = None) -> Request:
    """The next request, but for its messages and the tools that its history began with."""
    options, caller = turn.agent.options, turn.caller()
    role = Role.of(gen, options)
    choice = await gen[DEFAULT_MODEL].choose(gen, options.model or role.model)
    await probe_model(gen, choice.provider, choice.model)
    tools = offered_tools(gen, caller)
    if prompter := gen.get(PROMPTER):
        parts, tools = [prompter.render(gen, caller, choice.model)], prompter.order(tools)
    else:
        parts = [role.system, *(section(gen, caller) for section in gen.contributions(PROMPT).values())]
    request = Request(
        choice.provider,
        choice.model,
        (),
        "\n\n".join(filter(None, (*parts, turn.spec.instructions))),
        tuple(tools),
        options.reasoning_effort or role.reasoning_effort or choice.reasoning_effort,
        choice.temperature,
        options.max_tokens or choice.max_tokens,
        session_id=turn.agent.id,
        cancel=turn.cancel,
    )
    return output.asked_for(request, gen[LLM].prepare(gen, request).model) if output else request


async def ask(gen: Generation, turn: Turn, output: Output | None) -> Reply:
    """Start a step, and give its answer as it was logged. No call has run yet, so a failure is tried again."""
    session = turn.agent.session
    turn.step += 1
    facts = {key: value for more in gen.contributions(STEP_FACTS).values() for key, value in more(gen).items()}
    turn.log(Events.STEP_START, generation=gen.number, **facts)
    request = await request_for(gen, turn, output)
    record.log_settings(turn, request)
    first_tools = record.first_tools(session)
    blanks = 0
    for attempt in count(1):
        history = images.messages(session)
        call = gen[LLM].prepare(gen, replace(request, messages=history, tool_history=first_tools))
        record.log_model(turn, call.model, history)
        await flush(session)
        try:
            await _stream(call, turn)
        except BaseException:
            record.log_reply(turn, call.reply, whole=False)
            raise
        reply = _forgiven(call.reply, call.request.messages)
        if blank := _is_blank(reply):
            blanks += 1
            reply = _as_failure(reply, blanks)
        delay = (0.0 if blanks <= BLANK_RETRIES else None) if blank else _delay(call, reply, attempt)
        if delay is None or reply.error is None:
            break
        _abandon(turn, reply, Retry(call.request, reply.error, attempt, delay))
        if blank and blanks == 1:
            record.say(session, Message.user(_NUDGE, "nudge"))
        with anyio.move_on_after(delay):
            await turn.cancel.wait()
    if reply.error and reply.error.code == "CONTEXT_WINDOW_EXCEEDED":  # it may have taught the route the real window
        record.log_model(turn, gen[LLM].prepare(gen, request).model, history)
    message = record.log_reply(turn, reply, whole=reply.finish in ("stop", "tool-calls"))
    return Reply(message, reply.finish, reply.usage, reply.error)


async def _stream(call: PreparedCall, turn: Turn) -> None:
    draft, emit = turn.agent.session.draft, turn.emit
    async with aclosing(call.stream()) as chunks:
        async for chunk in chunks:
            if type(chunk) is TextDelta:
                draft("text", chunk.text)
            elif type(chunk) is ReasoningDelta:
                draft("reasoning", chunk.text)
            emit(chunk)


def _is_blank(reply: Reply) -> bool:
    return reply.finish == "stop" and not reply.message.tool_calls and not reply.message.text.strip()


def _as_failure(blank: Reply, times: int) -> Reply:
    text = "The model finished with no answer and no tool call" + (f", {times} times." if times > 1 else ".")
    message = replace(blank.message, content=(), is_error=True)
    return replace(blank, message=message, finish="error", error=LlmError("EMPTY_RESPONSE", text))


def _delay(call: PreparedCall, reply: Reply, attempt: int) -> float | None:
    """Seconds until a failed answer is asked for again. One that failed before any output has had its retries."""
    if reply.finish != "error" or not reply.error or not reply.message.content:
        return None
    delay: float | None = call.gen.bail(RETRY_DELAY, call, reply.error, attempt)
    return delay


def _abandon(turn: Turn, reply: Reply, retry: Retry) -> None:
    turn.spend(reply.usage)
    facts = {"attempt": retry.attempt, "code": retry.error.code, "text": str(retry)}
    turn.log(Events.LLM_RETRY, **facts, abandoned=reply.message.text, usage=reply.usage.to_json())


def _forgiven(reply: Reply, history: Sequence[Message]) -> Reply:
    """Let calls whose arguments are not JSON get an error result, but not for a third step in a row."""
    error = reply.error
    if not (error and error.code == "MALFORMED_RESPONSE" and not error.retryable and _garbled(reply.message)):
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
