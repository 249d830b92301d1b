"""Validating a row's config, and telling whether it has changed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from .._model.errors import CompositionError, Problem, describe, suggest
from .._model.masking import mask
from .._model.plugin import Plugin, config_fields
from .._model.row import Appended, KeyPath, Row
from .._model.secrets import secrets_in

if TYPE_CHECKING:
    from pydantic import BaseModel


def same(a: Any, b: Any) -> bool:
    """Deep equality in which `1`, `1.0` and `True` differ."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(value, b[key]) for key, value in a.items())
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return bool(a == b)


def copied(data: Any) -> Any:
    """A copy of the mappings and lists in *data*. Any other object is shared."""
    if type(data) is dict:
        return {key: copied(value) for key, value in data.items()}
    return [copied(value) for value in data] if type(data) in (list, Appended) else data


def validate(row: Row, plugin: Plugin) -> BaseModel | None:
    """The value that the plugin's body gets."""
    model = plugin.config
    if model is None:
        if row.config is None or row.config == {}:
            return None
        message = f"{row.id!r} takes no config. Remove its config, or declare one with @plugin(config=...)."
        raise CompositionError([Problem(message, row.where("config"), row.id, "config")])

    from pydantic import ValidationError

    try:
        written = {} if row.config is None else row.config
        extra: Literal["forbid"] | None = None if "extra" in model.model_config else "forbid"
        config = model.model_validate(copied(written), extra=extra)  # first as written, so errors have their lines
        if extended := _onto_defaults(model, written):
            config = model.model_validate(copied({**written, **extended}), extra=extra)
        return config
    except ValidationError as error:
        details = error.errors(include_input=False, include_url=False)
    except (Exception, SystemExit) as error:  # a validator's own fault
        message = f"{row.id!r} failed to check its config: {describe(error)}"
        message = mask(message, secrets=secrets_in(row, plugin))
        raise CompositionError([Problem(message, row.where("config"), row.id, "config", error)]) from error
    # Raised out here because pydantic's error, as a cause, would carry the rejected input and its secrets.
    secrets = secrets_in(row, plugin)  # which a validator's own message may quote
    problems = (_problem(row, model, {**detail, "msg": mask(detail["msg"], secrets=secrets)}) for detail in details)
    raise CompositionError(dict.fromkeys(problems))


def _onto_defaults(model: type[BaseModel], written: Any) -> dict[str, list[Any]]:
    """Each top-level list that was `!append`ed to a field's default, with that default in front."""
    extended = {}
    for key, value in written.items() if isinstance(written, dict) else ():
        if isinstance(value, Appended):
            fields = [field for name, field in model.model_fields.items() if key in (name, field.alias)]
            default = fields[0].get_default(call_default_factory=True, validated_data={}) if fields else None
            if default and isinstance(default, list | tuple | set | frozenset):
                extended[key] = [*default, *value]
    return extended


def _problem(row: Row, model: type[BaseModel], detail: Mapping[str, Any]) -> Problem:
    path, value = _written(row.config, detail["loc"])
    cause = detail["msg"].removeprefix("Value error, ").rstrip(".") + "."
    if detail["type"] == "extra_forbidden":
        cause = f"unknown key.{_advice_on_unknown(model, path)}"
    elif detail["type"] == "missing":
        path, cause = (*path, detail["loc"][-1]), "this key is required. Add it."
    elif detail["type"] == "string_type" and isinstance(value, bool | int | float):
        cause += " Put the value in quotes."
    elif detail["type"] == "literal_error":
        cause += suggest(str(value), detail["ctx"]["expected"].split("'")[1::2])
    key = ".".join(map(str, ("config", *path)))
    return Problem(f"{row.id!r}: {key}: {cause}", row.where("config", *path), row.id, "config")


def _advice_on_unknown(model: type[BaseModel], path: Sequence[str | int]) -> str:
    written = str(path[-1])
    if any(written == (field.alias or name) for name, field in config_fields(model)):
        return " It belongs elsewhere in this config: move it, or remove it."
    return suggest(written, _keys_at(model, path[:-1])) or " Remove it."


def _keys_at(annotation: Any, path: Sequence[str | int]) -> Iterator[str]:
    """The keys that a value of this type takes at *path*."""
    fields = getattr(annotation, "model_fields", {}) if isinstance(annotation, type) else {}
    for name, field in fields.items():
        if not path:
            yield field.alias or name
        elif path[0] in (name, field.alias):
            yield from _keys_at(field.annotation, path[1:])
    origin = get_origin(annotation)
    is_container = isinstance(origin, type) and issubclass(origin, Collection)  # and not a union, which takes no step
    for part in get_args(annotation):
        yield from _keys_at(part, path[1:] if is_container else path)


def _written(value: Any, location: KeyPath) -> tuple[KeyPath, Any]:
    """The part of pydantic's location that the user wrote, without union tags, and the value there."""
    path: list[str | int] = []
    for step in location:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            path.append(step)
            value = value[step]  # type: ignore[index]
    return tuple(path), value
