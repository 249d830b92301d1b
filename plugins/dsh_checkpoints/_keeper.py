"""Make a session's checkpoints and use them. Git runs on a thread; the log is written from the event loop."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import anyio

from dsh_agent.seam import notify
from dsh_sessions.seam import Session, flush

from . import _blame, _restore
from ._budget import tidy
from ._config import Config
from ._events import END, MISSED, RESTORE, START, TIMELINE, Saved, Start
from ._scan import Snapshot, between, scan
from ._store import Store
from .seam import CheckpointError, Overwrite, Restored

T = TypeVar("T")


class Keeper:
    def __init__(self, root: Path, config: Config) -> None:
        self._root = root
        self._config = config

    async def begin(self, session: Session, turn: int, workspace: Path, hidden: Sequence[Path]) -> None:
        """Look at the workspace before *turn* first changes it."""
        await self.finish(session)
        hidden = [path for path in hidden if path.is_relative_to(workspace) and path != workspace]
        try:
            before = await self._in_store(workspace, lambda store: scan(store, self._config, hidden), patient=False)
        except CheckpointError as error:
            _miss(session, turn, error)
            return
        start = Start(
            turn=turn,
            workspace=str(workspace),
            commit=before.commit,
            skipped=list(before.skipped),
            hidden=[str(path) for path in hidden],
        )
        START.append(session, start)
        await flush(session)

    async def finish(self, session: Session) -> Saved | None:
        """Look again, and keep what has changed since `begin`."""
        timeline = TIMELINE.of(session)
        if (start := timeline.open) is None:
            return None
        tools = _blame.activity(session.events, start["turn"], ran_command=timeline.ran_command)
        cwd = session.info.cwd

        def save(store: Store) -> Saved:
            after = scan(store, self._config, [Path(path) for path in start["hidden"]])
            changes = between(store, Snapshot(start["commit"], tuple(start["skipped"])), after)
            ours, unsure = _blame.sort_out(changes, tools, store.workspace, cwd)
            saved = Saved(turn=start["turn"], workspace=start["workspace"])
            if ours:
                saved["commit"], saved["unsure"] = store.save(ours), unsure
            tidy(store, self._config)
            return saved

        try:
            saved = await self._in_store(Path(start["workspace"]), save)
        except CheckpointError as error:
            _miss(session, start["turn"], error)
            return None
        END.append(session, saved)
        return saved

    async def diff(self, session: Session, turn: int | None) -> str:
        await self._finish_cut_off(session)
        timeline = TIMELINE.of(session)
        saved = [one for one in timeline.saved if turn is None or one.get("turn") == turn]
        if saved:
            return await self._in_store(_workspace(saved), lambda store: store.patch(_net(store, saved).changes))
        for missed, reason in timeline.missed.items():
            if turn in (None, missed):
                raise CheckpointError(f"Turn {missed} has no checkpoint. {reason}")
        return ""

    async def restore(self, session: Session, turn: int, before: bool, overwrite: Overwrite | None) -> Restored:
        await self._finish_cut_off(session)
        timeline = TIMELINE.of(session)
        if turn not in timeline.saved_by:
            raise CheckpointError(f"There is no finished turn {turn}. The last is {max(timeline.saved_by)}.")
        if before:
            first, staying, when = turn, timeline.saved_before[turn], f"before turn {turn}"
        else:
            first, staying = turn + 1, timeline.saved_by[turn]
            when = f"after turn {turn}" if turn else "before the first turn"
        missed = {number: reason for number, reason in timeline.missed.items() if number >= first}
        saved = timeline.saved[staying:]
        if missed and not saved:
            raise CheckpointError(f"Turn {min(missed)} has no checkpoint. {missed[min(missed)]}")
        changed, kept = await self._take_back(session, saved, overwrite)
        return _announce(session, f"put files back as they were {when}", changed, kept, tuple(missed))

    async def undo(self, session: Session, overwrite: Overwrite | None) -> Restored:
        await self._finish_cut_off(session)
        restores = [one for one in TIMELINE.of(session).saved if "turn" not in one]
        if not restores:
            raise CheckpointError("No files have been restored in this session, so there is nothing to undo.")
        changed, kept = await self._take_back(session, restores[-1:], overwrite)
        return _announce(session, "undid their last restore of files", changed, kept, ())

    async def _take_back(
        self, session: Session, saved: Sequence[Saved], overwrite: Overwrite | None
    ) -> tuple[set[str], set[str]]:
        """Returns the paths that were changed, and those that were kept."""
        if not saved:
            return set(), set()
        workspace = _workspace(saved)

        def plan(store: Store) -> _restore.Plan:
            return _restore.plan(store, _net(store, saved), self._config)

        planned = await self._in_store(workspace, plan)
        allowed = {}
        if planned.edited and overwrite:
            if await overwrite(sorted(planned.edited)):
                allowed = planned.changes
            planned = await self._in_store(workspace, plan)  # files may have changed while the user thought
        kept = {path for path in planned.edited if planned.changes[path] != allowed.get(path)}
        changes = {path: change for path, change in planned.changes.items() if path not in kept}
        if changes:
            # The way back is stored first, so that a restore that is cut off can be undone too.
            commit = await self._in_store(workspace, lambda store: store.save(changes))
            RESTORE.append(session, {"workspace": str(workspace), "commit": commit})
            await flush(session)
            kept |= await self._in_store(workspace, lambda store: _restore.apply(store, changes))
        return changes.keys() - kept, kept | planned.blocked

    async def _finish_cut_off(self, session: Session) -> None:
        timeline = TIMELINE.of(session)
        if timeline.open and timeline.open["turn"] in timeline.saved_by:
            await self.finish(session)

    async def _in_store(self, workspace: Path, work: Callable[[Store], T], *, patient: bool = True) -> T:
        """Do *work* while holding the workspace's store. Unless *patient*, a cancelled caller does not wait for it."""

        def run() -> T:
            with Store(self._root, workspace).opened() as store:
                return work(store)

        return await anyio.to_thread.run_sync(run, abandon_on_cancel=not patient)


def _workspace(saved: Sequence[Saved]) -> Path:
    first, *others = dict.fromkeys(one["workspace"] for one in saved)
    if others:
        raise CheckpointError(f"These turns worked in both {first} and {others[-1]}. Choose a later turn.")
    return Path(first)


def _net(store: Store, saved: Sequence[Saved]) -> _restore.Net:
    return _restore.net((store.load(one["commit"]), one.get("unsure", ())) for one in saved)


def _miss(session: Session, turn: int, error: CheckpointError) -> None:
    if str(error) not in TIMELINE.of(session).missed.values():
        logging.getLogger("dsh").warning("Changes to files cannot be undone. %s", error)
    MISSED.append(session, {"turn": turn, "reason": str(error)})


def _announce(session: Session, what: str, changed: set[str], kept: set[str], missed: tuple[int, ...]) -> Restored:
    restored = Restored(changed=tuple(sorted(changed)), kept=tuple(sorted(kept)), missed=missed)
    if changed:
        notify(session, f"The user {what}. {restored} Read a file again before you edit it.", source="checkpoints")
    return restored
