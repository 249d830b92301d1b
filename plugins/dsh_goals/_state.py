"""A session's goal, folded from its log, and the changes that can be made to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict
from uuid import uuid4

from dsh_agent.seam import AGENT_STATE
from dsh_llm.seam import Json
from dsh_sessions.seam import Events, EventType, Fold, Session

ROUND = "goal-round"
"""The `kind` of the message that begins a round."""


class GoalError(Exception):
    """The change cannot be made. The text says why."""


class Goal(TypedDict):
    id: str
    revision: int
    objective: str
    phase: Literal["active", "paused", "blocked", "complete"]
    roundsStarted: int
    maxGoalRounds: int
    blockedReason: NotRequired[str]


class Change(TypedDict):
    operation: str
    goal: Goal | None
    armed: bool
    """Whether the end of a turn starts another round."""


CHANGE = EventType[Change]("goal/change")


@dataclass
class State:
    goal: Goal | None = None
    armed: bool = False
    just_armed: bool = False
    """Whether it was armed since the last turn ended, as by `/goal` in a session that has just been opened."""
    user_spoke: bool = False
    """Whether the present turn has a message from the user."""


STATE = Fold(State)


@STATE.on(CHANGE)
def _changed(state: State, change: Change) -> None:
    state.goal, state.armed = change["goal"], change["armed"]
    state.just_armed = change["armed"] and change["operation"] != "edit"


@STATE.on(Events.TURN_END)
def _turn_ended(state: State, data: Json) -> None:
    state.user_spoke = state.just_armed = False


@STATE.on(Events.USER_MESSAGE)
def _message(state: State, message: Json) -> None:
    kind = message.get("source", {}).get("kind")
    if kind == "user":
        state.user_spoke = True
    elif kind == ROUND and state.goal:
        state.goal = state.goal.copy()
        state.goal["roundsStarted"] += 1


def current(session: Session) -> Goal:
    """A copy of the goal, to change and `save`."""
    if not (goal := STATE.of(session).goal):
        raise GoalError("This session has no goal.")
    return goal.copy()


def save(session: Session, operation: str, goal: Goal | None, *, armed: bool) -> None:
    CHANGE.append(session, {"operation": operation, "goal": goal, "armed": armed})
    if not armed:
        withdraw_rounds(session)


def withdraw_rounds(session: Session) -> None:
    """Drop a round that was asked for and has not begun."""
    if waiting := [id for id, message in AGENT_STATE.of(session).inbox.items() if message.kind == ROUND]:
        Events.WITHDRAWN.append(session, {"ids": waiting})


def create(session: Session, objective: str, rounds: int) -> None:
    old = STATE.of(session).goal
    if old and old["phase"] != "complete":
        raise GoalError(f"There is a goal already, which must be completed, edited or cleared: {old['objective']}")
    id = f"goal-{uuid4().hex[:8]}"
    goal = Goal(id=id, revision=1, objective=_stated(objective), phase="active", roundsStarted=0, maxGoalRounds=rounds)
    save(session, "create", goal, armed=True)


def edit(session: Session, objective: str | None, rounds: int | None) -> None:
    goal = _next_revision(session)
    if objective is not None:
        goal["objective"] = _stated(objective)
    if rounds is not None:
        goal["maxGoalRounds"] = rounds
    save(session, "edit", goal, armed=STATE.of(session).armed)


def resume(session: Session, more_rounds: int) -> None:
    """Arm the goal. If it has used up its rounds, it gets *more_rounds*."""
    goal = _next_revision(session)
    goal["phase"] = "active"
    goal.pop("blockedReason", None)
    if goal["roundsStarted"] >= goal["maxGoalRounds"]:
        goal["maxGoalRounds"] = goal["roundsStarted"] + more_rounds
    save(session, "resume", goal, armed=True)


def stop(session: Session, phase: Literal["paused", "blocked", "complete"], reason: str = "") -> None:
    goal = _next_revision(session)
    goal["phase"] = phase
    if reason:
        goal["blockedReason"] = reason
    save(session, "pause" if phase == "paused" else phase, goal, armed=False)


def _next_revision(session: Session) -> Goal:
    goal = current(session)
    if goal["phase"] == "complete":
        raise GoalError("That goal is complete. Set a new one.")
    goal["revision"] += 1
    return goal


def _stated(objective: str) -> str:
    if not objective.strip():
        raise GoalError("A goal needs an objective.")
    return objective.strip()
