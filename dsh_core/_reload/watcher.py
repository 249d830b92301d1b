"""Reloading a tree when its files are saved.

An event only wakes the loop. What decides is how the files compare with what was last loaded, so a save
is not lost while a reload runs, nor while the set of watched folders changes.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from time import monotonic

import anyio
from anyio.abc import TaskStatus
from watchfiles import awatch

from .._code import entry_points
from .._code.saving import is_listing, listing, open_for_writing, read
from .._live.reporter import Reporter
from .loader import Loader
from .writers import writers_done

STEP = 0.01
"""How long a file that its writer has closed must hold still."""
UNSURE = 0.1
"""The same for a file that is missing or empty, or when the system cannot say whether it is closed."""
STILL_OPEN = 5.0
"""The same for a file that is still open for writing."""
INSTALL = 0.3
"""How long the installed packages must hold still."""
LAZY = 1.0
"""How often it looks for modules that running code has imported, to watch those too."""

State = tuple[int, bytes] | None


async def watch_sources(
    loader: Loader, reporter: Reporter, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Reload on every save until cancelled. It has started once no save can be missed."""
    if not (logger := logging.getLogger("watchfiles")).level:
        logger.setLevel(logging.WARNING)  # it logs each event, and a log file in a watched folder makes one of that
    watcher = _Watcher(loader, reporter)
    while True:
        stop = threading.Event()
        async with anyio.create_task_group() as tasks:
            try:
                await tasks.start(watcher.listen, stop)
                task_status.started()
                task_status = anyio.TASK_STATUS_IGNORED
                await watcher.serve()
            finally:
                stop.set()  # cancelling alone would leave the listener's thread waiting


class _Watcher:
    def __init__(self, loader: Loader, reporter: Reporter) -> None:
        self._loader = loader
        self._reporter = reporter
        self._code = loader.code
        self._code.on_load = self._wake
        self._woken = anyio.Event()
        self._seen: dict[Path, State] = {}
        self._sites = set(map(os.path.realpath, entry_points.site_folders()))
        self._entries = _entries()
        self._installing = False
        self._refused = False
        self._folders: set[str] = set()
        self._names: set[str] = set()
        """The paths whose events matter: each source, where it links to, and the folders above both."""
        self._surveyed = 0, 0
        self._fixed: set[str] = set()
        self._around_fixed: tuple[set[str], set[str]] = set(), set()
        """The names and folders for the files in `_fixed`, which are many and seldom change."""
        self._edited: set[Path] = set()
        """Those of the fixed files that have ever differed from what was imported."""
        self._check_fixed = True
        """One of the fixed files may have changed. Looking at them all takes milliseconds."""
        self._deaf = False
        self._polling: bool | None = None

    async def listen(self, stop: threading.Event, *, task_status: TaskStatus[None]) -> None:
        self._survey()
        self._deaf = False
        self._check_fixed = True
        changes = awatch(
            *self._folders,
            watch_filter=lambda change, path: self._matters(path),
            debounce=200,
            step=int(STEP * 1000),
            stop_event=stop,  # type: ignore[arg-type]
            recursive=False,
            force_polling=self._polling,
            ignore_permission_denied=True,
        )
        task_status.started()  # `awatch` sets its watches before it first yields to another task
        try:
            async for _ in changes:
                self._wake()
        except (OSError, RuntimeError) as error:
            if not isinstance(error, FileNotFoundError):  # that is a folder that has just gone
                message = f"cannot watch files ({error}); checking them every 0.3 s instead"
                if not self._polling:
                    self._reporter.report("warning", message)
                self._polling = True
            await anyio.sleep(UNSURE)
            self._deaf = True
            self._wake()

    async def serve(self) -> None:
        """Reload as needed. Returns when other folders have to be watched."""
        while True:
            self._woken = anyio.Event()
            folders = self._folders
            self._survey()
            if self._deaf or folders != self._folders:
                return
            if await self._settled_change():
                await self._reload()
            await self._news()

    async def _news(self) -> None:
        """Wait for an event, or for running code to import more."""
        while not self._woken.is_set() and self._surveyed == self._extent():
            with anyio.move_on_after(STEP if self._code.fixed.read_some() else LAZY):
                await self._woken.wait()
            self._code.fixed.note()

    def _extent(self) -> tuple[int, int]:
        return self._code.fixed.count, len(self._code.contents)

    def _wake(self) -> None:
        self._woken.set()

    def _matters(self, path: str) -> bool:
        if path in self._around_fixed[0] or os.path.islink(path):
            self._check_fixed = True
        if path in self._folders:  # a folder that is removed or renamed takes its watch with it
            self._deaf = True
        elif os.path.dirname(path) in self._sites and path.endswith((".dist-info", ".pth")):
            self._installing = True
        elif path not in self._names:
            is_listed = str(listing(Path(path).parent, Path(path).suffix)) in self._names
            return is_listed or os.path.islink(path)  # a link may be a step on the way to a source
        return True

    def _survey(self) -> None:
        self._surveyed = self._extent()
        if (fixed := self._code.fixed.files()) != self._fixed:
            self._fixed, self._around_fixed = fixed, _around(fixed)
            self._check_fixed = True
        names, folders = _around(map(str, self._loader.sources))
        self._names = names | self._around_fixed[0]
        self._folders = folders | self._around_fixed[1] | self._sites

    async def _settled_change(self) -> bool:
        """Wait until whatever is being written is whole, and say whether anything differs."""
        installed = False
        while self._installing:
            self._installing = False
            await anyio.sleep(INSTALL)
            await writers_done(())
            before, self._entries = self._entries, _entries()
            installed = installed or self._refused or before != self._entries
        if self._check_fixed:
            self._check_fixed = False
            if edited := {restart.file for restart in self._code.fixed.changes()} - self._edited:
                self._edited |= edited
                await writers_done(edited)
        loaded = self._loader.contents
        now, since = self._look(), monotonic()
        while changed := {path: state for path, state in now.items() if self._differs(path, state, loaded)}:
            await anyio.sleep(STEP)
            before_now, now = now, self._look()
            if now != before_now:
                since = monotonic()
            elif monotonic() - since >= max(_patience(*item) for item in changed.items()):
                break
        self._seen = now
        return installed or bool(changed)

    def _look(self) -> dict[Path, State]:
        return {path: _state(path) for path in self._loader.sources | self._edited}

    def _differs(self, path: Path, state: State, loaded: Mapping[Path, bytes | None]) -> bool:
        if path in self._seen:
            return state != self._seen[path]
        # New to the watcher: it may have been saved again since it was loaded.
        if path in loaded:
            return _data(state) != loaded[path]
        return path in self._edited

    async def _reload(self) -> None:
        self._refused = True
        with suppress(Exception):  # the tree has reported it
            await self._loader.load("reload")
            self._refused = False
        loaded = self._loader.contents
        for path, state in self._look().items():  # a reload that started again has taken later saves too
            if path in loaded and _data(state) == loaded[path] != _data(self._seen.get(path)):
                self._seen[path] = state


