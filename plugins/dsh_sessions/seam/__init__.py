"""The session seam: an append-only log of events, from which every request and all state are derived."""

from .codec import decode, encode, event_of
from .events import Events, EventType
from .folds import Fold, unrewound
from .history import History
from .log import SESSIONS, LogEvent, Session, SessionError, SessionInfo, Store
from .open_log import OpenLog, check_owner, joined, now, up_to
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
    "OpenLog",
    "Session",
    "SessionError",
    "SessionInfo",
    "Sessions",
    "Store",
    "check_owner",
    "decode",
    "encode",
    "event_of",
    "flush",
    "joined",
    "now",
    "unrewound",
    "up_to",
]
