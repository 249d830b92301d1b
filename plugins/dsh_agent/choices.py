"""An agent's options: the session's, which the user chose last, and those that a turn came with."""

from __future__ import annotations

from dataclasses import replace

from dsh_llm.seam import Json
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import Events, Session

from .seam import AGENT_STATE, LATER, Options
from .seam.resuming import tightest


class Choices:
    """The log has all that it can hold of them. This adds the rest: the folder, the answerer and the parent."""

    def __init__(self, session: Session, options: Options) -> None:
        self.of_turn: Options | None = None
        """Those of the running turn, where they are not the session's."""
        self.of_session = options
        self.cap: Mode | None = None
        """The mode that was asked for on opening, which also binds the work that the log already held."""
        self._session = session

    @property
    def current(self) -> Options:
        return self.with_plan(self.of_turn or self.of_session)

    def with_plan(self, options: Options) -> Options:
        plan = AGENT_STATE.of(self._session).plan
        return options if options.plan == plan else replace(options, plan=plan)

    def choose_now(self, options: Options) -> None:
        """Make *options* the session's, and the open turn's too."""
        state = AGENT_STATE.of(self._session)
        only_plan = options.plan != state.plan and replace(options, plan=state.plan) == self.current
        self.set_plan(options.plan)
        if only_plan:  # as when a plan is approved, which must not make one turn's options the session's
            return
        chosen = options.to_json()
        if chosen != state.options or (state.turn and state.turn.options is not None):
            Events.OPTIONS.append(self._session, {"options": chosen})
        self.of_session, self.of_turn, self.cap = options, None, None

    def choose_for_later(self, options: Options, running: bool) -> None:
        """Make *options* the session's. An open turn keeps those that it has."""
        state = AGENT_STATE.of(self._session)
        if options.plan and not state.turn:
            self.set_plan(True)
        if (chosen := options.to_json()) != state.options:
            later = {"later": True} if state.turn else {}
            self._session.append(Events.OPTIONS, {"options": chosen, **later})
        if running:
            self.of_turn = self.of_turn or self.of_session
        self.of_session = options

    def set_plan(self, active: bool) -> None:
        if active != AGENT_STATE.of(self._session).plan:
            Events.PLAN_MODE.append(self._session, {"active": active})

    def from_json(self, logged: Json) -> Options:
        """The options that a turn came with, in another process or before an eviction."""
        options = self.of_session.with_json(logged)
        answerer = options.answerer or (LATER if logged.get("attended") else None)
        ceiling = tightest(options.ceiling, self.cap)
        return replace(options, answerer=answerer, ceiling=ceiling, plan=bool(logged.get("plan")))


def to_json(options: Options) -> Json:
    """The options that a prompt comes with, as they are logged with it."""
    flags = {"plan": options.plan, "attended": options.answerer is not None}
    return options.to_json() | {name: True for name, flag in flags.items() if flag}
