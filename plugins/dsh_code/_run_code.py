"""The tool `run_code`, which stands in for all the others in the model's request."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

from dsh_agent.seam import progress
from dsh_core import Context, Generation
from dsh_llm.seam import Text, ToolSpec
from dsh_tools.seam import OFFER, PIPELINE, Caller, Invocation, ToolResult, add_tool

from ._calls import InnerCalls
from ._interpreter import Script, require_monty, run
from ._stubs import stub

NAME = "run_code"
DESCRIPTION = """\
Run a Python script that calls the functions below, each with `await`. You get back only what it prints and the value \
of its last line, so do several steps in one script and keep its output to what you need. A failed call raises \
RuntimeError. asyncio.gather runs calls together. asyncio, json and re are imported; there are no packages, no open() \
and no network. Nothing is kept between scripts."""

Offer = Callable[[Generation, Caller, Sequence[ToolSpec]], Sequence[ToolSpec]]


def offer_run_code(ctx: Context, *, usual_ms: float, most_ms: float, memory: int, most_at_once: int) -> None:
    require_monty()

    async def run_code(
        call: Invocation,
        code: str,
        description: Annotated[str, "A few words, for the user"] = "",
        timeoutMs: float = usual_ms,
    ) -> ToolResult:
        calls = InnerCalls(ctx.tree, call, most_at_once)
        seconds = min(timeoutMs if timeoutMs > 0 else usual_ms, most_ms) / 1000
        script = Script(code=code, tools=calls.functions(without=[NAME]), seconds=seconds, memory=memory)
        outcome = await run(script, call.caller.session, partial(progress, call))
        text = outcome.text or "The script printed nothing, and its last line has no value."
        return ToolResult((Text(text), *calls.images), is_error=bool(outcome.error))

    # It touches nothing by itself. Plan mode, approval and checkpoints judge each call that it makes.
    add_tool(ctx, run_code, description=DESCRIPTION, kind="think", subject="code")
    ctx.on(OFFER, _fold_into_one, prepend=True)


def _fold_into_one(gen: Generation, caller: Caller, specs: Sequence[ToolSpec], next: Offer) -> Sequence[ToolSpec]:
    """Describe the rows' tools inside `run_code`. Those that the caller brought stay tools of their own."""
    shown = {spec.name: spec for spec in next(gen, caller, specs)}
    if NAME not in shown:
        return list(shown.values())
    runner, tools = shown.pop(NAME), gen[PIPELINE].available(gen, caller)
    folded = [name for name in shown if name in tools and name not in caller.own_tools]
    stubs = [stub(shown.pop(name), tools[name].returns) for name in folded]
    return [replace(runner, description="\n\n".join([runner.description, *stubs])), *shown.values()]
