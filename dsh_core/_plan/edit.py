"""Changing rows from code. Edits form the top layer of the composition, so they outlast reloads."""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NoReturn, TypedDict, Unpack

from .._model.errors import CompositionError, ContextError, Problem, suggest
from .._model.forms import as_plugin
from .._model.plugin import names
from .._model.row import Row
from .config import copied
from .graph import Graph

_last = count(2**40)  # after any row that a file can hold
Overrides = dict[str, Row | dict[str, Any] | None]
"""By id: a row added in code, `None` for one removed, or the fields changed on a row from a file."""


class Fields(TypedDict, total=False):
    config: object
    disabled: bool
    inject: Iterable[str]
    isolate: Mapping[str, bool | str]
    intercept: Mapping[str, Mapping[str, Any]]


def overridden(rows: Iterable[Row], overrides: Overrides) -> dict[str, Row]:
    result = {row.id: row for row in rows}
    for id, override in overrides.items():
        if isinstance(override, Row):
            result[id] = override
        elif override is None:
            result.pop(id, None)
        elif id in result:
            result[id] = _changed(result[id], override)
    return result


class Edit:
    """The changes of one `async with tree.edit()` block, which take effect together as it ends."""

    def __init__(self, graph: Graph[Any], overrides: Overrides) -> None:
        self._graph = graph
        self._overrides = overrides
        self._steps: deque[tuple[Any, ...]] | None = deque()
        self._changes: dict[str, Row | None] = {}
        self._new: Overrides = {}

    def add(
        self,
        id: str,
        plugin: object = None,
        *,
        parent: str | None = None,
        index: int | None = None,
        **fields: Unpack[Fields],
    ) -> None:
        """Add a row for a plugin, or for a name as YAML would give it. With neither, add a group."""
        self._later(Edit._add, id, _values(plugin, fields), parent, index)

    def update(self, id: str, plugin: object = None, **fields: Unpack[Fields]) -> None:
        """Replace the given fields of a row. A new `config` replaces the old whole."""
        self._later(Edit._set, id, _values(plugin, fields))

    def move(self, id: str, parent: str | None = None, index: int | None = None) -> None:
        """Move a row into a group, or to the top level; to the end unless *index* is given."""
        self._later(Edit._move, id, parent, index)

    def remove(self, id: str) -> None:
        """Remove a row, or a group with all that is in it."""
        self._later(Edit._remove, id)

    def _later(self, *step: Any) -> None:
        """A step waits for the transaction as a plain tuple: a closure is eight objects for the collector to walk."""
        if self._steps is None:
            raise ContextError("This edit has ended. Use it inside its `async with`.")
        self._steps.append(step)

    def _resolve(self) -> dict[str, Row | None]:
        steps, self._steps = self._steps, None
        while steps:
            method, *args = steps.popleft()
            method(self, *args)
        return self._changes

    def _add(self, id: str, values: dict[str, Any], parent: str | None, index: int | None) -> None:
        if self._find(id):
            _refuse(f"There is already a row {id!r}. Update it, or choose another id.")
        group = "name" not in values
        if group and values.get("config") is not None:
            _refuse(f"{id!r} has a config and no plugin. Give it a plugin, or no config to make a group.")
        position = self._position(id, parent, index)
        self._changes[id] = self._new[id] = Row(id, group=group, parent=parent, position=position, **values)

    def _move(self, id: str, parent: str | None, index: int | None) -> None:
        self._set(id, {"parent": parent, "position": self._position(id, parent, index)})

    def _remove(self, id: str) -> None:
        stack = [self._row(id)]
        while stack:
            row = stack.pop()
            if row.group:
                stack += self._members(row.id)
            self._changes[row.id] = self._new[row.id] = None

    def _commit(self, from_files: Container[str]) -> None:
        for id, override in self._new.items():
            if override is None and id not in from_files:
                self._overrides.pop(id, None)
            else:
                self._overrides[id] = override

    def _set(self, id: str, values: dict[str, Any]) -> None:
        old = self._row(id)
        if old.group and ("plugin" in values or "config" in values):
            _refuse(f"{id!r} is a group, which has no plugin or config. Update a row inside it.")
        row = self._changes[id] = _changed(old, values)
        before = self._new.get(id, self._overrides.get(id))
        if isinstance(before, Row):  # it was added in code, so the override is the whole row
            self._new[id] = row
        else:
            self._new[id] = {**(before or {}), **values}

    def _find(self, id: str) -> Row | None:
        node = self._graph.nodes.get(id)
        return self._changes.get(id, node.row if node and not node.owner else None)

    def _row(self, id: str) -> Row:
        if row := self._find(id):
            return row
        _refuse(f"There is no row {id!r}.{suggest(id, self._graph.nodes)}")

    def _members(self, parent: str | None) -> list[Row]:
        rows = map(self._find, dict.fromkeys([*self._graph.members.of(parent), *self._changes]))
        return [row for row in rows if row and row.parent == parent]

    def _position(self, id: str, parent: str | None, index: int | None) -> tuple[float, ...]:
        if parent is not None and not self._row(parent).group:
            _refuse(f"{parent!r} is not a group, so {id!r} cannot go inside it.")
        if index is None:
            return (next(_last),)
        taken = sorted(row.position for row in self._members(parent) if row.id != id)
        before, after = taken[:index], taken[index:]
        if not after:
            return (next(_last),)
        if not before:
            return (after[0][0] - 1,)
        return _between(before[-1], after[0])


def _between(low: tuple[float, ...], high: tuple[float, ...]) -> tuple[float, ...]:
    """Positions sort as words do, so a longer one always fits, and no sibling has to be renumbered."""
    high_extends_low = len(high) > len(low) and high[: len(low)] == low
    if high_extends_low:
        return (*low, high[len(low)] - 1)
    return (*low, 0)


def _values(plugin: object, fields: Fields) -> dict[str, Any]:
    values: dict[str, Any] = copied(dict(fields))
    if unknown := values.keys() - Fields.__annotations__.keys():
        name = min(unknown)
        raise TypeError(f"A row has no field {name!r}.{suggest(name, Fields.__annotations__)}")
    if "inject" in values:
        values["inject"] = names(values["inject"])
    if isinstance(plugin, str):
        values.update(name=plugin, plugin=None, base=None)
    elif plugin is not None:
        made = as_plugin(plugin)
        values.update(name=made.name, plugin=made)
    return values


def _changed(row: Row, values: dict[str, Any]) -> Row:
    marks = {path: mark for path, mark in row.marks.items() if not path or path[0] not in values}
    return replace(row, marks=marks, **values)


def _refuse(message: str) -> NoReturn:
    raise CompositionError([Problem(message)])
