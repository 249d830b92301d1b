"""Which other modules a module changes as it is imported.

One that subclasses a neighbour's `Base`, or is decorated by its `router`, registers with that neighbour. The two
are then loaded afresh together, so a refused edit touches nothing that serves, and a deleted route goes away.
The syntax tree says what is done to which name; the running neighbour says whether that object has state.
In doubt the answer is yes, which costs only the restart of more rows.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from enum import Enum
from inspect import getattr_static
from pathlib import PurePath
from types import FunctionType, GenericAlias, MappingProxyType, ModuleType, NoneType, UnionType
from typing import Any, NamedTuple

from . import versions
from .actions import SETS_UP, SETTINGS, Action
from .fixed import namespace
from .imports import joined, top_of
from .outline import ON_SUBCLASSING, SUBCLASS_HOOKS
from .registries import Use, is_a, is_registering
from .unit import Unit

_IMMUTABLE = (str, bytes, int, float, complex, NoneType, tuple, frozenset, range, re.Pattern, PurePath, Enum)
_PLAIN = (*_IMMUTABLE, ModuleType, GenericAlias, UnionType, MappingProxyType)
_STATELESS_HOMES = ("builtins", "abc", "enum", "typing", "typing_extensions", "pydantic", "pydantic_settings")
"""Their metaclasses and `__init_subclass__` methods keep no list of subclasses."""
_VALUE_HOMES = ("dsh_core", "logging", "typing", "datetime", "decimal", "contextvars")
"""Using one of their objects at import registers nothing with it."""
_NAMES = re.compile(r"(?<![\w.'])[^\W\d][\w.]*")
_MUTATORS = frozenset({"append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"})


class _Place(NamedTuple):
    """Where a name is defined, and its path from that module's globals. No unit means a library."""

    unit: Unit | None
    path: str


def registered_with(unit: Unit, permanent: Collection[Unit]) -> set[Unit]:
    """The reloadable modules whose state *unit* changes as it is imported."""
    return {
        home
        for _, action, (home, path) in _actions(unit)
        if home and home is not unit and home not in permanent and _changes(action, home, path)
    }


def outside_uses(unit: Unit, permanent: Collection[Unit]) -> list[Use]:
    """What *unit* does to libraries and to *permanent* modules as it is imported."""
    uses = []
    for _, action, (home, path) in _actions(unit):
        if _is_outside(home, unit, permanent):
            uses.append(Use(action, joined(home.module_name, path) if home else path))
        elif home and action.kind == "call" and is_registering(path):
            uses += [Use(action._replace(kind="lookup"), maker) for maker in _library_makers(home, path)]
    return uses


def settings_made(unit: Unit, permanent: Collection[Unit]) -> set[tuple[Action, frozenset[str]]]:
    """What *unit* sets outside the reloadable code as it is imported, each with the statements behind its value."""
    return {
        (action._replace(name=path) if action.kind == "call" else action, _statements_behind(actor, action.text))
        for actor, action, (home, path) in _actions(unit)
        if _is_outside(home, unit, permanent) and _is_setting(action, path)
    }


def _is_setting(action: Action, path: str) -> bool:
    if action.kind == "call" and action.text:
        return path in SETTINGS or bool(SETS_UP.match(path.rpartition(".")[2]))
    return action.kind in ("store", "logging")


def _is_outside(home: Unit | None, unit: Unit, permanent: Collection[Unit]) -> bool:
    return home is None or (home in permanent and home is not unit)


def _library_makers(home: Unit, path: str) -> list[str]:
    """`blinker.signal` for `saved.connect`, after `saved = signal("saved")`. The library may keep what it gave."""
    places = (_follow(home, maker, set()) for maker in home.outline.kinds.get(top_of(path), ()))
    return [place.path for place in places if place and not place.unit]


def _statements_behind(unit: Unit, statement: str) -> frozenset[str]:
    """Those that define the names in *statement*, and the names in those, in whichever of the plugin's modules."""
    found = [(unit, statement)]
    for actor, text in found:  # grows as it goes
        for name in set(_NAMES.findall(text)):
            if (place := _follow(actor, name, set())) and place.unit:
                defining = place.unit.outline.definitions.get(top_of(place.path), ())
                found += [(place.unit, each) for each in defining if (place.unit, each) not in found]
    return frozenset(text for _, text in found)


def _actions(unit: Unit) -> Iterator[tuple[Unit, Action, _Place]]:
    """Its own actions, and those of the code that it calls: in whose source each is, and the place of its object."""
    pending = [(unit, action) for action in unit.outline.actions]
    entered: set[_Place] = set()
    for actor, action in pending:  # grows as it goes
        place = _follow(actor, action.name, set())
        if action.kind == "logging":
            yield actor, action, _Place(None, action.name)
        elif action.kind == "start":
            if not (place and any(_definitions(place, set()))):  # what the plugin's own `start` does is followed
                yield actor, action, _Place(None, action.name)
        elif place:
            yield actor, action, place
            if action.kind == "call":
                pending += _actions_on_calling(place, entered)
            elif action.kind == "subclass":
                pending += _actions_on_calling(_Place(place.unit, joined(place.path, ON_SUBCLASSING)), entered)


