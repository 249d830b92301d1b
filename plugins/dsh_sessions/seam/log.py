"""Events, open logs and the store that keeps them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dsh_core import Service, command_name
from dsh_llm.seam import Json, Message


class SessionError(Exception):
    """A session is missing, locked, or cannot be written. The text says what to do."""


def no_such_session(id: str, store: object = None) -> SessionError:
    where = f" in {store}" if store else ""
    return SessionError(f"There is no session {id!r}{where}. `{command_name()} sessions list --all` shows the ids.")


def can_be_folder(path: Path) -> bool:
    """Whether a store can look for sessions under *path*, which need not exist."""
    try:
        path.resolve()
    except (ValueError, OSError, RuntimeError):  # a NUL, a lone surrogate, or a loop of links
        return False
    return True


def no_such_turn(id: str, turn: int) -> SessionError:
    return SessionError(
        f"Session {id!r} has no finished turn {turn}. `{command_name()} sessions show` numbers its turns."
    )


@dataclass(frozen=True, slots=True)
class LogEvent:
    """One line of the log. `time` is in Unix milliseconds."""

    type: str
    seq: int
    time: int
    data: Json
    replaces: tuple[int, int] | None = None
    """The `seq` of the first and last entries of the history that this event takes the place of."""

    def to_json(self) -> dict[str, object]:
        line = {"type": self.type, "seq": self.seq, "time": self.time, "data": self.data}
        if self.replaces:
            start, end = self.replaces
            line["surfaceOp"] = {"op": "replace", "startSeq": start, "endSeq": end}
        return line


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """What a listing says about a session, without reading its events."""

    id: str
    cwd: Path
    created: int
    updated: int
    title: str = ""
    parent: str | None = None
    """The session whose subagent this is."""


class Session(Protocol):
    """A log that is open for writing, by this holder alone."""

    @property
    def info(self) -> SessionInfo: ...
    @property
    def events(self) -> Sequence[LogEvent]: ...

    @property
    def history(self) -> Sequence[tuple[int, Message]]:
        """What the model sees, each message with its event's `seq`, after compaction and rewinds.

        Reading this or `events` costs nothing: neither is a copy, so later appends may show in it.
        """

    @property
    def warnings(self) -> Sequence[str]:
        """What opening the log had to repair or skip, for the user to be told."""

    def append(self, type: str, data: Json, replaces: tuple[int, int] | None = None) -> LogEvent:
        """Write one event, so that it survives this process. Raises `SessionError` if it cannot."""

    def draft(self, kind: str, text: str) -> None:
        """Note streamed `text` or `reasoning`. After a crash, all but its last second is recovered."""

    def last(self, type: str) -> LogEvent | None:
        """The newest event of *type*, even if a rewind has passed it."""

    def rewind(self, turn: int) -> None:
        """Take the history back to the end of *turn* (0 for none), by appending; nothing is erased."""

    def subscribe(self, listener: Callable[[LogEvent], None]) -> Callable[[], None]:
        """Call *listener* after each append. Returns what stops that."""

    def close(self) -> None:
        """Let another holder in. Until then the log stays open, whatever becomes of the store's row."""


class Store(Protocol):
    """An id names one session, whatever the folder. Where `cwd` is optional, it is where to look first."""

    async def open(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Session:
        """Resume *id*, or create it. A turn that was cut off is closed as interrupted.

        A session of another folder is refused, unless that folder is gone.
        """

    async def find(self, id: str, cwd: Path | None = None) -> SessionInfo | None:
        """What `list` would say of *id*, if it exists."""

    async def read(
        self, id: str, cwd: Path | None = None, *, warn: Callable[[str], object] | None = None
    ) -> Sequence[LogEvent]:
        """The events of *id*. It takes no lock and changes no file; *warn* is told what it skipped."""

    async def list(self, cwd: Path | None = None) -> Sequence[SessionInfo]:
        """The sessions of one folder, or of all, newest first."""

    async def fork(self, id: str, new_id: str, cwd: Path | None = None, turn: int | None = None) -> None:
        """Copy *id*, up to the end of *turn*, as *new_id*."""

    async def add(self, info: SessionInfo, events: Sequence[LogEvent]) -> None:
        """Store a session made elsewhere, whole or not at all. An id that is taken is refused."""


SESSIONS = Service[Store]("sessions")
"""The store of sessions."""