def _around(files: Iterable[str]) -> tuple[set[str], set[str]]:
    """The paths whose events matter for *files*, and the folders in which those happen.

    Folders are watched, not files: an editor that saves by rename would end a watch on the file.
    """
    names = {file if os.path.isabs(file) else str(Path(file).absolute()) for file in files}
    names |= {os.path.realpath(path) for path in names if os.path.islink(path)}
    folders = set()
    steps = set()
    for folder in {os.path.dirname(name) for name in names}:
        way = [folder]
        while (above := os.path.dirname(way[-1])) != way[-1]:
            way.append(above)
        folders.add(next(step for step in way if os.path.isdir(step)))
        steps.update(way)
    folders.update(os.path.dirname(step) for step in steps if os.path.islink(step))
    # Two spellings of one folder share a watch, whose events may come under either.
    real = {folder: os.path.realpath(folder) for folder in folders}
    split = map(os.path.split, names | steps)
    return {os.path.join(real[folder], name) for folder, name in split if folder in real}, set(real.values())


def _entries() -> object:
    """What decides where a row's name leads. A wheel that replaces an editable install changes only the path files."""
    entry_points.notice_installs()
    offered = [entry_points.installed(group) for group in (entry_points.PLUGINS, entry_points.COMPOSITIONS)]
    return offered, dict(entry_points.read_path_files())


def _state(path: Path) -> State:
    """With the time, so that saving an unchanged file tries a refused reload again."""
    with suppress(OSError):
        modified = 0 if is_listing(path) else path.stat().st_mtime_ns
        if (data := read(path)) is not None:
            return modified, data
    return None


def _data(state: State) -> bytes | None:
    return state[1] if state else None


def _patience(path: Path, state: State) -> float:
    if is_open := open_for_writing(path):
        return STILL_OPEN
    return STEP if is_open is False and _data(state) else UNSURE
