"""The current generation, and the past ones that a lease still pins."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from threading import RLock, get_ident, local

from .._model.errors import ContextError
from .generation import Generation
from .snapshot import Snapshot
from .supervisor import Supervisor


class Publisher:
    def __init__(self, supervisor: Supervisor) -> None:
        self.snapshot = Snapshot()
        self.views: dict[Hashable, Generation] = {}
        """The current generation as each holder on the loop's thread sees it, made on first use."""
        self.shortcut = local()
        """Has the host program's view as `view`, once it is made, and on the loop's thread alone."""
        self.past: dict[Generation, Callable[[Generation], None] | None] = {}
        """Superseded views that are still leased, oldest first, each with what to call when it no longer is."""
        self._supervisor = supervisor
        self._on_threads: set[Generation] = set()
        """The open leases of other threads on the current generation."""
        self._lock = RLock()
        """Held to replace `snapshot`, and by another thread to pin it."""
        self._closed = False

    @property
    def busy(self) -> bool:
        """Whether any lease is open."""
        return bool(self.past or self._on_threads) or any(view._leases for view in self.views.values())

    def lease(self, holder: Hashable, slots: Mapping[str, str], name: str) -> Generation:
        """*holder* is an instance, or `None` for the host program."""
        self._check_open()
        if get_ident() != self._supervisor.thread:
            return _ThreadLease(self, slots, name)
        if holder not in self.views:
            self.views[holder] = Generation(self.snapshot, slots, name)
            if holder is None:
                self.shortcut.view = self.views[holder]
        return self.views[holder]

    def publish(self, snapshot: Snapshot) -> None:
        with self._lock:
            self.snapshot = snapshot
            for view in (*self.views.values(), *self._on_threads):
                view._when_free = self._freed  # before the count is read, which another thread may be lowering
                if view._leases:
                    self.past[view] = None
                else:
                    view._end()
            self.views.clear()
            vars(self.shortcut).clear()
            self._on_threads.clear()

    def close(self) -> None:
        """End every lease, whoever holds it, and grant no more."""
        self._closed = True
        self.publish(Snapshot(self.snapshot.number))
        for view in self.past:
            view._end()
        self.past.clear()

    def _check_open(self) -> None:
        if self._closed:
            raise ContextError("The tree has closed.")

    def _freed(self, view: Generation) -> None:
        self._supervisor.post(self._release, view)

    def _release(self, view: Generation) -> None:
        if view in self.past and not view._leases:
            view._end()
            if notify := self.past.pop(view):
                notify(view)


class _ThreadLease(Generation):
    """A commit can land between another thread's `lease()` and its `with`, so this picks its generation on entry."""

    __slots__ = ("_publisher", "_unused")

    def __init__(self, publisher: Publisher, slots: Mapping[str, str], holder: str) -> None:
        super().__init__(publisher.snapshot, slots, holder)
        self._publisher = publisher
        self._unused = True

    def __enter__(self) -> Generation:
        publisher = self._publisher
        with publisher._lock:
            if self._unused:
                publisher._check_open()
                self._unused = False
                self._show(publisher.snapshot)
                publisher._on_threads.add(self)
            return super().__enter__()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        publisher = self._publisher
        with publisher._lock:
            self._leases -= 1
            if self._leases:
                return
            if self in publisher._on_threads:  # it is still current, so nothing waits for it
                publisher._on_threads.remove(self)
                self._end()
                return
        publisher._freed(self)
