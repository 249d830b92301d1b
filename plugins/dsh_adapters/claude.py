"""Claude's reasoning controls, which Messages and Bedrock share."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .wire import Call, Obj

_MIN_BUDGET = 1024
TOOL_STREAMING = "fine-grained-tool-streaming-2025-05-14"
"""Without this beta a call's arguments come only once they are whole, which can mean minutes of silence."""


@dataclass(slots=True)
class Controls:
    max_tokens: int
    temperature: float | None
    fields: Obj = field(default_factory=dict)
    betas: list[str] = field(default_factory=list)


def version(model: str) -> tuple[int, int]:
    """`(4, 5)` for `claude-haiku-4-5-20251001`; zeros for a name that is not Claude's."""
    found = re.search(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d{1,2})(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def binds(model: str) -> bool:
    """Whether it refuses signed thinking once the prompt before it has changed. Older ones may refuse the remedy."""
    return version(model) >= (5, 1)


def can_be_forced(model: str, thinks: bool) -> bool:
    """Whether it takes a forced tool choice. The newest never do, and the older not beside a thinking budget."""
    release = version(model)
    return release < (5, 1) and (not thinks or release >= (4, 6))


def controls(call: Call) -> Controls:
    release = version(call.request.model)
    limit = call.required_max_tokens
    result = Controls(limit, None if call.thinks or release >= (4, 7) else call.temperature)
    if call.effort == "off":
        result.fields["thinking"] = {"type": "disabled"}
    elif release >= (5, 0) or (call.thinks and (release >= (4, 6) or call.compat.force_adaptive_thinking)):
        result.fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        if call.effort:
            has_xhigh = release >= (4, 7) or "xhigh" in call.model.efforts
            nearest = {"minimal": "low", "xhigh": "xhigh" if has_xhigh else "high"}
            result.fields["output_config"] = {"effort": nearest.get(call.effort, call.effort)}
        if binds(call.request.model):
            result.fields["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
            result.betas.append("thinking-binding-controls-2026-08-01")
    elif call.thinks and limit > _MIN_BUDGET:
        budget = max(_MIN_BUDGET, min(call.budget, limit - _MIN_BUDGET))
        result.fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if release >= (4, 0):
            result.betas.append("interleaved-thinking-2025-05-14")
    return result
