"""The session seam: an append-only log of events, from which every request is derived."""

from .history import History
from .log import SESSIONS, LogEvent, Session, SessionError, SessionInfo, Store

__all__ = ["SESSIONS", "History", "LogEvent", "Session", "SessionError", "SessionInfo", "Store"]
