"""What an agent may do: its options, narrowed by its role and its parent."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from dsh_core import Generation
from dsh_llm.seam import Json
from dsh_tools.seam import Caller

from .questions import is_relay
from .seam import Options
from .seam.resuming import default_mode, role_and_ceiling, tightest


def _common(tools: Collection[str] | None, limit: Collection[str] | None) -> Collection[str] | None:
    if tools is None or limit is None:
        return limit if tools is None else tools
    return {name for name in tools if name in limit}


def effective(gen: Generation | None, own: Options, above: Caller | None) -> Options:
    """*own*, with the permissions that are left once plan mode, its role and the agent *above* have had their say."""
    if gen is None:
        return replace(own, ceiling="read-only", tools=())
    role, ceiling = role_and_ceiling(gen, own)
    ceiling = "read-only" if own.plan else ceiling
    if above is None and ceiling == own.ceiling and role.tools is None:
        return own
    tools = _common(own.tools, role.tools)
    if above is None:
        return replace(own, ceiling=ceiling, tools=tools)
    return replace(
        own,
        sandbox=above.sandbox,
        ceiling=tightest(ceiling, above.ceiling, own.sandbox),
        tools=_common(tools, above.tools),
        folders=above.folders,
        answerer=own.answerer if above.answerer and is_relay(own.answerer) else above.answerer,
    )


def inherited(gen: Generation, caller: Caller) -> Json:
    """What a subagent's turn logs of its permissions, for the day that its session is opened without its parent."""
    mode = caller.sandbox or default_mode(gen, caller.cwd)
    return Options(caller.cwd, sandbox=mode, ceiling=caller.ceiling, tools=caller.tools).to_json()
