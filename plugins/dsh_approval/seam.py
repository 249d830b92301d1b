"""The approval seam: whether a tool call may go ahead, and the person who can be asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Literal, Protocol

from dsh_core import Service
from dsh_llm.seam import Json
from dsh_sandbox.seam import Mode
from dsh_sessions.seam import Session

__all__ = [
    "APPROVAL",
    "PRESET",
    "Answer",
    "Answerer",
    "Approval",
    "ApprovalRequest",
    "Decision",
    "Denial",
    "Preset",
    "Question",
]

Answer = Literal["once", "session", "deny", "prefix", "folder"]
"""`prefix` and `folder` allow, for the session, what the request's field of that name offers."""


@dataclass(frozen=True, slots=True)
class Denial:
    """`deny`, with the user's reason, which the model is given."""

    reason: str


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A tool call, as it is put to the rules and to the user."""

    session_id: str
    call_id: str
    tool: str
    arguments: Json
    subject: str = ""
    """What rules match and the user is shown: a command, a path or a URL."""
    reason: str = ""
    """Why the call needs approval whatever the rules say; empty for an ordinary call."""
    escalation: Mode | None = None
    """The looser sandbox mode that the call asks for."""
    _: KW_ONLY
    cwd: str = ""
    """The folder that the call runs in, if that is not the session's."""
    opens: str = ""
    """The one more folder that the call asks to write in."""
    prefix: str = ""
    """If set, the user may answer `prefix`: commands that start with these words, such as `git push`."""
    folder: str = ""
    """If set, the user may answer `folder`: this folder, for the rest of the session."""


@dataclass(frozen=True, slots=True)
class Question:
    """Something that the model or an MCP server asks the user."""

    id: str
    question: str
    options: tuple[str, ...] = ()
    multi_select: bool = False


class Answerer(Protocol):
    """The person at a front end. Either method is cancelled if the turn is."""

    async def approve(self, request: ApprovalRequest) -> Answer | Denial:
        """Ask whether the call may run, and for how long the answer holds."""

    async def ask(self, questions: Sequence[Question]) -> Sequence[str] | None:
        """One answer for each question, or `None` if this front end cannot ask."""


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether a call may run, and if not, the reason that the model is given."""

    allowed: bool
    reason: str = ""
    """The model is shown this when the call is refused."""
    _: KW_ONLY
    folders: tuple[Path, ...] = ()
    """The folders that the user has opened for writing in this session."""
    instead: bool = False
    """The call runs with those folders, in place of the looser mode that it asked for."""


class Approval(Protocol):
    """Decides whether a tool call may run, by the rules or by asking.

    One that asks nobody can have the attribute `asks = False`. The model is then not invited to ask for more access.
    """

    async def decide(self, request: ApprovalRequest, session: Session, answerer: Answerer | None) -> Decision:
        """Say whether a call may run, and log why. With nobody to ask, deny at once."""


@dataclass(frozen=True, slots=True)
class Preset:
    """The sandbox mode and approval policy to use where their own rows set none."""

    sandbox: Mode = "workspace-write"
    """The sandbox mode."""
    approval: Literal["ask", "never"] = "ask"
    """The approval policy."""


APPROVAL = Service[Approval]("approval")
"""The service of the row `approval`."""
PRESET = Service[Preset]("permission-preset")
"""The service of the row `permission`."""
