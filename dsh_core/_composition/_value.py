"""Data that remembers where it was written, and how one layer's data merges into another's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._model.errors import CompositionError, Problem
from .._model.row import Appended, Dropping, KeyPath, Loss, Mark

MAX_DEPTH = 64
KINDS: dict[type, str] = {dict: "a mapping", list: "a list", str: "text", bool: "true or false", type(None): "empty"}
UNSET: Any = object()
"""The data of a value that leaves its key as it was."""


class Unresolved(NamedTuple):
    """The data of a value that could not be worked out. It is an error only if it ends up in use."""

    reason: str


class Value(NamedTuple):
    """Never changed once made, so aliases and layers can share one."""

    data: Any
    """A `dict` or `list` of values, or a scalar."""
    mark: Mark | None = None
    replace: bool = False
    append: bool = False
    losses: tuple[Loss, ...] = ()
    """The entries that earlier layers had here, and that were dropped without a `!replace`."""

    def problem(self, message: str) -> Problem:
        return Problem(message, str(self.mark or ""))

    def error(self, message: str) -> CompositionError:
        return CompositionError([self.problem(message)])

    def expect(self, kind: type, what: str, form: str) -> Any:
        """The data, if it is a *kind*. Otherwise the error is that *what* must be *form*."""
        if isinstance(self.data, Unresolved):
            raise self.error(self.data.reason)
        if not isinstance(self.data, kind):
            raise self.error(f"{what} must be {form}, and is {_kind(self.data)}.")
        if isinstance(self.data, str) and "\0" in self.data:  # a backslash in a quoted Windows path can make one
            raise self.error(f"{what} holds a NUL character. Remove it, or use single quotes around a backslash.")
        return self.data

    def plain(self, path: KeyPath, marks: dict[KeyPath, Mark], problems: list[Problem]) -> Any:
        """A fresh copy as ordinary data. Fills *marks* from *path* down, and reports what is unresolved."""
        if self.mark:
            marks[path] = Dropping(self.mark.file, self.mark.line, self.losses) if self.losses else self.mark
        data = self.data
        if isinstance(data, dict):
            return {key: value.plain((*path, key), marks, problems) for key, value in data.items()}
        if isinstance(data, list):
            entries = [value.plain((*path, index), marks, problems) for index, value in enumerate(data)]
            return Appended(entries) if self.append else entries
        if isinstance(data, Unresolved):
            problems.append(self.problem(data.reason))
            return None
        return data


def _kind(data: object) -> str:
    return KINDS.get(type(data), "a number" if isinstance(data, int | float) else f"a {type(data).__name__}")


def wrap(data: object, depth: int = 0) -> Value:
    """A value for data that was made in code."""
    if depth > MAX_DEPTH:
        raise Value(None).error(f"A row given in code is nested more than {MAX_DEPTH} deep, or holds itself.")
    if isinstance(data, Mapping):
        return Value({key: wrap(value, depth + 1) for key, value in data.items()})
    if isinstance(data, list | tuple) and type(data) in (list, tuple):  # a named tuple is left as it is
        return Value([wrap(value, depth + 1) for value in data])
    return Value(data)


def merge(old: Value | None, new: Value) -> Value:
    """Mappings merge, and a list tagged `!append` is added on. All else replaces, as does `!replace`."""
    if old is None or new.replace:
        return new
    if isinstance(old.data, dict) and isinstance(new.data, dict):
        merged = {key: merge(old.data.get(key), value) for key, value in new.data.items()}
        return Value({**old.data, **merged}, new.mark)
    if new.append and old.data is not None:
        earlier = old.expect(list, f"the value that {new.mark} appends to", "a list")
        new = Value([*earlier, *new.data], new.mark, append=old.append)
    return new._replace(losses=_losses(old, new))


def _losses(old: Value, new: Value) -> tuple[Loss, ...]:
    """A row made in code has no way to say `!replace`, so it is taken to mean it."""
    if not new.mark:
        return ()
    entries = old.data if isinstance(old.data, list) else []
    at_risk = [*old.losses, *(Loss(entry.plain((), {}, []), entry.mark, new.mark) for entry in entries if entry.mark)]
    kept = {repr(entry.plain((), {}, [])) for entry in new.data} if at_risk and isinstance(new.data, list) else set()
    return tuple(loss for loss in at_risk if repr(loss.entry) not in kept)
