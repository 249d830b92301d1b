"""What the model is told of a rewind that restored no file, whichever command made it."""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING

from dsh_sessions.seam import Events, LogEvent, Session, unrewound

from .state import notify

if TYPE_CHECKING:
    from dsh_checkpoints.seam import Checkpoints

_FILES_STAY = "The conversation was rewound, but the files were not: they keep the changes of the turns taken back."


def tell_if_files_stay(session: Session, checkpoints: Checkpoints | None) -> bool:
    """Tell the model if the newest rewind made it forget changes to files, and say whether it did."""
    if not (checkpoints and (rewind := session.last(Events.REWIND))):
        return False
    stood = unrewound(event for event in session.events if event.seq < rewind.seq)
    stand, changed = {event.seq for event in unrewound(session.events)}, set(checkpoints.turns(session))
    if forgot := any(_tells_of_changes(event, changed) for event in stood if event.seq not in stand):
        notify(session, _FILES_STAY, source="rewind")
    return forgot


def _tells_of_changes(event: LogEvent, changed: Container[int]) -> bool:
    match event.type, event.data:
        case Events.TURN_START, {"turn": turn}:
            return turn in changed
        case Events.NOTICE, {"message": {"source": {"kind": "rewind"}}}:  # of an earlier rewind
            return True
    return False
