"""Reloading a tree when its files are saved.

An event only wakes the loop. What decides is how the files compare with what was last loaded, so a save
is not lost while a reload runs, nor while the set of watched folders changes.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic

import anyio
from anyio.abc import TaskStatus
from watchfiles import awatch

from .._code import entry_points
from .._code.saving import open_for_writing
from .._live.reporter import Reporter
from .loader import Loader

STEP = 0.01
"""How long a file that its writer has closed must hold still."""
UNSURE = 0.1
"""The same for a file that is missing or empty, or when the system cannot say whether it is closed."""
STILL_OPEN = 5.0
"""The same for a file that is still open for writing."""
INSTALL = 0.3
"""How long the installed packages must hold still."""

State = tuple[int, bytes] | None


async def watch_sources(
    loader: Loader, reporter: Reporter, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Reload on every save until cancelled. It has started once no save can be missed."""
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
        self._deaf = False
        self._polling: bool | None = None

    async def listen(self, stop: threading.Event, *, task_status: TaskStatus[None]) -> None:
        self._survey()
        self._deaf = False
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
            for warning in self._code.fixed.warnings():
                self._reporter.report("warning", warning)
            await self._woken.wait()

    def _wake(self) -> None:
        self._woken.set()

    def _matters(self, path: str) -> bool:
        if path in self._folders:  # a folder that is removed or renamed takes its watch with it
            self._deaf = True
        elif os.path.dirname(path) in self._sites and path.endswith((".dist-info", ".pth")):
            self._installing = True
        elif path not in self._names:
            return os.path.islink(path)  # it may be a step on the way to a source
        return True

    def _survey(self) -> None:
        """Watch folders, not files: an editor that saves by rename would end a watch on the file."""
        sources = {*self._loader.sources, *map(Path, self._code.fixed.files)}
        names = {str(path.absolute()) for path in sources}
        names |= {os.path.realpath(path) for path in names if os.path.islink(path)}
        folders = set(self._sites)
        for folder in {os.path.dirname(name) for name in names}:
            way = [Path(folder), *Path(folder).parents]
            nearest = next(step for step in way if os.path.isdir(step))  # unlike Path.is_dir, it never raises
            folders.update([str(nearest), *(str(step.parent) for step in way if os.path.islink(step))])
            names.update(map(str, way))
        # Two spellings of one folder share a watch, whose events may come under either.
        real = {folder: os.path.realpath(folder) for folder in folders}
        split = map(os.path.split, names)
        self._names = {os.path.join(real[folder], name) for folder, name in split if folder in real}
        self._folders = set(real.values())

    async def _settled_change(self) -> bool:
        """Wait until whatever is being written is whole, and say whether anything differs."""
        installed = False
        while self._installing:
            self._installing = False
            await anyio.sleep(INSTALL)
            before, self._entries = self._entries, _entries()
            installed = installed or self._refused or before != self._entries
        now, since = self._look(), monotonic()
        while changed := {path: state for path, state in now.items() if self._differs(path, state)}:
            await anyio.sleep(STEP)
            before_now, now = now, self._look()
            if now != before_now:
                since = monotonic()
            elif monotonic() - since >= max(_patience(*item) for item in changed.items()):
                break
        self._seen = now
        return installed or bool(changed)

    def _look(self) -> dict[Path, State]:
        return {path: _state(path) for path in self._loader.sources}

    def _differs(self, path: Path, state: State) -> bool:
        if path in self._seen:
            return state != self._seen[path]
        # New to the watcher: it may have been saved again since it was loaded.
        data, composition = state and state[1], self._loader.composition
        if path in self._code.contents:
            return data != self._code.contents[path]
        if not composition or path not in composition.files:
            return False
        text = (data or b"").decode("utf-8-sig", "replace")
        if path in composition.texts:
            return text != composition.texts[path]
        return any(line.strip()[:1] not in ("", "#") for line in text.splitlines())

    async def _reload(self) -> None:
        self._refused = True
        with suppress(Exception):  # the tree has reported it
            await self._loader.load("reload")
            self._refused = False


def _entries() -> object:
    entry_points.notice_installs()
    return entry_points.installed(entry_points.PLUGINS), entry_points.installed(entry_points.COMPOSITIONS)


def _state(path: Path) -> State:
    """With the time, so that saving an unchanged file tries a refused reload again."""
    with suppress(OSError):
        if path.is_file():  # reading a pipe would block
            return path.stat().st_mtime_ns, path.read_bytes()
    return None


def _patience(path: Path, state: State) -> float:
    if is_open := open_for_writing(path):
        return STILL_OPEN
    return STEP if is_open is False and state and state[1] else UNSURE
