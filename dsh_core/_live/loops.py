"""The few things that anyio does not offer, on asyncio and on trio.

A tree's tasks belong to no task group. A group has to be left by the task that entered it, which a notebook cannot
do, and it waits for ever for a task that will not end.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import anyio

from .._model.errors import exit_as_error

if TYPE_CHECKING:
    import asyncio

Work = Callable[[], Coroutine[Any, Any, None]]

in_plugin = ContextVar("dsh_in_plugin", default=False)
"""True in a plugin's body and tasks, and so in every task that they start."""


class Loop(Protocol):
    def start(self, work: Work, context: Context) -> None:
        """Run *work* in a new task."""

    def call_from_thread(self, function: Callable[[], None]) -> None:
        """Have the loop call *function* soon. Raises `RuntimeError` if it has ended."""

    def current_task(self) -> object: ...

    def interrupt(self, task: Any) -> None:
        """Cancel *task* even inside a shielded scope, if the loop can."""

    def stop_reading(self, descriptor: int) -> None:
        """Stop waking whoever waits to read from *descriptor*, if the loop can."""

    def close(self) -> None: ...


def running_loop() -> Loop:
    return _Trio() if _on_trio() else _Asyncio()


class _Asyncio:
    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself keeps only weak references
        if self._loop.get_task_factory() is None:  # one that the host program has chosen stays
            self._loop.set_task_factory(_ExitGuard(asyncio.Task))
        self._guard = self._loop.get_task_factory()
        if isinstance(self._guard, _ExitGuard):
            self._guard.trees += 1

    def start(self, work: Work, context: Context) -> None:
        task = self._asyncio.Task(work(), loop=self._loop, context=context)  # a task factory might start it at once
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def call_from_thread(self, function: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(function)

    def current_task(self) -> object:
        return self._asyncio.current_task()

    def interrupt(self, task: Any) -> None:
        task.cancel()

    def stop_reading(self, descriptor: int) -> None:
        with suppress(NotImplementedError):  # Windows
            self._loop.remove_reader(descriptor)

    def close(self) -> None:
        if isinstance(self._guard, _ExitGuard):
            self._guard.trees -= 1
            if not self._guard.trees and self._loop.get_task_factory() is self._guard:
                self._loop.set_task_factory(None)


class _ExitGuard:
    """A task factory. asyncio stops the whole loop when any task raises `SystemExit`, as one under `gather` may."""

    def __init__(self, make_task: Callable[..., asyncio.Task[Any]]) -> None:
        self.trees = 0
        self._make_task = make_task

    def __call__(self, loop: object, coroutine: Any, /, **options: Any) -> asyncio.Task[Any]:
        if not in_plugin.get() or not hasattr(coroutine, "cr_frame"):
            return self._make_task(coroutine, loop=loop, **options)
        guarded: Any = _without_exit(coroutine)
        guarded.__qualname__ = getattr(coroutine, "__qualname__", guarded.__qualname__)
        task = self._make_task(guarded, loop=loop, **options)
        task.add_done_callback(lambda _: coroutine.close())  # the task may be cancelled before it first runs
        return task


async def _without_exit(coroutine: Coroutine[Any, Any, object]) -> object:
    try:
        return await coroutine
    except SystemExit as error:
        raise exit_as_error("a task", error) from error


class _Trio:
    def __init__(self) -> None:
        self._lowlevel = sys.modules["trio"].lowlevel
        self._token = self._lowlevel.current_trio_token()

    def start(self, work: Work, context: Context) -> None:
        self._lowlevel.spawn_system_task(work, context=context)

    def call_from_thread(self, function: Callable[[], None]) -> None:
        self._token.run_sync_soon(function)

    def current_task(self) -> object:
        return self._lowlevel.current_task()

    def interrupt(self, task: Any) -> None:
        """trio lets nothing through a shield."""

    def stop_reading(self, descriptor: int) -> None:
        """trio has no way but to raise in the reader."""

    def close(self) -> None:
        """Nothing was installed."""


def is_cancellation(error: object) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, anyio.get_cancelled_exc_class())


def is_own_cancellation(error: BaseException) -> bool:
    """On asyncio, awaiting a cancelled future raises `CancelledError` in a task that nobody cancelled."""
    if not is_cancellation(error):
        return False
    if _on_trio():
        return True
    import asyncio

    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _on_trio() -> bool:
    return anyio.get_cancelled_exc_class().__name__ == "Cancelled"
