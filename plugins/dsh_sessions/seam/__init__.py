"""The session seam: an append-only log of events, from which every request and all state are derived."""

from .events import Events, EventType
from .folds import Fold, unrewound
from .history import History
from .log import SESSIONS, LogEvent, Session, SessionError, SessionInfo, Store
from .sharing import Draft, FullSession, FullStore, Sessions, flush

# isort: split
# These are shared among dsh's own packages. They are not public, and may change.
from .codec import decode as decode
from .codec import encode as encode
from .codec import event_of as event_of
from .codec import for_terminal as for_terminal
from .log import can_be_folder as can_be_folder
from .log import no_such_session as no_such_session
from .log import no_such_turn as no_such_turn
from .open_log import OpenLog as OpenLog
from .open_log import check_owner as check_owner
from .open_log import joined as joined
from .open_log import now as now
from .open_log import up_to as up_to
from .sharing import reclaim as reclaim
from .transcript import as_markdown as as_markdown
from .transcript import as_text as as_text
from .transcript import one_line as one_line

__all__ = [
    "SESSIONS",
    "Draft",
    "EventType",
    "Events",
    "Fold",
    "FullSession",
    "FullStore",
    "History",
    "LogEvent",
    "Session",
    "SessionError",
    "SessionInfo",
    "Sessions",
    "Store",
    "flush",
    "unrewound",
]
