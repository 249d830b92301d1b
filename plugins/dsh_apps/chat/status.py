"""The status line."""

from __future__ import annotations

from contextlib import suppress

from dsh_agent.seam import in_force
from dsh_conversation.seam import STATUS, Conversation
from dsh_core import Generation
from dsh_llm.seam import DEFAULT_MODEL, ROUTES

from ..launch import running_jobs


async def status_items(conversation: Conversation, gen: Generation) -> list[str]:
    """Whatever is wrong with a part is left for the next turn to report."""
    options, cost = conversation.options, conversation.state.usage.cost
    with suppress(Exception):
        options = in_force(gen, options)
    parts = ["no model"]
    with suppress(Exception):
        choice = await gen[DEFAULT_MODEL].choose(gen, options.model)
        parts = [f"{choice.provider}/{choice.model}"]
        sizes = dict(await conversation.context())
        window = sizes.pop("window", 0) or gen.contributions(ROUTES)[choice.provider].model(choice.model).context_window
        parts.append(f"{sum(sizes.values()) / window:.0%} of {window / 1000:.0f}k")
    parts.append(f"${cost:.{4 if 0 < cost < 0.1 else 2}f}")
    parts.append("plan mode" if options.plan else options.sandbox or "")
    if jobs := len(running_jobs(gen, conversation)):
        parts.append(f"{jobs} job{'s' if jobs > 1 else ''}")
    for key, item in gen.contributions(STATUS).items():
        try:
            parts.append(item(conversation, gen))
        except Exception as error:
            parts.append(f"{key} failed: {error!r}")
    return [*filter(None, parts), f"gen {gen.number}"]
