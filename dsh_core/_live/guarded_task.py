"""A plugin's async code, run in a task of its own so that nothing it does can end or hang its caller."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context, copy_context
from types import coroutine
from typing import Any

import anyio

from .._model.flag import Flag
from .loops import Loop, in_plugin, is_cancellation

UNWIND = 0.5
"""The seconds that clean-up gets to unwind once it has been cancelled for passing its time limit."""
_HONEST_CANCELLATIONS = 10
"""Each `await` in a `finally` is cancelled again, so code that is on its way out sees several."""


class GuardedTask:
    """It starts at once. Ending it takes up to three steps: cancel it, cancel it through its shields, abandon it."""

    def __init__(
        self,
        loop: Loop,
        function: Callable[[], Awaitable[object]],
        on_end: Callable[[BaseException | None], None] | None = None,
        context: Context | None = None,
    ) -> None:
        self.done = Flag()
        self.error: BaseException | None = None
        """Whatever it raised, other than the cancellation that it was sent."""
        self._loop = loop
        self._on_end = on_end
        self._task: object = None
        self._scope: anyio.CancelScope | None = None
        self._cancelled = False
        self._abandoned = False
        loop.start(lambda: self._run(function), copy_context() if context is None else context)

    @property
    def is_current(self) -> bool:
        """Whether the caller is this task's own code."""
        return self._task is self._loop.current_task()

    def cancel(self) -> None:
        self._cancelled = True
        if self._scope:
            self._scope.cancel()

    async def wait(self, seconds: float, unwind: float = UNWIND) -> bool:
        """Whether it ends within *seconds*. If not, or if the caller is cancelled, it has *unwind* seconds to stop."""
        try:
            with anyio.move_on_after(seconds):
                await self.done.wait()
            return bool(self.done)
        finally:
            if not self.done:
                await self.stop(unwind)

    async def stop(self, seconds: float) -> bool:
        """Cancel it, and say whether it ended within *seconds*. Either way it is `done` on return."""
        self.cancel()
        if await self._ends_within(seconds):
            return True
        for attempt in range(4):
            self._abandoned = attempt == 3
            if self._task:
                self._loop.interrupt(self._task)
            if await self._ends_within(0.02):
                break
        self._end(None)
        return False

    async def _ends_within(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds, shield=True):
            await self.done.wait()
        return bool(self.done)

    async def _run(self, function: Callable[[], Awaitable[object]]) -> None:
        in_plugin.set(True)
        self._task = self._loop.current_task()
        scope = self._scope = anyio.CancelScope()
        if self._cancelled:
            scope.cancel()
        scope.__enter__()  # not a `with`, since abandoned code may leave scopes of its own open inside this one
        try:
            error = await self._drive(_outcome(function))
        except _Abandoned:
            anyio.CancelScope(shield=True).__enter__()  # or anyio would go on trying to cancel this task
            self._end(None)
            return
        try:
            scope.__exit__(None, None, None)
        except RuntimeError as misnested:
            error = error or misnested
        self._end(None if self._cancelled and is_cancellation(error) else error)

    @coroutine
    def _drive(self, work: Coroutine[Any, Any, BaseException | None]) -> Generator[Any, Any, BaseException | None]:
        """`await work`, except that code which swallows its cancellation is slowed down, and at last let go."""
        resume: Callable[[Any], Any] = work.send
        message: Any = None
        swallowed = 0
        while True:
            try:
                request = resume(message)
            except StopIteration as end:
                error: BaseException | None = end.value
                return error
            try:
                resume, message = work.send, (yield request)
            except BaseException as thrown:
                resume, message = work.throw, thrown
            # asyncio throws a cancellation in. trio sends an object that has it as its `error`.
            if self._cancelled and is_cancellation(getattr(message, "error", message)):
                swallowed += 1
                if swallowed > _HONEST_CANCELLATIONS and not self._abandoned:
                    yield from _pause(min(0.01 * (swallowed - _HONEST_CANCELLATIONS), 0.25)).__await__()
                if self._abandoned:
                    _leak(work)
                    raise _Abandoned

    def _end(self, error: BaseException | None) -> None:
        if not self.done:
            on_end, self._on_end = self._on_end, None
            self.error, self._task = error, None
            self.done.set()
            if on_end:
                on_end(error)


class _Abandoned(Exception):
    pass


async def _outcome(function: Callable[[], Awaitable[object]]) -> BaseException | None:
    try:
        await function()
    except BaseException as error:
        return error
    return None


async def _pause(seconds: float) -> None:
    try:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(seconds)
    except anyio.get_cancelled_exc_class():
        pass  # an interrupt, and the code is about to be sent a cancellation anyway


def _leak(work: object) -> None:
    """Collecting a coroutine resumes it, and with no loop to wait on, its bare `except:` would spin for ever."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(work))