def _actions_on_calling(place: _Place, entered: set[_Place]) -> Iterator[tuple[Unit, Action]]:
    for home, path in _definitions(place, entered):
        yield from ((home, action) for action in home.outline.calls[path])


def _definitions(place: _Place, entered: set[_Place]) -> Iterator[tuple[Unit, str]]:
    """The plugin's code that a call runs. Each base class counts, since `super()` may reach any of them."""
    home, path = place
    head, _, method = path.partition(".")
    if not home or place in entered or head not in home.outline.defined:
        return
    entered.add(place)
    if path in home.outline.calls:
        yield home, path
    if not method and head not in home.outline.calls:  # an object, and no function or class
        method = "__call__"
    for kind in home.outline.kinds.get(head, ()):
        if other := _follow(home, kind, set()):
            yield from _definitions(_Place(other.unit, joined(other.path, method)), entered)


def _follow(unit: Unit, name: str, seen: set[tuple[Unit, str]]) -> _Place | None:
    """Where the object that *unit* calls *name* is defined, through any number of imports."""
    head, _, rest = name.partition(".")
    if (unit, head) in seen:
        return None
    seen.add((unit, head))
    if head in unit.outline.defined:
        return _Place(unit, name)
    if head in unit.outline.bindings:
        return _follow_import(unit, joined(unit.outline.bindings[head], rest), seen)
    places = (_follow_import(unit, joined(module, name), seen) for module in unit.outline.stars)
    # A library's `*` may or may not have the name, while a neighbour's is known to.
    return min(filter(None, places), key=lambda place: place.unit is None, default=None)


def _follow_import(importer: Unit, name: str, seen: set[tuple[Unit, str]]) -> _Place | None:
    top, _, path = name.partition(".")
    if not (unit := importer.links.get(top)):
        return _Place(None, name)
    while path:
        if place := _follow(unit, path, seen):
            return place
        head, _, rest = path.partition(".")
        if not (submodule := importer.version_of(joined(unit.name, head))):
            return _Place(None, name) if unit.source is None else None
        unit, path = submodule, rest
    return _Place(unit, "")


def _changes(action: Action, home: Unit, path: str) -> bool:
    if action.kind in ("store", "rebind"):
        return True
    if not path:
        return False
    if not home.module:  # it has not run, so there is nothing to look at
        return True
    head, *attributes = path.split(".")
    value: Any = namespace(home.module).get(head)
    method = attributes.pop() if attributes and action.kind == "call" else ""
    for attribute in attributes:
        value = getattr_static(value, attribute, value)
    if is_a(value, FunctionType):  # what a plain `def` does is among the actions already
        return action.kind == "call" and (bool(method) or head not in home.outline.calls or _has_state(value))
    if is_a(value, type):
        return method == "register" or _class_has_state(value, subclassed=action.kind == "subclass")
    if type(value) in (dict, list, set):
        return action.kind == "pass" or method in _MUTATORS
    return not is_plain_value(value)


def _has_state(function: FunctionType) -> bool:
    """A decorator's wrapper does more than the `def` shows, and a default argument lasts from call to call."""
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return bool(function.__closure__) or any(is_a(value, dict | list | set) for value in defaults)


def _class_has_state(kind: type, *, subclassed: bool) -> bool:
    if subclassed and (issubclass(kind, type) or _any_lists_subclasses()):
        return True
    if top_of(type(kind).__module__) not in _STATELESS_HOMES:
        return True
    for base in kind.__mro__:
        if top_of(base.__module__) in _STATELESS_HOMES:
            continue
        if subclassed and any(hook in vars(base) for hook in SUBCLASS_HOOKS):
            return True
        for name, value in vars(base).items():
            is_machinery = name.endswith("_") or name.startswith("model_")  # of Python, enum or pydantic
            if is_a(value, dict | list | set) and not is_machinery:
                return True
    return False


def _any_lists_subclasses() -> bool:
    """Code that calls `__subclasses__` makes a registry of every base class."""
    units = (unit for found in list(versions.listed.values()) for unit in found if isinstance(unit, Unit))
    return any(unit.outline.lists_subclasses for unit in units)


def is_plain_value(value: object) -> bool:
    """Whether sharing it shares no state that an import could add to."""
    kind = type(value)
    return issubclass(kind, _PLAIN) or top_of(str(kind.__module__)) in _VALUE_HOMES
