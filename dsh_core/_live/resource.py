"""A context manager with a task of its own, so that it is entered and left in one task, whoever asks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from inspect import iscoroutine
from typing import Any

import anyio

from .._model.flag import Flag
from .guarded_task import GuardedTask
from .supervisor import Supervisor


class Resource:
    """It begins to open at once. *factory* may also give a coroutine, or a plain value."""

    def __init__(self, supervisor: Supervisor, factory: Callable[[], object], on_crash: Callable[[], None]) -> None:
        self.value: Any = None
        self.released = Flag()
        self._opened = Flag()
        self._limit = supervisor.stop_timeout
        self._on_crash = on_crash
        self._factory: Callable[[], object] | None = factory
        self._running = GuardedTask(supervisor.loop, self._host, on_end=lambda error: self._opened.set())

    @property
    def closed(self) -> Flag:
        return self._running.done

    async def opened(self) -> Any:
        """Its value, once it is open. Raises whatever kept it from opening."""
        await self._opened.wait()
        if self._running.error:
            raise self._running.error
        return self.value

    async def close(self) -> None:
        """Leave it, or give up on opening it. Raises whatever that raised, or `TimeoutError`."""
        self.released.set()
        if not self._opened:
            await self._running.stop(self._limit)
        elif not await self._running.wait(self._limit):
            raise TimeoutError(f"it took over {self._limit:g} s, and was cancelled")
        if self._running.error:
            raise self._running.error

    async def _host(self) -> None:
        async with AsyncExitStack() as stack:
            self.value = await _open(self._make(), stack)
            self._opened.set()
            try:
                await self.released.wait()
            finally:
                if not self.released:  # a task group inside it has crashed; leases may still be using it
                    self._on_crash()
                    with anyio.CancelScope(shield=True):
                        await self.released.wait()

    def _make(self) -> object:
        factory, self._factory = self._factory, None  # it would keep its module alive through every reload
        assert factory
        return factory()


async def _open(made: object, stack: AsyncExitStack) -> object:
    if iscoroutine(made) and not isinstance(made, AbstractAsyncContextManager):
        made = await made
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    return stack.enter_context(made) if isinstance(made, AbstractContextManager) else made
