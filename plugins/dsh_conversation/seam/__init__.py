"""The conversation seam: what front ends drive, and where plugins add to all of them."""

from .commands import COMMAND_MISSING, COMMAND_SOURCES, COMMANDS, Chat, Command, CommandError, CommandSource
from .items import (
    RENDERERS,
    AddedContext,
    AgentUpdate,
    Call,
    Diff,
    Item,
    ModelText,
    Notice,
    Signal,
    Table,
    TurnEnd,
    Update,
    UserMessage,
)
from .service import (
    CONVERSATIONS,
    GO_ON,
    STATUS,
    Ask,
    Choice,
    Chooser,
    Conversation,
    Conversations,
    State,
    Submission,
)

# isort: split
# These are shared among dsh's own packages. They are not public, and may change.
from .images import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from .images import own_images as own_images
from .items import fenced as fenced

__all__ = [
    "COMMANDS",
    "COMMAND_MISSING",
    "COMMAND_SOURCES",
    "CONVERSATIONS",
    "GO_ON",
    "RENDERERS",
    "STATUS",
    "AddedContext",
    "AgentUpdate",
    "Ask",
    "Call",
    "Chat",
    "Choice",
    "Chooser",
    "Command",
    "CommandError",
    "CommandSource",
    "Conversation",
    "Conversations",
    "Diff",
    "Item",
    "ModelText",
    "Notice",
    "Signal",
    "State",
    "Submission",
    "Table",
    "TurnEnd",
    "Update",
    "UserMessage",
]
