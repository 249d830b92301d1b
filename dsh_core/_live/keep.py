"""Resources with a task of their own, so that each is opened and closed in one task, whoever asks."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from inspect import iscoroutine
from typing import Any

import anyio

from .._model.flag import Flag
from .instance import Effect, Instance


class Kept:
    def __init__(self, table: dict[Hashable, Kept], key: Hashable, label: str) -> None:
        self.holders: dict[Instance, Effect] = {}
        self.opened = Flag()
        self.released = Flag()
        self.closed = Flag()
        self.value: Any = None
        self.error: BaseException | None = None
        self._table = table
        self._key = key
        self._label = label
        self._scope = anyio.CancelScope(shield=True)

    async def join(self, instance: Instance) -> Any:
        # The effect comes first, so that a set-up cancelled in mid-opening still closes what it opened.
        if instance not in self.holders:
            self.holders[instance] = Effect(instance, lambda: self._leave(instance), self._label)
        await self.opened.wait()
        if error := self.error:
            if effect := self.holders.pop(instance, None):
                effect()
            raise error
        return self.value

    async def _leave(self, instance: Instance) -> None:
        if not self.holders.pop(instance, None) or self.holders:
            return
        self.released.set()
        try:
            if self.opened:
                await self.closed.wait()
        finally:
            self._scope.cancel()
        await self.closed.wait()
        if self.error:
            raise self.error

    async def host(self, factory: Callable[[], object]) -> None:
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self.value = await _open(factory(), stack)
                    self.opened.set()
                    await self._serve()
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            self.error = error
        finally:
            self._forget()
            self.opened.set()
            self.closed.set()

    async def _serve(self) -> None:
        try:
            await self.released.wait()
        finally:
            if not self.released:  # a task group inside the resource has crashed; leases may still be using it
                self._forget()
                for holder in list(self.holders):
                    holder.fail(f"a task inside {self._label} crashed; its error follows when it closes")
                with anyio.CancelScope(shield=True):
                    await self.released.wait()

    def _forget(self) -> None:
        if self._table.get(self._key) is self:
            del self._table[self._key]


class Keeper:
    """The kept resources of one tree."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Kept] = {}

    async def keep(self, instance: Instance, key: Hashable, factory: Callable[[], object], label: str) -> Any:
        """Join the resource under *key*. One that is closing is waited for, then opened afresh."""
        while (kept := self._kept.get(key)) and kept.released:
            await kept.closed.wait()
        instance.check_open()
        if not kept:
            kept = self._kept[key] = Kept(self._kept, key, label)
            instance.supervisor.background(kept.host, factory)
        return await kept.join(instance)


async def _open(made: object, stack: AsyncExitStack) -> object:
    if iscoroutine(made) and not isinstance(made, AbstractAsyncContextManager):
        made = await made
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    return stack.enter_context(made) if isinstance(made, AbstractContextManager) else made
