"""What importing a module left in the registries of its libraries, and taking that out again.

No library is known by name. The containers near each library object that the module uses are copied before it
runs, and compared afterwards. A module that has registered something cannot be imported a second time.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from inspect import getattr_static
from itertools import count
from types import FunctionType, MethodType, ModuleType, UnionType
from typing import Any, NamedTuple
from weakref import WeakMethod, ref

from .actions import SETTINGS, Action
from .fixed import namespace
from .imports import top_of
from .loggers import Loggers

MAX_DEPTH = 3
"""How many attributes and items away from a library's global a registry is looked for."""
MAX_ITEMS = 5000
"""A container that is larger is data, and is not copied."""
MAX_OPENED = 64
"""A container that is larger is not searched for further containers."""
_REGISTERS = re.compile(r"(?i)regist|^(add|append|extend|insert|connect|subscribe|install|listen)")
_CACHE = re.compile(r"(?i)cache|memo|^__")
_ABSENT: Any = object()
_turns = count(1)
_Container = dict[Any, Any] | list[Any] | set[Any] | type


class Use(NamedTuple):
    """An action on something that outlives the module: a library's object, or a seam's."""

    action: Action
    target: str
    """Its full name, such as `prometheus_client.Counter`."""


class _Watched(NamedTuple):
    container: _Container
    before: dict[Any, Any]
    use: Use
    strict: bool
    """Any new entry is a registration, and not only one that holds something of the module's."""


class Registrations:
    def __init__(self, uses: list[Use]) -> None:
        self.registry = ""
        """The full name of something with which the module has registered, if there is any."""
        self.turn = 0
        """Modules that ended their import later have a higher one, and are undone first."""
        self._configures_logging = any(_configures_logging(use) for use in uses)
        self._loggers: Loggers | None = None
        self._unseen = [use for use in uses if _is_worth_watching(use)]
        self._watched: dict[tuple[int, str], _Watched] = {}
        self._made: set[type] = set()
        """The library's classes that the module calls."""
        self._undo: list[partial[None]] = []

    def look(self) -> None:
        """Copy the containers of those libraries that have been imported by now."""
        if self._configures_logging and not self._loggers:
            self._loggers = Loggers()
        waiting, self._unseen = self._unseen, []
        opened: set[int] = set()
        for use in sorted(waiting, key=lambda use: not _registers(use)):
            if chain := _objects_along(use.target):
                with suppress(Exception):  # no oddity of a library's objects may fail the import
                    self._look_at(use, chain, opened)
            else:
                self._unseen.append(use)

    def compare(self, names: dict[str, Any]) -> None:
        """The module, whose globals are *names*, has run or has failed."""
        for watched in self._watched.values():
            with suppress(Exception):
                self._compare(watched, names)
        if self._loggers:
            self._undo += self._loggers.undoing()
        self.turn = next(_turns)
        self._unseen, self._watched, self._made, self._loggers = [], {}, set(), None

    def undo(self) -> None:
        while self._undo:
            with suppress(Exception):  # a rollback must go on, whatever a library's container makes of it
                self._undo.pop()()

    def _compare(self, watched: _Watched, names: dict[str, Any]) -> None:
        container, before, use, strict = watched
        for key, value in _entries(container).items():
            previous = before.get(key, _ABSENT)
            if previous is value or (use.action.attribute and key != use.action.attribute):
                continue
            is_more = (strict and previous is _ABSENT) or (_registers(use) and _has_grown(value, previous))
            registered = is_more or self._holds_own(_held_by_entry(key, value), names)
            if registered:
                self.registry = use.target
            if registered or use.action.kind == "store":
                self._undo.append(partial(_restore, container, key, value, previous))

    def _look_at(self, use: Use, chain: list[Any], opened: set[int]) -> None:
        target = chain[-1]
        if use.action.kind == "lookup" and is_a(target, type):  # a class gives a new object, which is the module's own
            return
        if use.action.kind == "store":
            self._watch(target if is_a(target, dict | list | set | type) else namespace(target), use, strict=False)
            return
        if use.action.kind == "call" and is_a(target, type):
            self._made.add(target)
        near = [thing for thing in chain if not is_a(thing, ModuleType)]
        near += [helper for thing in near if is_a(thing, type) for helper in _listed_classes(thing)]
        for thing in near:
            if is_a(thing, type):  # a registry may be made on first use, as an attribute
                self._watch(thing, use, strict=False)
        if use.action.kind == "call" and use.action.text:  # it may replace a global or an attribute, and fill nothing
            for attributes in _attributes_near(near):
                self._watch(attributes, use, strict=False)
        for container in _containers((state for thing in near for state in _own_state(thing)), opened):
            self._watch(container, use, strict=_registers(use))
        for container in _containers((state for thing in near for state in _module_state(thing)), opened):
            self._watch(container, use, strict=False)

    def _watch(self, container: _Container, use: Use, *, strict: bool) -> None:
        if isinstance(container, type) or len(container) <= MAX_ITEMS:
            watched = _Watched(container, _entries(container), use, strict)
            self._watched.setdefault((id(container), use.action.attribute), watched)

    def _holds_own(self, value: object, names: dict[str, Any], depth: int = MAX_DEPTH) -> bool:
        """Whether *value* is, or holds, a function, class or object that the module has made."""
        value = _weak_callback(value)
        kind = type(value)
        if kind in self._made or _home(value) == names["__name__"]:
            return True
        if kind is FunctionType and value.__globals__ is names:  # type: ignore[attr-defined]
            return True
        return depth > 0 and any(self._holds_own(part, names, depth - 1) for part in _parts(value))


