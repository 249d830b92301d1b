"""Running a composition: its `MAIN` service if it has one, and otherwise until a signal."""

from __future__ import annotations

import asyncio
import errno
import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import anyio

from .._composition import compose
from .._composition._files import is_name
from .._model.errors import CompositionError, describe
from .._model.keys import MAIN
from .._model.report import Report
from .._tree import Tree
from ._arguments import Launch


def run(launch: Launch) -> int:
    if logging.lastResort:
        logging.lastResort.setFormatter(logging.Formatter("dsh: %(message)s"))
    return anyio.run(_Launcher(launch).run)


class _Launcher:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._signal = 0
        self._terminal = os.isatty(0)

    async def run(self) -> int:
        self._loop = asyncio.get_running_loop()
        self._scope = anyio.CancelScope()
        self._hangup = asyncio.Event()
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGTERM, self._stop)
        if sys.platform != "win32":
            self._loop.add_signal_handler(signal.SIGHUP, self._hung_up)
        code = 0
        with self._scope, ExitStack() as starting:
            if _is_command(self._launch.layers[0]) and sys.stdout and sys.stderr:
                starting.enter_context(_stdout_to_stderr())
            async with Tree.open(*self._launch.layers, watch=self._launch.watch, report=self._report) as tree:
                starting.close()
                gc.freeze()
                gc.enable()
                reloads = asyncio.create_task(self._reload_on_hangup(tree))
                try:
                    with anyio.CancelScope() as self._scope:  # from here a signal cancels the app, not the tree
                        code = await self._main(tree)
                finally:
                    reloads.cancel()
        return 128 + self._signal if self._signal else code

    async def _main(self, tree: Tree) -> int:
        arguments = self._launch.arguments
        if not any(MAIN in row.provides for row in tree.rows() if row.state == "active"):
            if arguments:
                _say(f"no row provides {MAIN!r}, so this composition takes no arguments. See dsh --help.")
                return 2
            await anyio.sleep_forever()
        try:
            with tree.hold(MAIN) as main:
                return await main(arguments) or 0
        except (Exception, SystemExit, BaseExceptionGroup) as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            if isinstance(error, CompositionError) or getattr(error, "errno", None) in (errno.EPIPE, errno.ENOSPC):
                raise error from None
            if isinstance(error, SystemExit) and isinstance(error.code, int | None):
                return error.code or 0
            _say(str(error.code) if isinstance(error, SystemExit) else describe(error))
            return 1

    def _stop(self, number: int, _: object = None) -> None:
        """A handler of Python's own, not the loop's, so that a second signal gets through a blocked loop."""
        if self._signal:
            os._exit(128 + number)
        self._signal = number
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(lambda: self._scope.cancel())

    def _hung_up(self) -> None:
        if self._terminal and not os.isatty(0):  # the terminal has really gone
            if not self._signal:
                self._stop(signal.SIGHUP)
        else:
            self._hangup.set()

    async def _reload_on_hangup(self, tree: Tree) -> None:
        while await self._hangup.wait():
            self._hangup.clear()
            with suppress(Exception):  # the tree has reported it
                await tree.reload()

    def _report(self, report: Report) -> None:
        if report.kind == "reload":
            gc.unfreeze()  # so that replaced code can be collected
        if report.kind not in ("start", "change") or self._launch.watch:
            _say(f"warning: {report}" if report.kind == "warning" else str(report))


def _is_command(profile: str) -> bool:
    """Whether it is, or includes, an installed composition. A pipe is not looked into: it can be read only once."""
    return is_name(profile) or (os.path.isfile(profile) and bool(compose([profile]).installed))


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """A command's standard output may be a protocol, which a plugin that prints as it starts would corrupt."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _say(message: str) -> None:
    print(f"dsh: {message}", file=sys.stderr, flush=True)
