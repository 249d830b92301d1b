"""Row `goal`: while a goal is armed, each turn that completes starts another. It also has the command `/goal`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, Field, PositiveInt

from dsh_agent.seam import SESSION_START, TURN_ENDING, Prompt, notify
from dsh_conversation.seam import COMMAND_SOURCES, Chat, Command, CommandError
from dsh_core import Context, Generation, Service, plugin
from dsh_sessions.seam import Session
from dsh_tools.seam import Caller

from . import _state
from ._state import ROUND, STATE, Goal, GoalError

MOST_ROUNDS = Service[int]("goal-rounds")


class Config(BaseModel):
    defaultMaxGoalRounds: PositiveInt = Field(256, description="The cap on a goal's rounds. The model cannot raise it.")


def _instruction(goal: Goal) -> str:
    return (
        f"Goal: {goal['objective']}\n"
        f"Work on it. Once you have checked that it is met, call update_goal with goal_id {goal['id']}, "
        f"revision {goal['revision']} and action complete. Until then you will be given further turns."
    )


def _next_round(gen: Generation, caller: Caller, ending: str) -> None:
    session = caller.session
    if not STATE.of(session).armed:
        return
    goal = _state.current(session)
    if ending != "completed":
        _state.save(session, "disarm", goal, armed=False)
    elif goal["roundsStarted"] >= goal["maxGoalRounds"]:
        _state.stop(session, "blocked", "It has used all its rounds.")
        text = f"The goal stopped after {goal['roundsStarted']} rounds. `/goal resume` gives it more."
        notify(session, text, source="goal")
    else:
        _state.withdraw_rounds(session)
        text = f"Round {goal['roundsStarted'] + 1} of at most {goal['maxGoalRounds']}. {_instruction(goal)}"
        notify(session, text, source=ROUND, wake=True)


def _disarm_on_resume(gen: Generation, caller: Caller, how: str) -> None:
    """Nobody expects a session that they open again to run on unasked."""
    state = STATE.of(caller.session)
    if state.armed and not state.just_armed:
        _state.save(caller.session, "disarm", _state.current(caller.session), armed=False)


def _status(session: Session) -> str:
    goal = _state.current(session)
    phase = "active, but waiting for /goal resume" if goal["phase"] == "active" else goal["phase"]
    rounds = f"{goal['roundsStarted']} of {goal['maxGoalRounds']} rounds used"
    line = f"Goal ({'active' if STATE.of(session).armed else phase}; {rounds}): {goal['objective']}"
    return "\n".join(filter(None, (line, goal.get("blockedReason"))))


@plugin(provides=[MOST_ROUNDS], config=Config)
def goal(ctx: Context, config: Config) -> None:
    """Keep an agent working on a session's goal, up to a cap on rounds."""

    async def command(chat: Chat, gen: Generation, text: str) -> Prompt | None:
        agent = await chat.agent()
        session, begins = agent.session, False
        try:
            match text.split(maxsplit=1):
                case []:
                    pass
                case ["clear"]:
                    _state.save(session, "clear", None, armed=False)
                    chat.show("There is no goal now.")
                    return None
                case ["pause"]:
                    _state.stop(session, "paused")
                case ["edit", *objective]:
                    _state.edit(session, "".join(objective), None)
                case ["resume"]:
                    _state.resume(session, config.defaultMaxGoalRounds)
                    begins = True
                case _:
                    _state.create(session, text, config.defaultMaxGoalRounds)
                    begins = True
            chat.show(_status(session))
        except GoalError as error:
            raise CommandError(str(error)) from None
        return _instruction(_state.current(session)) if begins and not agent.busy else None

    async def commands(gen: Generation, cwd: Path) -> Mapping[str, Command]:
        usage = "[OBJECTIVE | edit OBJECTIVE | pause | resume | clear]"
        return {"goal": Command(command, "Work on an objective until it is met", usage, anytime=True)}

    ctx.provide(MOST_ROUNDS, config.defaultMaxGoalRounds)
    ctx.contribute(COMMAND_SOURCES, "goal", commands)
    ctx.on(SESSION_START, _disarm_on_resume)
    ctx.on(TURN_ENDING, _next_round)
