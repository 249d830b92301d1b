"""The session seam: an append-only log of events, from which every request and all state are derived."""

from .events import Events, EventType
from .folds import Fold, unrewound
from .history import History
from .log import SESSIONS, LogEvent, Session, SessionError, SessionInfo, Store
from .sharing import Draft, FullSession, FullStore, Sessions, flush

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
