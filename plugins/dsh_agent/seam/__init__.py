"""The agent seam: what front ends drive, and where plugins add to a turn."""

from .agents import (
    AGENTS,
    RUNNERS,
    Agent,
    AgentEvent,
    Agents,
    Ending,
    Progress,
    Prompt,
    Runner,
    Runners,
    TurnResult,
)
from .options import LATER, ROLES, Limits, Options, Role, TurnSpec
from .state import AGENT_STATE, AgentState, OpenQuestion, OpenTurn, QueuedPrompt, notify
from .subagents import run_subagent, subagent_options
from .turns import (
    BEFORE_END,
    BEFORE_STEP,
    COMPACTOR,
    LOOP,
    PROMPT,
    PROMPTER,
    SESSION_START,
    TRACER,
    TURN_ENDING,
    Compactor,
    Loop,
    Prompter,
    Section,
    Turn,
    hold_agent,
    progress,
)

# isort: split
# These are shared among dsh's own packages. They are not public, and may change.
from .agents import as_message as as_message
from .resuming import in_force as in_force
from .resuming import modes_up_to as modes_up_to
from .resuming import resumed_options as resumed_options
from .resuming import with_logged as with_logged
from .rewinding import tell_if_files_stay as tell_if_files_stay
from .state import answer_from_json as answer_from_json
from .state import answer_to_json as answer_to_json
from .state import put_question as put_question
from .turns import CEILINGS as CEILINGS
from .turns import STEP_FACTS as STEP_FACTS

__all__ = [
    "AGENTS",
    "AGENT_STATE",
    "BEFORE_END",
    "BEFORE_STEP",
    "COMPACTOR",
    "LATER",
    "LOOP",
    "PROMPT",
    "PROMPTER",
    "ROLES",
    "RUNNERS",
    "SESSION_START",
    "TRACER",
    "TURN_ENDING",
    "Agent",
    "AgentEvent",
    "AgentState",
    "Agents",
    "Compactor",
    "Ending",
    "Limits",
    "Loop",
    "OpenQuestion",
    "OpenTurn",
    "Options",
    "Progress",
    "Prompt",
    "Prompter",
    "QueuedPrompt",
    "Role",
    "Runner",
    "Runners",
    "Section",
    "Turn",
    "TurnResult",
    "TurnSpec",
    "hold_agent",
    "notify",
    "progress",
    "run_subagent",
    "subagent_options",
]
