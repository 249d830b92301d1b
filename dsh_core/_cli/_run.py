"""Running a composition: its `MAIN` service if it has one, and otherwise until a signal."""

from __future__ import annotations

import asyncio
import errno
import gc
import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any

import anyio

from .._composition import compose, is_name, remembered
from .._live.own_loop import OwnLoop
from .._model.brand import command_name, say
from .._model.errors import CompositionError, describe
from .._model.handover import Handover, Resumable
from .._model.keys import MAIN
from .._model.masking import mask
from .._model.report import Report
from .._tree import Tree
from . import _stopping
from ._arguments import Launch
from ._signals import Signals
from ._stand_ins import open_tree

if TYPE_CHECKING:
    from ._parent import Parent
    from ._succession import Succession


def run(launch: Launch, parent: Parent | None) -> int:
    _set_up_logging(launch.log_level)
    watchdog = _stopping.Watchdog()
    code = 1
    try:
        code = anyio.run(_launch, launch, parent, watchdog, backend_options={"loop_factory": OwnLoop})
        return code
    finally:
        watchdog.rest_until_exit(code)


async def _launch(launch: Launch, parent: Parent | None, watchdog: _stopping.Watchdog) -> int:
    signals = Signals(watchdog)
    if not parent:
        return await _Launcher(launch, signals, watchdog, None).run()

    from ._succession import Dismissed, Succession

    parent.listen(signals.passed_on)
    succession = Succession(parent)
    launcher = _Launcher(launch, signals, watchdog, succession)
    if not (predecessor := succession.predecessor):
        return await launcher.run()
    try:
        succession.sockets.update(await predecessor.inherit())
        return await launcher.run()
    except Dismissed:
        return 0
    except CompositionError as error:
        if launcher.serving:
            raise
        await predecessor.failed(error, succession.control.sources())  # it shows the error, in its app's own way
        return 2


