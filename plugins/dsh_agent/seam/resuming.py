"""The options that a session has when it is opened afresh, and what they come to. A resume never widens them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dsh_core import Generation
from dsh_llm.seam import Json, LlmError
from dsh_sandbox.seam import MODES, POLICY, Mode
from dsh_sessions.seam import Events, Session

from .options import Options, Role
from .state import AGENT_STATE
from .turns import CEILINGS


def logged_options(session: Session, *, orphan: bool) -> dict[str, Any]:
    """The options that *session* last had. A subagent that is opened with no parent keeps its parent's limits."""
    options, started = dict(AGENT_STATE.of(session).options), Events.TURN_START.last(session)
    if orphan and session.info.parent and started:
        # The first release did not log what a subagent was allowed.
        options |= started.get("inherited", {} if options else {"sandbox": "read-only"})
    return options


def resumed_options(gen: Generation, session: Session, given: Options) -> tuple[Options, list[str]]:
    """*given*, with what it leaves unset taken from the log; and what the user should be told."""
    return with_logged(gen, session.info.id, logged_options(session, orphan=not given.parent), given)


def with_logged(gen: Generation, id: str, logged: Json, given: Options) -> tuple[Options, list[str]]:
    """As `resumed_options`, for a session that is not open."""
    before, warnings = dict(logged), []
    mode = before.get("sandbox")
    if mode and not given.sandbox and MODES.index(mode) > MODES.index(default_mode(gen, given.cwd)):
        warnings.append(f"Session {id!r} last ran with {mode}. A resume keeps that only with --sandbox {mode}.")
        del before["sandbox"]
    chosen = given.to_json()
    folders = dict.fromkeys((*before.get("folders", ()), *chosen.get("folders", ())))
    return given.with_json({**before, **chosen, "folders": list(folders)}), warnings


def default_mode(gen: Generation, cwd: Path) -> Mode:
    """The sandbox mode of an agent that names none."""
    policies = gen.get(POLICY)
    return policies.resolve(gen, cwd).mode if policies else "read-only"


def in_force(gen: Generation, options: Options) -> Options:
    """*options* with the model, the ceiling and the sandbox mode that its role and the composition leave it.

    Plan mode is not counted. Where no row provides a sandbox, there is no mode.
    """
    role, ceiling = role_and_ceiling(gen, options)
    mode = tightest(options.sandbox or default_mode(gen, options.cwd), ceiling) if gen.get(POLICY) else None
    return replace(options, model=options.model or role.model, sandbox=mode, ceiling=ceiling)


def role_and_ceiling(gen: Generation, options: Options) -> tuple[Role, Mode | None]:
    """The role of *options*, and the loosest mode that they, that role and the composition allow."""
    try:
        role = Role.of(gen, options)
    except LlmError:  # the next turn fails for that, and until then it may do nothing
        role = Role(sandbox="read-only", tools=())
    return role, tightest(options.ceiling, role.sandbox, *gen.contributions(CEILINGS).values())


def modes_up_to(ceiling: Mode | None) -> Sequence[Mode]:
    return MODES[: MODES.index(ceiling) + 1] if ceiling else MODES


def tightest(*modes: Mode | None) -> Mode | None:
    return next((mode for mode in MODES if mode in modes), None)
