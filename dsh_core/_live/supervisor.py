"""Where a tree's tasks run, and how other threads reach them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from threading import get_ident
from typing import TypeVar, TypeVarTuple

import anyio

from .._model.flag import Flag
from .loops import running_loop

T = TypeVar("T")
Args = TypeVarTuple("Args")


class Supervisor:
    def __init__(self, start_timeout: float, stop_timeout: float) -> None:
        self.start_timeout = start_timeout
        """The seconds that one body may take, or the entry to one exclusive section."""
        self.stop_timeout = stop_timeout
        """The seconds that one disposer may take, or one cancelled task."""
        self.closed = False
        """True once shutdown has cancelled the plugins' tasks. They may start no more."""
        self.loop = running_loop()
        self.thread = get_ident()
        self._unfinished: set[Flag] = set()
        self._ended = False

    def background(self, function: Callable[[*Args], Awaitable[object]], *args: *Args) -> Flag:
        """Run the kernel's own work to its end, whoever is cancelled meanwhile. Returns what is set then."""
        done = Flag()

        async def run() -> None:
            try:
                await function(*args)
            finally:
                self._unfinished.discard(done)
                done.set()

        self._unfinished.add(done)
        self.loop.start(run, copy_context())
        return done

    def post(self, function: Callable[[*Args], object], *args: *Args) -> None:
        """Call *function* on the loop's thread: at once from there, soon from another, and never after the end."""
        if get_ident() == self.thread:
            function(*args)
            return

        async def run() -> None:  # in a task, since anyio tells the loop by its current task
            function(*args)

        if not self._ended:
            with suppress(RuntimeError):  # the loop has gone
                self.loop.call_from_thread(lambda: self.loop.start(run, copy_context()))

    def call(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """Call *function* on the loop's thread, and wait for its result."""
        if get_ident() == self.thread:
            return function(*args)
        from concurrent.futures import Future, wait

        outcome: Future[T] = Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(function(*args))
                except Exception as error:
                    outcome.set_exception(error)

        self.post(run)
        while not outcome.done():
            if self._ended and outcome.cancel():
                return function(*args)  # no loop is left to race with
            wait([outcome], timeout=0.1)
        return outcome.result()

    async def close(self) -> None:
        with anyio.move_on_after(self.stop_timeout):
            while self._unfinished:
                await next(iter(self._unfinished)).wait()
        self._ended = True
        self.loop.close()
