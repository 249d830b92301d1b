"""The store that keeps each session as plain JSONL, at `ROOT/PROJECT/ID/events.jsonl`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import anyio
from pydantic import BaseModel

from dsh_core import Context, command_name, home, plugin

from .folder import LOG, TITLE, make, project_name, publish, session_name
from .follower import follow
from .lines import Contents, dump, header_of, load
from .lock import Lock, is_locked
from .seam import (
    SESSIONS,
    Draft,
    History,
    LogEvent,
    Session,
    SessionError,
    SessionInfo,
    check_owner,
    decode,
    encode,
    no_such_session,
    now,
    up_to,
)
from .writer import Writer

_READ_IN_A_THREAD = 1 << 20


class Config(BaseModel):
    root: str | None = None
    """The folder of the logs; `$DSH_HOME/sessions` by default."""
    compression: Literal["none", "zstd"] = "none"
    """Accepted so that DSH's patches load. Logs are always plain."""


@plugin(provides=[SESSIONS], config=Config)
def jsonl(ctx: Context, config: Config) -> None:
    """Keep each session as a plain JSONL file."""
    ctx.provide(SESSIONS, JsonlStore(ctx.path(config.root, "root") if config.root else home() / "sessions"))


class JsonlStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    async def open(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Session:
        writer = await self.attach(id, cwd, create=create, parent=parent)
        try:
            writer.recover()
        except BaseException:
            writer.close()
            raise
        return writer

    async def attach(self, id: str, cwd: Path, *, create: bool = True, parent: str | None = None) -> Writer:
        with self._explained(), ExitStack() as undo:
            folder = (self._locate(id, cwd) or self._make(id, cwd)) if create else self._require(id, cwd)
            held = undo.enter_context(Lock(folder, id))
            info = SessionInfo(_as_stored(id), _canonical(cwd), now(), now(), parent=parent)
            if not (folder / LOG).exists():
                if theirs := next(folder.glob("session*.jsonl*"), None):  # a blank log would hide it
                    raise SessionError(
                        f"Session {id!r} is DSH's. To resume it: {command_name()} sessions import {theirs}"
                    )
                publish(folder / LOG, dump(info, ()))
            contents = await _load(folder)
            warnings = check_owner(contents.header or info, info)
            info = contents.header or info
            warnings += _repair(folder, info, contents)
            writer = Writer(folder, held, info, contents, warnings)
            undo.pop_all()
            return writer

    async def find(self, id: str, cwd: Path | None = None) -> SessionInfo | None:
        with self._explained():
            return _describe(folder) if (folder := self._locate(id, cwd)) else None

    async def read(
        self, id: str, cwd: Path | None = None, *, warn: Callable[[str], object] | None = None
    ) -> Sequence[LogEvent]:
        with self._explained():
            contents = await _load(self._require(id, cwd))
        if warn:
            for note in contents.damage:
                warn(note)
        return contents.events

    async def list(self, cwd: Path | None = None) -> Sequence[SessionInfo]:
        return await anyio.to_thread.run_sync(self._list, cwd)

    async def fork(self, id: str, new_id: str, cwd: Path | None = None, turn: int | None = None) -> None:
        with self._explained():
            folder = self._require(id, cwd)
            info, events = _describe(folder), (await _load(folder)).events
        await self.add(replace(info, id=new_id, created=now(), updated=now(), parent=None), up_to(events, id, turn))

    async def add(self, info: SessionInfo, events: Sequence[LogEvent]) -> None:
        title = History(events).title
        with self._explained():
            folder = self._locate(info.id, info.cwd) or self._make(info.id, info.cwd)
            taken = SessionError(f"Session {info.id!r} already exists, in {folder}. Choose another id.")
            if (folder / LOG).exists():
                raise taken
            with Lock(folder, info.id):
                if (folder / LOG).exists():  # another process got there first
                    raise taken
                publish(folder / TITLE, _as_stored(title).encode())
                publish(folder / LOG, dump(replace(info, cwd=_canonical(info.cwd)), events), sync=True)
                os.utime(folder / LOG, ns=(max(0, min(info.updated, now())) * 1_000_000,) * 2)

    async def follow(
        self, id: str, cwd: Path | None = None, *, after: int = -1, forever: bool = False
    ) -> AsyncGenerator[LogEvent | Draft, None]:
        with self._explained():
            async with aclosing(follow(self._require(id, cwd), after, forever)) as news:
                async for item in news:
                    yield item

    async def in_use(self, id: str, cwd: Path | None = None) -> bool:
        with self._explained():
            return bool((folder := self._locate(id, cwd)) and is_locked(folder))

    async def search(self, text: str, cwd: Path | None = None) -> Sequence[SessionInfo]:
        return await anyio.to_thread.run_sync(self._search, text, cwd)

    async def delete(self, id: str, cwd: Path | None = None) -> None:
        import shutil

        with self._explained():
            folder = self._require(id, cwd)
            with Lock(folder, id):
                (folder / LOG).unlink()
            shutil.rmtree(folder)

    def _search(self, text: str, cwd: Path | None) -> Sequence[SessionInfo]:
        found, as_logged = [], encode(text).decode()[1:-2].casefold()
        for info in self._list(cwd):
            with suppress(OSError, SessionError):  # removed meanwhile
                log = self._require(info.id, info.cwd) / LOG
                # Most logs are ruled out by their bytes, without being parsed.
                if as_logged in log.read_text("utf-8", "replace").casefold() and History.mentions(
                    load(log).events, text
                ):
                    found.append(info)
        return found

    def _list(self, cwd: Path | None) -> Sequence[SessionInfo]:
        found, wanted = [], cwd and _canonical(cwd)
        for log in self._root.glob(f"{project_name(wanted) if wanted else '*'}/*/{LOG}"):
            with suppress(OSError, SessionError):  # removed meanwhile, or of a newer format
                found.append(_describe(log.parent))
        return sorted((info for info in found if wanted in (None, info.cwd)), key=lambda info: -info.updated)

    def _locate(self, id: str, cwd: Path | None) -> Path | None:
        if not id:
            raise SessionError("A session id cannot be empty.")
        name = session_name(_as_stored(id))
        if cwd and ((folder := self._root / project_name(_canonical(cwd)) / name) / LOG).exists():
            return folder
        return next((log.parent for log in self._root.glob(f"*/{name}/{LOG}")), None)

    def _require(self, id: str, cwd: Path | None) -> Path:
        if folder := self._locate(id, cwd):
            return folder
        raise no_such_session(id, self._root)

    def _make(self, id: str, cwd: Path) -> Path:
        make(folder := self._root / project_name(_canonical(cwd)) / session_name(_as_stored(id)))
        return folder

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SessionError(
                f"Cannot use {error.filename or self._root}: {error.strerror}. "
                "Sessions need a writable folder with free space; DSH_HOME chooses another."
            ) from error


def _as_stored(text: str) -> str:
    return str(decode(encode(text)))


def _canonical(cwd: Path) -> Path:
    return Path(_as_stored(str(cwd.resolve())))


async def _load(folder: Path) -> Contents:
    log = folder / LOG
    return await anyio.to_thread.run_sync(load, log) if log.stat().st_size > _READ_IN_A_THREAD else load(log)


def _describe(folder: Path) -> SessionInfo:
    log = folder / LOG
    updated = log.stat().st_mtime_ns // 1_000_000
    with log.open("rb") as file:
        header = header_of(file.readline(), log)
    if header and (folder / TITLE).exists():
        return replace(header, updated=updated, title=(folder / TITLE).read_text("utf-8", "replace"))
    contents = load(log)
    header = contents.header or SessionInfo(folder.name, Path(), updated, updated)
    return replace(header, updated=updated, title=contents.history.title)


def _repair(folder: Path, info: SessionInfo, contents: Contents) -> list[str]:
    """Leave a log that is whole and can be appended to. Returns what the user should be told."""
    log, notes = folder / LOG, contents.damage
    if notes:
        original = folder / f"damaged-{now()}"
        publish(original, log.read_bytes(), sync=True)
        notes = [*notes[:10], f"Dropped {len(notes)} unreadable line(s). The original is kept as {original}."]
    if notes or not contents.header or not contents.ends_in_newline:
        publish(log, dump(info, contents.events), sync=True)
    return notes
