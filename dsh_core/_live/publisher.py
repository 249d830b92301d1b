"""The current generation, and the past ones that a lease still pins."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from .._model.errors import ContextError
from .generation import Generation
from .snapshot import Snapshot


class Publisher:
    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self.views: dict[Hashable, Generation] = {}
        """The current generation as each holder sees it, made on first use."""
        self.past: dict[Generation, Callable[[Generation], None] | None] = {}
        """Superseded views that are still leased, oldest first, each with what to call when it no longer is."""
        self._closed = False

    @property
    def busy(self) -> bool:
        """Whether any lease is open."""
        return bool(self.past) or any(view._leases for view in self.views.values())

    def view(self, holder: Hashable, slots: Mapping[str, str], name: str) -> Generation:
        if self._closed:
            raise ContextError("The tree has closed.")
        view = self.views[holder] = Generation(self.snapshot, slots, name)
        return view

    def publish(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        for view in self.views.values():
            if view._leases:
                view._when_free = self._released
                self.past[view] = None
            else:
                view._end()
        self.views.clear()

    def close(self) -> None:
        """End every lease, whoever holds it, and grant no more."""
        self._closed = True
        self.publish(Snapshot(self.snapshot.number))
        for view in self.past:
            view._end()
        self.past.clear()

    def _released(self, view: Generation) -> None:
        view._end()
        if notify := self.past.pop(view):
            notify(view)
