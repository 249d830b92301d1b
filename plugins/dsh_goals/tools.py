"""Row `tool-goal`: the tools with which the model sets, reads and ends a goal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from dsh_core import Context, Generation, plugin
from dsh_sessions.seam import Session
from dsh_tools.seam import Caller, Invocation, ToolError, add_tool

from . import _state
from ._state import STATE, GoalError
from .rounds import MOST_ROUNDS

Action = Literal["edit", "pause", "resume", "complete", "blocked"]
RETURNS = "{goal: {id, revision, objective, phase, roundsStarted, maxGoalRounds} | None, activation: str}"


class Config(BaseModel):
    blockedAfterConsecutiveRounds: NonNegativeInt = Field(3, description="The rounds before the model may give up.")


def _report(session: Session) -> dict[str, object]:
    state = STATE.of(session)
    return {"goal": state.goal, "activation": "armed" if state.armed else "disarmed"}


def _is_the_users_agent(gen: Generation, caller: Caller) -> bool:
    return caller.session.info.parent is None


def _require_the_user(session: Session, doing: str) -> None:
    """Otherwise the model could give itself rounds without end."""
    if not STATE.of(session).user_spoke:
        raise GoalError(f"Only the user can ask you to {doing} a goal, and they have said nothing in this turn.")


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except GoalError as error:
        raise ToolError(str(error)) from None


@plugin(inject=[MOST_ROUNDS], config=Config)
def tools(ctx: Context, config: Config) -> None:
    """The tools `create_goal`, `get_goal` and `update_goal`."""
    most = ctx[MOST_ROUNDS]

    def capped(rounds: int | None) -> int | None:
        if rounds is not None and rounds < 1:
            raise GoalError("max_goal_rounds must be at least 1.")
        return rounds and min(rounds, most)

    async def create_goal(call: Invocation, objective: str, max_goal_rounds: int | None = None) -> object:
        """Set a goal when the user wants long work carried through. You get further turns until you complete it."""
        session = call.caller.session
        with _refusals():
            _require_the_user(session, "create")
            _state.create(session, objective, capped(max_goal_rounds) or most)
        return _report(session)

    async def get_goal(call: Invocation) -> object:
        """The session's goal, with its id and revision."""
        return _report(call.caller.session)

    async def update_goal(
        call: Invocation,
        goal_id: str,
        revision: int,
        action: Annotated[Action, "edit, pause and resume only if the user asks"],
        objective: str | None = None,
        max_goal_rounds: int | None = None,
        blocked_reason: str = "",
    ) -> object:
        """Change the goal, or end it as complete or blocked."""
        session = call.caller.session
        with _refusals():
            goal = _state.current(session)
            if (goal_id, revision) != (goal["id"], goal["revision"]):
                raise GoalError(f"The goal is now {goal['id']}, revision {goal['revision']}: {goal['objective']}")
            if action in ("edit", "pause", "resume"):
                _require_the_user(session, action)
            match action:
                case "edit":
                    _state.edit(session, objective, capped(max_goal_rounds))
                case "pause":
                    _state.stop(session, "paused")
                case "resume":
                    _state.resume(session, capped(max_goal_rounds) or most)
                case "complete":
                    _state.stop(session, "complete")
                case "blocked":
                    give_up(session, goal, blocked_reason.strip())
        return _report(session)

    def give_up(session: Session, goal: _state.Goal, reason: str) -> None:
        least = config.blockedAfterConsecutiveRounds
        if not reason:
            raise GoalError("Say in blocked_reason what stands in the way.")
        if goal["roundsStarted"] < least and not STATE.of(session).user_spoke:
            raise GoalError(f"Try another way first. A goal can be called blocked from round {least}.")
        _state.stop(session, "blocked", reason)

    for function in (create_goal, get_goal, update_goal):
        add_tool(ctx, function, kind="think", offered=_is_the_users_agent, returns=RETURNS)
