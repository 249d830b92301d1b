"""Row `session-persistence-memory`: sessions that last as long as the tree, and touch no file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, Field

from dsh_core import Context, plugin

from .seam import (
    SESSIONS,
    Draft,
    History,
    LogEvent,
    OpenLog,
    Session,
    SessionError,
    SessionInfo,
    check_owner,
    encode,
    event_of,
    now,
    up_to,
)


class Config(BaseModel):
    max_sessions: int = Field(
        1000, alias="maxSessions", ge=1, description="Past this many, the one opened longest ago is forgotten."
    )


@plugin(provides=[SESSIONS], config=Config)
async def memory(ctx: Context, config: Config) -> None:
    """Keep sessions in memory only."""
    logs: dict[str, _Log] = await ctx.keep(("sessions-in-memory", ctx.id), dict)
    ctx.provide(SESSIONS, MemoryStore(config.max_sessions, logs))


@dataclass(slots=True)
class _Log:
    info: SessionInfo
    events: list[LogEvent] = field(default_factory=list)
    draft: list[Draft] = field(default_factory=list)
    holder: _Holder | None = None

    def describe(self) -> SessionInfo:
        return self.holder.info if self.holder else self.info


class _Holder(OpenLog):
    def __init__(self, log: _Log, warnings: list[str]) -> None:
        super().__init__(log.info, list(log.events), History(log.events), warnings)
        self._log = log
        log.holder, log.events = self, self.events

    def draft(self, kind: str, text: str) -> None:
        self._log.draft.append(Draft(kind, text))

    def reclaim(self) -> bool:
        return self._log.holder is self

    def close(self) -> None:
        if self._log.holder is self:
            self._log.info, self._log.holder = self.info, None

    def _store(self, event: LogEvent, line: bytes) -> None:
        if self._log.holder is not self:
            raise self._closed()
        self._history.add(event)
        if self._history.settled == event.seq:
            self._log.draft.clear()

    def _saved_draft(self) -> Iterable[Draft]:
        return self._log.draft


class MemoryStore:
    def __init__(self, most: int = 1000, logs: dict[str, _Log] | None = None) -> None:
        self._most = most
        self._logs = {} if logs is None else logs
        """The least recently opened first."""

    async def open(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Session:
        holder = await self.attach(id, cwd, create=create, parent=parent)
        holder.recover()
        return holder

    async def attach(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> _Holder:
        wanted = SessionInfo(id, cwd.resolve(), now(), now(), parent=parent)
        if create and id not in self._logs:
            await self.add(wanted, ())
        log = self._free(id)
        warnings = check_owner(log.info, wanted)
        self._logs[id] = self._logs.pop(id)
        return _Holder(log, warnings)

    async def find(self, id: str, cwd: Path | None = None) -> SessionInfo | None:
        return log.describe() if (log := self._logs.get(id)) else None

    async def read(
        self, id: str, cwd: Path | None = None, *, warn: Callable[[str], object] | None = None
    ) -> Sequence[LogEvent]:
        return list(self._require(id).events)

    async def list(self, cwd: Path | None = None) -> Sequence[SessionInfo]:
        wanted, every = cwd and cwd.resolve(), (log.describe() for log in reversed(self._logs.values()))
        return sorted((info for info in every if wanted in (None, info.cwd)), key=lambda info: -info.updated)

    async def fork(self, id: str, new_id: str, cwd: Path | None = None, turn: int | None = None) -> None:
        log = self._require(id)
        await self.add(SessionInfo(new_id, log.info.cwd, now(), now()), up_to(log.events, id, turn))

    async def add(self, info: SessionInfo, events: Sequence[LogEvent]) -> None:
        if not info.id:
            raise SessionError("A session id cannot be empty.")
        if info.id in self._logs:
            raise SessionError(f"Session {info.id!r} already exists. Choose another id.")
        copies = [event_of(encode(event.to_json())) for event in events]
        log = _Log(replace(info, cwd=info.cwd.resolve(), title=History(copies).title), copies)
        self._make_room()
        self._logs[info.id] = log

    async def in_use(self, id: str, cwd: Path | None = None) -> bool:
        return id in self._logs and self._logs[id].holder is not None

    async def delete(self, id: str, cwd: Path | None = None) -> None:
        self._free(id)
        del self._logs[id]

    def _make_room(self) -> None:
        while len(self._logs) >= self._most:
            if (oldest := next((id for id, log in self._logs.items() if not log.holder), None)) is None:
                return
            del self._logs[oldest]

    def _require(self, id: str) -> _Log:
        if id not in self._logs:
            raise SessionError(f"There is no session {id!r}. This store keeps only the newest {self._most}, in memory.")
        return self._logs[id]

    def _free(self, id: str) -> _Log:
        if (log := self._require(id)).holder:
            raise SessionError(f"Session {id!r} is open. Close it first.")
        return log