def is_a(value: object, kinds: type | UnionType) -> bool:
    """Unlike `isinstance`, it does not wake a lazy proxy, such as Django's `settings`."""
    return issubclass(type(value), kinds)


def is_registering(name: str) -> bool:
    """Whether a function or method is named as those are that register their argument."""
    return bool(_REGISTERS.search(name.rpartition(".")[2]))


def _objects_along(name: str) -> list[object]:
    """The objects `a`, `a.b` and `a.b.c`, or none if the name leads nowhere yet. It runs no code of theirs."""
    top, *attributes = name.split(".")
    chain: list[object] = [sys.modules.get(top, _ABSENT)]
    for attribute in attributes:
        if is_a(chain[-1], dict) and not hasattr(dict, attribute):  # `handlers["x"].append`
            break
        chain.append(getattr_static(chain[-1], attribute, _ABSENT))
    return [] if any(thing is _ABSENT for thing in chain) else chain


def _is_worth_watching(use: Use) -> bool:
    top = top_of(use.target)
    if use.action.kind == "store":
        return use.target != "sys.modules"
    return use.action.kind not in ("pass", "start") and top != "dsh_core" and top not in sys.stdlib_module_names


def _registers(use: Use) -> bool:
    return use.action.kind == "subclass" or is_registering(use.target)


def _configures_logging(use: Use) -> bool:
    return use.action.kind == "logging" or (use.target in SETTINGS and top_of(use.target) == "logging")


def _held_by_entry(key: object, value: object) -> tuple[object, ...]:
    """An entry under a weak key is a note about that key. What it refers to weakly is no callback."""
    if not is_a(key, ref):
        return key, value
    return () if is_a(value, ref) else (value,)


def _weak_callback(value: Any) -> object:
    """The function behind a weak reference, or the object of such a method. It is called for as long as it lives."""
    if not is_a(value, ref):
        return value
    target = ref.__call__(value)
    return target if is_a(value, WeakMethod) or is_a(target, FunctionType) else value


def _own_state(thing: Any) -> Iterator[object]:
    """The state that belongs to the object itself: for a function, the globals that it names."""
    if is_a(thing, MethodType):
        yield thing.__self__
    if is_a(thing, MethodType | classmethod | staticmethod):
        thing = thing.__func__
    if is_a(thing, FunctionType):
        yield from _values({name: thing.__globals__.get(name) for name in thing.__code__.co_names})
        yield from _parts(thing)
    elif is_a(thing, type):
        for base in thing.__mro__:
            yield from _values(vars(base))
    else:
        yield thing


