"""The values that a row runs with, and where each came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from .._model.masking import mask
from .._model.row import Appended, EnvMark, KeyPath, Mark, Row
from .._model.secrets import masked, shown_key
from .._plan.graph import Node
from .instance import Instance

_MAX_DEPTH = 64


@dataclass(frozen=True, slots=True)
class Setting:
    """One value that holds no others: a scalar, or an empty list or mapping."""

    path: KeyPath
    """From the row, such as `("config", "port")`."""
    value: Any
    """Plain data, with secrets masked."""
    source: Literal["file", "env", "code", "default"]
    where: str = ""
    """The `file:line` that holds the value, or that names its variable."""
    variables: tuple[str, ...] = ()
    """For `env`, the variables that gave the value. For `file`, those that would have, had they been set."""
    about: str = ""
    """Its field's description."""
    fingerprint: int = 0
    """It changes with the value, even a masked one. It is for comparing within this process, and not for showing."""


class _Part(NamedTuple):
    """A value in force, beside the data that it was made from."""

    value: Any
    data: Any
    written: KeyPath | None
    """The path of that data in the row, or `None` for a default."""
    about: str = ""

    def given(self, key: Any, value: Any, about: str) -> _Part:
        """One of its own parts, which was written under *key* unless a validator made it."""
        is_entry = isinstance(self.data, list | tuple) and isinstance(key, int) and key < len(self.data)
        if self.written is not None and (is_entry or (isinstance(self.data, Mapping) and key in self.data)):
            return _Part(value, self.data[key], (*self.written, key), about)
        return _Part(value, None, self.written, about)


def settings(node: Node[Instance]) -> list[Setting]:
    """A running row's config is the validated one that its body got. Any other row's is as written."""
    row = node.row
    fields = {"config": node.instance.config if node.instance else row.config}
    fields |= {key: getattr(row, key) for key in ("disabled", "inject", "isolate", "intercept")}
    leaves: dict[KeyPath, _Part] = {}
    plain = {key: _plain(_Part(value, getattr(row, key), (key,)), (key,), leaves) for key, value in fields.items()}
    plain = {key: value for key, value in plain.items() if value}

    marks = {path: mark for path, leaf in leaves.items() if (mark := _mark(row, leaf.written))}
    in_force = replace(row, marks=marks, **plain)
    return [
        _setting(shown_path, shown, leaves[path], marks.get(path))
        for key in plain
        for path, shown_path, shown in _paired(plain[key], masked(in_force, key, node.plugin or row.plugin), key)
    ]


def _plain(part: _Part, path: KeyPath, leaves: dict[KeyPath, _Part]) -> Any:
    """The value as plain data. Each of its leaves is noted."""
    if isinstance(part.value, RootModel):
        part = part._replace(value=part.value.root)
    parts = _parts(part) if len(path) < _MAX_DEPTH else ()
    inner = {key: _plain(each, (*path, key), leaves) for key, each in parts}
    if inner:
        return inner if isinstance(part.value, BaseModel | Mapping) else list(inner.values())
    leaves[path] = part._replace(value=_scalar(part.value))
    return leaves[path].value


def _parts(whole: _Part) -> Iterator[tuple[str | int, _Part]]:
    value, data, _, about = whole
    if isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            key = _key_of(name, field, data)
            part = whole.given(key, getattr(value, name), field.description or "")
            yield key, part if name in value.model_fields_set else part._replace(written=None)
        for key, inner in (value.model_extra or {}).items():
            yield key, whole.given(key, inner, "")
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield key if isinstance(key, str | int) else str(key), whole.given(key, inner, about)
    elif isinstance(value, list | tuple):
        defaults = max(0, len(value) - len(data)) if isinstance(data, Appended) else 0
        for index, inner in enumerate(value):
            is_default = index < defaults
            yield index, _Part(inner, None, None, about) if is_default else whole.given(index - defaults, inner, about)
    elif isinstance(value, set | frozenset):
        for index, inner in enumerate(sorted(value, key=str)):
            position = data.index(inner) if isinstance(data, list) and inner in data else None
            yield index, whole.given(position, inner, about)


def _key_of(name: str, field: FieldInfo, data: Any) -> str:
    """The spelling that the row uses, or else the one that it should."""
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    spellings = [each for each in (*aliases, field.alias, name) if isinstance(each, str)]
    return next((each for each in spellings if isinstance(data, Mapping) and each in data), spellings[0])


def _scalar(value: Any) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, str | int | float) or hasattr(value, "get_secret_value"):
        return value
    if isinstance(value, BaseModel | Mapping):
        return {}
    if isinstance(value, list | tuple | set | frozenset):
        return []
    try:
        text = to_jsonable_python(value) if not isinstance(value, Iterator) else None  # which that would use up
    except (PydanticSerializationError, ValueError):
        text = None
    return text if isinstance(text, str | int | float) else f"<{type(value).__name__}>"


def _mark(row: Row, written: KeyPath | None) -> Mark | None:
    """A list or mapping that a variable chose answers for all that is in it."""
    if written is None:
        return None
    around = (row.marks.get(written[:length]) for length in range(len(written), 0, -1))
    return next((mark for mark in around if isinstance(mark, EnvMark)), row.marks.get(written))


def _paired(plain: Any, shown: Any, field: str) -> Iterator[tuple[KeyPath, KeyPath, Any]]:
    """Each leaf's path, then that path and its value as masking left them."""

    def walk(plain: Any, shown: Any, path: KeyPath, shown_path: KeyPath) -> Iterator[tuple[KeyPath, KeyPath, Any]]:
        if plain and isinstance(plain, dict):
            for key, inner in plain.items():
                yield from walk(inner, shown[shown_key(key)], (*path, key), (*shown_path, shown_key(key)))
        elif plain and isinstance(plain, list):
            for index, inner in enumerate(plain):
                yield from walk(inner, shown[index], (*path, index), (*shown_path, index))
        else:
            yield path, shown_path, shown

    return walk(plain, shown, (field,), (field,))


def _setting(path: KeyPath, shown: Any, leaf: _Part, mark: Mark | None) -> Setting:
    is_wrapped = hasattr(leaf.value, "get_secret_value")
    raw = leaf.value.get_secret_value() if is_wrapped else leaf.value
    if raw == "":
        shown = ""  # `***` would pass for a key that is set
    elif isinstance(shown, str):
        shown = mask(shown)
    setting = Setting(path, shown, "file", str(mark or ""), about=leaf.about, fingerprint=hash(repr(raw)))
    if isinstance(mark, EnvMark):
        if read := tuple(name for name in mark.variables if name not in mark.unset):
            return replace(setting, source="env", variables=read)
        return replace(setting, variables=mark.unset)
    if mark:
        return setting
    return replace(setting, source="default" if leaf.written is None else "code")
