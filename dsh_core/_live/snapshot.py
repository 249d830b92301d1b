"""Everything that the instances offer at one moment, and the draft from which the next is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import iscoroutine
from types import MappingProxyType
from typing import Any, Protocol

from .._model.errors import CompositionError, Problem, describe
from .._model.row import Row
from .._plan.graph import Place


class Offerer(Protocol):
    """An instance, as far as its offers are concerned."""

    row: Row


@dataclass(slots=True, eq=False)
class Offer:
    """A contribution to the point `name`, or, with no `key`, a listener for the event `name`."""

    instance: Offerer
    context: object
    name: str
    key: str | None
    value: Any
    serial: int
    prepend: bool = False
    everywhere: bool = False
    check: Callable[[Any], object] | None = None
    """That of the `Point` through which it was made, and which it has passed."""

    @property
    def identity(self) -> object:
        """What no other offer in its registry may have. Listeners never clash."""
        return self if self.key is None else self.key


class BadContribution(CompositionError):
    def __init__(self, offer: Offer, cause: str) -> None:
        row = offer.instance.row
        self.reason = f"cannot contribute {offer.key!r} to {offer.name!r}: {cause}"
        super().__init__([Problem(f"{row.id!r} {self.reason}", row.where(), row.id, "start")])


def check_contribution(offer: Offer, check: Callable[[Any], object]) -> None:
    try:
        verdict = check(offer.value)
    except (TypeError, ValueError) as error:
        raise BadContribution(offer, str(error)) from error
    except (Exception, SystemExit) as error:
        raise BadContribution(offer, describe(error)) from error
    if iscoroutine(verdict):
        verdict.close()
        raise BadContribution(offer, "the point's check is async. Make it a plain function.")
    if verdict is False:
        raise BadContribution(offer, f"the point does not take this {type(offer.value).__name__}.")


class Registry:
    """The offers for one point or event. They are put in order when first read, not on every commit."""

    def __init__(self, offers: dict[object, tuple[Place, Offer]], check: Callable[[Any], object] | None = None) -> None:
        self.offers = offers
        self.check = check

    def vet(self, offer: Offer) -> None:
        """Hold a contribution that was made by plain name to the check that another has brought."""
        if self.check and not offer.check:
            check_contribution(offer, self.check)
        elif offer.check and not self.check:
            for _, earlier in self.offers.values():
                check_contribution(earlier, offer.check)
        self.check = offer.check or self.check

    @cached_property
    def ordered(self) -> list[tuple[Place, Offer]]:
        items = sorted(self.offers.values(), key=lambda item: (item[0].order, item[1].serial))
        first = [(place, offer) for place, offer in reversed(items) if offer.prepend]
        return first + [(place, offer) for place, offer in items if not offer.prepend]

    @cached_property
    def values(self) -> tuple[Any, ...]:
        return tuple(offer.value for _, offer in self.ordered)

    @cached_property
    def mapping(self) -> Mapping[str, Any]:
        return MappingProxyType({str(offer.key): offer.value for _, offer in self.ordered})


EMPTY = Registry({})


@dataclass(slots=True)
class Snapshot:
    """Never changed once published. A draft shares with its base every registry that it does not touch."""

    number: int = 0
    services: dict[str, Any] = field(default_factory=dict)
    points: dict[str, Registry] = field(default_factory=dict)
    events: dict[str, Registry] = field(default_factory=dict)


class Draft:
    def __init__(self, base: Snapshot) -> None:
        self.snapshot = Snapshot(base.number + 1, base.services.copy(), base.points.copy(), base.events.copy())
        self._own: set[Registry] = set()

    def withdraw(self, place: Place, services: Iterable[str], offers: Iterable[Offer]) -> None:
        for name in services:
            del self.snapshot.services[place.slot(name)]
        for offer in offers:
            table, slot = self._table(place, offer)
            del table[slot].offers[offer.identity]
            if not table[slot].offers:
                del table[slot]

    def publish(self, place: Place, services: Mapping[str, Any], offers: Iterable[Offer]) -> None:
        for name, value in services.items():
            self.snapshot.services[place.slot(name)] = value
        for offer in offers:
            table, slot = self._table(place, offer)
            if offer.key is not None:
                table[slot].vet(offer)
            _, first = table[slot].offers.setdefault(offer.identity, (place, offer))
            if first is not offer:
                row, other = offer.instance.row, first.instance.row
                message = (
                    f"{row.id!r} contributes {offer.key!r} to {offer.name!r}, and so does {other.cited}. "
                    "Disable one, or give it another key."
                )
                raise CompositionError([Problem(message, row.where(), row.id, "start")])

    def _table(self, place: Place, offer: Offer) -> tuple[dict[str, Registry], str]:
        """The table and slot of an offer's registry, copied so that this draft may change it."""
        if offer.key is None:
            table, slot = self.snapshot.events, offer.name
        else:
            table, slot = self.snapshot.points, place.slot(offer.name)
        if (registry := table.get(slot, EMPTY)) not in self._own:
            table[slot] = Registry(registry.offers.copy(), registry.check)
            self._own.add(table[slot])
        return table, slot
