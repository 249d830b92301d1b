"""Row `agent-loop`: one step of a turn, which is to ask the model, then make the calls in its answer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from pydantic import Field

from dsh_core import CHECKS, Context, Generation, optional, plugin
from dsh_llm.seam import DEFAULT_MODEL, LLM, FinishReason, LlmError, Message, Reply
from dsh_sessions.seam import Events
from dsh_tools.seam import EXECUTE, PIPELINE

from . import images, record, replay, tokens
from .ask import ask, request_for
from .calls import Calls, note_beginning
from .checks import tools_that_cannot_run
from .config import Settings
from .output import Output
from .replay import OpenStep
from .seam import BEFORE_STEP, COMPACTOR, LOOP, PROMPTER, Ending, Role, Turn

ENDINGS: dict[FinishReason, Ending] = {
    "max-tokens": "max-tokens",
    "content-filter": "blocked",
    "aborted": "aborted",
    "error": "error",
}


class Config(Settings):
    max_parallel_tool_calls: int = Field(10, ge=1)
    """How many calls run at once."""
    max_steps: int | None = Field(None, ge=1, description="Model requests in one turn, its subagents' included.")
    max_turn_tokens: int | None = Field(None, ge=1, description="Tokens sent and received in one turn.")
    max_turn_cost: float | None = Field(None, gt=0, description="US dollars in one turn.")


class Steps:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx = ctx
        self._config = config

    async def step(self, turn: Turn) -> Ending | None:
        session = turn.agent.session
        with self._ctx.lease() as gen:
            schema = turn.spec.output_schema
            schema = Role.of(gen, turn.agent.options).output_schema if schema is None else schema
            output = None if schema is None else Output(turn, schema)
            over_limit = next(self._limits_reached(gen, turn), None)

        # The log may end anywhere in a step, or just after the last one.
        if earlier := replay.open_step(session):
            return await self._finish(turn, earlier, output)
        if replay.has_answered(session):
            return "completed"

        if output:
            output.check_retries()
        if over_limit:
            turn.error = over_limit
            return "blocked"
        with self._ctx.lease() as gen:
            if compactor := gen.get(COMPACTOR):
                await compactor.compact(gen, turn, "step")
            await gen.serial(BEFORE_STEP, gen, turn.caller())
        if turn.cancel:
            return "aborted"
        if session.history and session.history[-1][1].role == "assistant":  # no provider takes that as a request
            record.say(session, Message.user("Go on.", "nudge"))

        with self._ctx.lease() as gen:
            reply = await ask(gen, turn, output)
        # A small model that must call a tool, and wants to answer in words, talks on until it is cut off.
        rambled = output and output.by_tool and reply.finish == "max-tokens" and reply.message.text
        if reply.finish in ENDINGS and not rambled:
            turn.log(Events.STEP_END, usage=reply.usage.to_json())
            return await self._cut_short(turn, reply)
        turn.overflows = 0
        return await self._finish(turn, OpenStep(reply.message, reply.usage), output)

    async def _finish(self, turn: Turn, step: OpenStep, output: Output | None) -> Ending | None:
        """Answer the calls that have no result yet, and end the step."""
        calls = Calls(self._ctx, turn, output, self._config.max_parallel_tool_calls, step)
        if not await calls.answer(step.unanswered):
            return "waiting"
        if step.answer is None:  # it was cut off while the model spoke, and the next step asks again
            done = False
        elif step.answer.tool_calls:
            done = bool(output and replay.typed_output(turn.agent.session))
        else:
            done = await output.judge_text(step.answer.text) if output else True
        turn.log(Events.STEP_END, usage=step.usage.to_json())
        return "completed" if done else None

    async def _cut_short(self, turn: Turn, reply: Reply) -> Ending | None:
        """End the turn, unless a smaller request may succeed."""
        if reply.error and images.give_up(turn, reply.error):
            return None
        if reply.error and reply.error.code == "CONTEXT_WINDOW_EXCEEDED":
            turn.overflows += 1
            with self._ctx.lease() as gen:
                if (compactor := gen.get(COMPACTOR)) and await compactor.compact(gen, turn, "overflow"):
                    return None
        turn.error = reply.error if reply.finish == "error" else None
        return ENDINGS[reply.finish]

    async def context(self, turn: Turn) -> Mapping[str, int]:
        with self._ctx.lease() as gen:
            call = gen[LLM].prepare(gen, request := await request_for(gen, turn))
        parts = {
            "system": tokens.in_text(request.system),
            "tools": sum(tokens.in_text(f"{t.name}{t.description}{t.parameters}") for t in request.tools),
            "messages": 0,
            "results": 0,
        }
        for _, message in turn.agent.session.history:
            parts["results" if message.role == "tool" else "messages"] += tokens.in_message(message)
        return {**parts, "window": call.model.context_window}

    def _limits_reached(self, gen: Generation, turn: Turn) -> Iterator[LlmError]:
        """This row's limits bind the outermost turn. A turn's own, and its role's, bind it and its subagents."""
        config, lineage = self._config, turn.lineage
        of_row = {"maxSteps": config.max_steps, "maxTurnTokens": config.max_turn_tokens}
        yield from _reached(lineage[-1], {**of_row, "maxTurnCost": config.max_turn_cost}, f"the row {self._ctx.id!r}")
        for each in lineage:
            role = Role.of(gen, each.agent.options)
            for limits, where in (each.spec.limits, "its limits"), (role.limits, "its role"):
                yield from _reached(each, {"steps": limits.steps, "tokens": limits.tokens, "cost": limits.cost}, where)


def _reached(turn: Turn, limits: Mapping[str, float | None], where: str) -> Iterator[LlmError]:
    """*limits* has the limits on steps, tokens and cost, in that order, under the names that set them."""
    usage = turn.usage
    uses = ("STEP_LIMIT", turn.requests), ("SPEND_LIMIT", usage.prompt + usage.output), ("SPEND_LIMIT", usage.cost)
    for (key, limit), (code, used) in zip(limits.items(), uses, strict=True):
        if limit and used >= limit:
            advice = f"Send another message to go on, or raise {key} in {where}."
            yield LlmError(code, f"The turn reached its limit of {limit} ({key}). {advice}")


@plugin(
    provides=[LOOP],
    uses=[LLM, DEFAULT_MODEL, optional(PIPELINE), optional(PROMPTER), optional(COMPACTOR)],
    config=Config,
)
def loop(ctx: Context, config: Config) -> None:
    """Run each step of a turn: a model request, then its tool calls."""
    ctx.provide(LOOP, Steps(ctx, config))
    ctx.contribute(CHECKS, ctx.id, tools_that_cannot_run)
    ctx.on(EXECUTE, note_beginning, prepend=True)