def _attributes_near(things: list[Any]) -> Iterator[dict[str, Any]]:
    """The globals of each function, and the attributes of the objects that each of *things* names or holds."""
    for thing in things:
        if is_a(thing, FunctionType):
            yield thing.__globals__
        for state in _own_state(thing):
            for holder in (state, *_values(namespace(state))):
                if not is_a(holder, type | ModuleType | FunctionType):
                    yield namespace(holder)


def _has_grown(value: Any, previous: Any) -> bool:
    """For threads' sake, a library may put a longer copy in the place of its registry."""
    return type(value) is type(previous) and type(value) in (dict, list, set, tuple) and len(value) > len(previous)


def _listed_classes(kind: type) -> list[type]:
    """The classes that an attribute lists, as `YAMLObject.yaml_loader` does those with which subclasses register."""
    lists = (value for value in _values(vars(kind)) if type(value) is list)
    return [item for value in lists for item in _parts(value) if is_a(item, type)]


def _module_state(thing: Any) -> Iterator[object]:
    """The globals of the modules that define it, its bases and its metaclass."""
    kinds = (*thing.__mro__, type(thing)) if is_a(thing, type) else (thing, *type(thing).__mro__)
    for home in {_home(kind) for kind in kinds}:
        if top_of(home) not in sys.stdlib_module_names:
            yield from _values(namespace(sys.modules.get(home)))


def _containers(state: Iterable[object], opened: set[int]) -> Iterator[_Container]:
    level = list(state)
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for value in level:
            kind = type(value)
            if issubclass(kind, str | int | type | ModuleType | FunctionType) or id(value) in opened:
                continue
            opened.add(id(value))
            if issubclass(kind, dict | list | set):
                yield value  # type: ignore[misc]
                below += _parts(value)
            elif top_of(_home(value)) not in ("logging", "typing", "threading"):
                below += _values(namespace(value))
        level = below


def _values(attributes: Any) -> list[object]:
    return [value for name, value in list(attributes.items()) if not _CACHE.search(str(name))]


def _parts(value: Any) -> list[Any]:
    """What *value* holds directly. A weak reference is not followed."""
    kind = type(value)
    if issubclass(kind, dict):
        entries = list(dict.items(value)) if dict.__len__(value) <= MAX_OPENED else []
        return [item for key, item in entries if _held_by_entry(key, item)]
    if kind in (list, set, tuple):
        return list(value) if len(value) <= MAX_OPENED else []
    if kind is MethodType:
        return [value.__self__]
    if kind is partial:
        return [value.func, *value.args]
    if kind is FunctionType:
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                cells.append(cell.cell_contents)
        return cells
    return [] if issubclass(kind, type | ModuleType) else _values(namespace(value))


def _home(value: Any) -> str:
    """The name of the module that defines it, or defines its class."""
    return str((value if issubclass(type(value), type | FunctionType) else type(value)).__module__)


def _entries(container: _Container) -> dict[Any, Any]:
    """Each entry under a key that stays its own: in a list or a set, its identity."""
    if isinstance(container, type):
        return dict(vars(container))
    if isinstance(container, dict):
        return dict(dict.items(container))
    return {id(item): item for item in list(container)}


def _restore(container: _Container, key: Any, value: object, previous: object) -> None:
    if isinstance(container, type):
        if previous is _ABSENT:
            delattr(container, key)
        else:
            setattr(container, key, previous)
    elif isinstance(container, set):
        container.discard(value)
    elif isinstance(container, list):
        container[:] = [item for item in container if item is not value]
    elif dict.get(container, key, _ABSENT) is value:
        if previous is not _ABSENT:
            dict.__setitem__(container, key, previous)
        elif type(container).__module__ in ("builtins", "collections"):
            del container[key]
        else:  # a library's read-only view, which it fills in the same way
            dict.__delitem__(container, key)
