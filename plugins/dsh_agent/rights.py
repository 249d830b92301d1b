"""What an agent may do: its options, narrowed by its role and its parent, and never widened by a resume."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsh_core import Generation
from dsh_llm.seam import Json, LlmError
from dsh_sandbox.seam import MODES, POLICY, Mode
from dsh_sessions.seam import Events, Session
from dsh_tools.seam import Caller

from .questions import is_relay
from .seam import AGENT_STATE, Options, Role


def tightest(*modes: Mode | None) -> Mode | None:
    return next((mode for mode in MODES if mode in modes), None)


def _common(tools: Collection[str] | None, limit: Collection[str] | None) -> Collection[str] | None:
    if tools is None or limit is None:
        return limit if tools is None else tools
    return {name for name in tools if name in limit}


def effective(gen: Generation | None, own: Options, above: Caller | None) -> Options:
    """*own*, with the permissions that are left once plan mode, its role and the agent *above* have had their say."""
    try:
        role = Role.of(gen, own) if gen else None
    except LlmError:
        role = None
    if role is None:  # the turn is about to fail for that, and until then it may do nothing
        return replace(own, ceiling="read-only", tools=())
    if not (own.plan or above or role.sandbox or role.tools is not None):
        return own
    ceiling, tools = tightest("read-only" if own.plan else own.ceiling, role.sandbox), _common(own.tools, role.tools)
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
    mode = caller.sandbox or _default_mode(gen, caller.cwd)
    return Options(caller.cwd, sandbox=mode, ceiling=caller.ceiling, tools=caller.tools).to_json()


def logged(session: Session, orphan: bool) -> dict[str, Any]:
    """The options that *session* last had. A subagent that is opened with no parent keeps its parent's limits."""
    options, started = dict(AGENT_STATE.of(session).options), Events.TURN_START.last(session)
    if orphan and session.info.parent and started:
        # The first release did not log what a subagent was allowed.
        options |= started.get("inherited", {} if options else {"sandbox": "read-only"})
    return options


def resumed(gen: Generation, session: Session, given: Options) -> tuple[Options, list[str]]:
    """*given*, with what it leaves unset taken from the log; and what the user should be told."""
    id, before, warnings = session.info.id, logged(session, orphan=not given.parent), []
    mode = before.get("sandbox")
    if mode and not given.sandbox and tightest(mode, _default_mode(gen, given.cwd)) != mode:
        warnings.append(f"Session {id!r} last ran with {mode}. A resume keeps that only with --sandbox {mode}.")
        del before["sandbox"]
    chosen = given.to_json()
    folders = dict.fromkeys((*before.get("folders", ()), *chosen.get("folders", ())))
    return given.with_json({**before, **chosen, "folders": list(folders)}), warnings


def _default_mode(gen: Generation, cwd: Path) -> Mode:
    policies = gen.get(POLICY)
    return policies.resolve(gen, cwd).mode if policies else "read-only"
