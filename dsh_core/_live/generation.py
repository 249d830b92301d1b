"""A generation as one holder sees it, and the lease that keeps it alive."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from .._model.errors import ContextError, ServiceError, suggest
from .._model.keys import Point, Service
from .._plan.graph import Place
from .events import Dispatcher, Listener
from .snapshot import EMPTY, Offer, Snapshot

T = TypeVar("T")
_ENDED = Snapshot()


class Generation(Dispatcher):
    """An immutable view of every service, contribution and listener.

    Inside `with`, nothing that it holds is disposed of. Enter it again to extend that to another task or thread.
    """

    __slots__ = ("_holder", "_leases", "_services", "_slots", "_snapshot", "_when_free", "number")

    def __init__(self, snapshot: Snapshot, slots: Mapping[str, str], holder: str) -> None:
        self._show(snapshot)
        self._slots = slots
        self._holder = holder
        self._leases = 0
        self._when_free: Callable[[Generation], None] | None = None

    def __repr__(self) -> str:
        return f"<Generation {self.number}>"

    def __enter__(self) -> Generation:
        if self._snapshot is _ENDED:
            self._live()  # raises
        self._leases += 1
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._leases -= 1
        if self._when_free and not self._leases:
            self._when_free(self)

    @overload
    def __getitem__(self, key: Service[T]) -> T: ...
    @overload
    def __getitem__(self, key: str) -> Any: ...
    def __getitem__(self, key: str) -> Any:
        try:
            return self._services[self._slots.get(key, key) if self._slots else key]
        except KeyError:
            hint = suggest(key, self._live().services)
            raise ServiceError(f"Generation {self.number} has no service {str(key)!r}.{hint}") from None

    @overload
    def get(self, key: Service[T]) -> T | None: ...
    @overload
    def get(self, key: str) -> Any: ...
    def get(self, key: str) -> Any:
        """The service, or `None` if nothing provides it."""
        return self._live().services.get(self._slots.get(key, key))

    @overload
    def contributions(self, point: Point[T]) -> Mapping[str, T]: ...
    @overload
    def contributions(self, point: str) -> Mapping[str, Any]: ...
    def contributions(self, point: str) -> Mapping[str, Any]:
        """What plugins have contributed to *point*, by key, in row order."""
        return self._live().points.get(self._slots.get(point, point), EMPTY).mapping

    def to(self, audience: str | Callable[[Any], bool]) -> Dispatcher:
        """Send only to listeners in this view's realm of a service, or whose context passes a test."""
        return _Filtered(self, audience)

    def _listeners(self, event: Any) -> Sequence[Listener]:
        return self._live().events.get(event, EMPTY).values

    def _show(self, snapshot: Snapshot) -> None:
        self.number = snapshot.number
        self._snapshot = snapshot
        self._services = snapshot.services

    def _live(self) -> Snapshot:
        if self._snapshot is _ENDED:
            raise ContextError(f"The lease on generation {self.number} has ended. Use it inside its `with`.")
        return self._snapshot

    def _end(self) -> None:
        self._snapshot, self._services = _ENDED, {}


class _Filtered(Dispatcher):
    def __init__(self, gen: Generation, audience: str | Callable[[Any], bool]) -> None:
        self._gen = gen
        self._audience = audience

    def _listeners(self, event: Any) -> Sequence[Listener]:
        offers = self._gen._live().events.get(event, EMPTY).ordered
        return [offer.value for place, offer in offers if offer.everywhere or self._reaches(place, offer)]

    def _reaches(self, place: Place, offer: Offer) -> bool:
        if isinstance(self._audience, str):
            return place.slots.get(self._audience) == self._gen._slots.get(self._audience)
        return self._audience(offer.context)