class _Launcher:
    def __init__(
        self, launch: Launch, signals: Signals, watchdog: _stopping.Watchdog, succession: Succession | None
    ) -> None:
        self.serving = False
        self._launch = launch
        self._signals = signals
        self._watchdog = watchdog
        self._succession = succession
        self._predecessor = succession.predecessor if succession else None
        self._tree: Tree | None = None
        self._held_back: list[Report] = []
        """What a successor has to say, while the terminal is still its predecessor's."""
        self._scope = anyio.CancelScope()
        """What a signal cancels: first the start, then the app."""
        self._code = 1

    @property
    def _exit_code(self) -> int:
        return 128 + self._signals.number if self._signals.number else self._code

    async def run(self) -> int:
        launch = self._launch
        interruption = asyncio.create_task(self._cancel_on_signal())
        host: dict[str, Any] = {"_host": self._succession} if self._succession else {}
        try:
            with self._scope, ExitStack() as starting:
                if _is_command(launch.title) and sys.stdout and sys.stderr:
                    starting.enter_context(_stdout_to_stderr())
                async with AsyncExitStack() as opened:
                    tree = await open_tree(opened, launch, watch=launch.watch, report=self._report, **host)
                    starting.close()
                    await self._serve(tree)
        finally:
            interruption.cancel()
            _stopping.flush()
            self._watchdog.allow(_stopping.LEFTOVERS, self._exit_code, "a task or a thread is still running")
        return self._exit_code

    async def _serve(self, tree: Tree) -> None:
        gc.freeze()
        gc.enable()
        self._tree = tree
        self._scope = anyio.CancelScope()
        if self._signals.number:
            self._scope.cancel()
        app = asyncio.create_task(self._app(tree))  # a task of its own, so that it can be left behind
        reloads = asyncio.create_task(self._reload_on_hangup(tree))
        stopping = asyncio.create_task(self._signals.stopping.wait())
        try:
            await asyncio.wait([app, stopping], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([app], timeout=_stopping.APP)
            if not app.done():
                say(f"the app is still running {_stopping.APP:g} s after it was cancelled; closing without it")
            elif app.cancelled():
                say("the app was cancelled by something that it awaited")
            else:
                self._code = app.result()
        finally:
            reloads.cancel()
            stopping.cancel()
            if self._succession:
                self._succession.end()
            _stopping.flush()  # with no limit, unless there was a signal: the reader may be a person at a pager
            self._watchdog.allow(_stopping.TREE, self._exit_code, "the plugins have not all stopped")

    async def _app(self, tree: Tree) -> int:
        try:
            with self._scope:
                return await self._run_until_exit_or_handover(tree)
        except KeyboardInterrupt:
            return 130
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            return _code_for(error)
        return 0

    async def _run_until_exit_or_handover(self, tree: Tree) -> int:
        arguments, succession = self._launch.arguments, self._succession
        with tree.lease() as gen:
            has_app = gen.get(MAIN) is not None
        if arguments and not has_app:
            say(f"no row provides {MAIN!r}, so this composition takes no arguments. See {command_name()} --help.")
            return 2
        state = await self._take_up_work(has_app)
        while True:
            handover = Handover(state)
            with ExitStack() as held:
                main = held.enter_context(tree.hold(MAIN)) if has_app else Resumable(_idle)
                if not isinstance(main, Resumable):
                    return await main(arguments) or 0
                if succession:
                    succession.expect(handover.wanted)
                code = await main(arguments, handover)
            if handover._given is None or self._signals.number:
                return code or 0
            state = json.loads(handover._given) if has_app else None
            _stopping.flush()
            if succession and await succession.hand_over(state):
                await succession.control.retire()
                return 0

    async def _take_up_work(self, has_app: bool) -> Any:
        """Tell a predecessor that this process serves. Returns the state that its app gave."""
        self.serving = True
        remembered.clear()
        if not self._succession:
            return None
        self._note_texts()
        self._succession.close_unclaimed_sockets(has_app)
        if not (predecessor := self._predecessor):
            return None
        await predecessor.committed()
        say(f"process {os.getpid()} has taken over ({(monotonic() - predecessor.began) * 1000:.0f} ms)")
        for report in self._held_back:
            self._report(report)
        return predecessor.state

    def _note_texts(self) -> None:
        if self._succession and self._tree and (composition := self._tree._loader.composition):
            self._succession.texts = composition.texts

    async def _cancel_on_signal(self) -> None:
        await self._signals.stopping.wait()
        self._scope.cancel()

    async def _reload_on_hangup(self, tree: Tree) -> None:
        while await self._signals.hangup.wait():
            self._signals.hangup.clear()
            with suppress(Exception):  # the tree has reported it
                await tree.reload()

    def _report(self, report: Report) -> None:
        if self._predecessor and not self.serving:
            if report.kind != "start":
                self._held_back.append(report)
            return
        if report.kind == "reload":
            gc.unfreeze()  # so that replaced code can be collected
            if self._succession:
                self._succession.dismiss()  # the edit that needed it was undone
                asyncio.get_running_loop().call_soon(self._note_texts)
        if report.kind not in ("start", "change") or self._launch.watch:
            say(f"warning: {report}" if report.kind == "warning" else str(report))


async def _idle(arguments: Sequence[str], handover: Handover) -> int:
    """The app of a composition that has none. Any moment is a good one for it to move."""
    await handover.wanted.wait()
    handover.give({})
    return 0


def _code_for(error: BaseException) -> int:
    """The exit code for what an app raised, once that has been shown. Raises what `main` itself deals with."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, CompositionError) or getattr(error, "errno", None) in (errno.EPIPE, errno.ENOSPC):
        raise error from None
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or 0
    say(mask(str(error.code) if isinstance(error, SystemExit) else describe(error)))
    return 1


class _RowFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        row = f"{record.name.removeprefix('dsh.')}: " if record.name.startswith("dsh.") else ""
        return f"{command_name()}: {row}{mask(super().format(record))}"


def _set_up_logging(level: str | None) -> None:
    """Libraries' loggers are never made more talkative: they would print the keys in their requests."""
    if level:
        logging.getLogger("dsh").setLevel(level.upper())
    if logging.lastResort:  # it is used unless a plugin sets logging up
        logging.lastResort.setFormatter(_RowFormatter())
        logging.lastResort.setLevel((level or "warning").upper())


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
