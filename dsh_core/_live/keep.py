"""Resources that are shared by key, and close with their last holder."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from .instance import Effect, Instance
from .resource import Resource
from .supervisor import Supervisor


class Keeper:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._kept: dict[Hashable, _Kept] = {}

    async def keep(self, instance: Instance, key: Hashable, factory: Callable[[], object], label: str) -> Any:
        """Join the resource under *key*. One that is closing is waited for, then opened afresh."""
        while (kept := self._kept.get(key)) and kept.resource.released and not kept.resource.closed:
            await kept.resource.closed.wait()
        instance.check_open()
        if not kept or kept.resource.closed:
            kept = self._kept[key] = _Kept(self._supervisor, factory, label, lambda gone: self._forget(key, gone))
        return await kept.join(instance)

    def _forget(self, key: Hashable, kept: _Kept) -> None:
        if self._kept.get(key) is kept:
            del self._kept[key]


class _Kept:
    def __init__(
        self, supervisor: Supervisor, factory: Callable[[], object], label: str, forget: Callable[[_Kept], None]
    ) -> None:
        self.resource = Resource(supervisor, factory, self._crashed)
        self._label = label
        self._forget = forget
        self._holders: dict[Instance, Effect] = {}

    async def join(self, instance: Instance) -> Any:
        # The effect comes first, so that a set-up cancelled in mid-opening still closes what it opened.
        if instance not in self._holders:
            self._holders[instance] = Effect(instance, lambda: self._leave(instance), self._label, timed=False)
        try:
            return await self.resource.opened()
        except BaseException:
            if self.resource.closed:  # it failed to open, so there is nothing to leave
                self._forget(self)
                if effect := self._holders.pop(instance, None):
                    effect()
            raise

    async def _leave(self, instance: Instance) -> None:
        if self._holders.pop(instance, None) and not self._holders:
            try:
                await self.resource.close()
            finally:
                self._forget(self)

    def _crashed(self) -> None:
        self._forget(self)
        for holder in list(self._holders):
            holder.fail(f"a task inside {self._label} crashed; its error follows when it closes")
