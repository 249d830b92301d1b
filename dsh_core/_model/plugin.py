"""The `@plugin` decorator: a function, and what it declares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import TYPE_CHECKING, Any, TypeVar, get_args, overload

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic.fields import FieldInfo

Body = Callable[..., Any]
ConfigT = TypeVar("ConfigT", bound="BaseModel")


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Plugin:
    """Code that a row can mount. Make one with `@plugin`."""

    body: Body
    name: str
    provides: tuple[str, ...] = ()
    inject: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    config: type[BaseModel] | None = None


@overload
def plugin(body: Callable[[Any], object], /) -> Plugin: ...
@overload
def plugin(
    *,
    name: str | None = None,
    provides: Iterable[str] = (),
    inject: Iterable[str] = (),
    uses: Iterable[str] = (),
    config: None = None,
) -> Callable[[Callable[[Any], object]], Plugin]: ...
@overload
def plugin(
    *,
    name: str | None = None,
    provides: Iterable[str] = (),
    inject: Iterable[str] = (),
    uses: Iterable[str] = (),
    config: type[ConfigT],
) -> Callable[[Callable[[Any, ConfigT], object]], Plugin]: ...
def plugin(
    body: Body | None = None,
    /,
    *,
    name: str | None = None,
    provides: Iterable[str] = (),
    inject: Iterable[str] = (),
    uses: Iterable[str] = (),
    config: type[BaseModel] | None = None,
) -> Plugin | Callable[[Body], Plugin]:
    """Make a plugin of a sync or async function of `(ctx)`, or of `(ctx, config)` if `config` is given.

    `inject` needs are bound at start, and the instance is rebuilt when one is replaced.
    `uses` needs must exist, are read through `ctx.lease()`, and cause no rebuild.
    """
    if config is not None and not hasattr(config, "model_fields"):
        raise TypeError("config takes a subclass of pydantic.BaseModel.")
    declared = names(provides), names(inject), names(uses)

    def make(body: Body) -> Plugin:
        if not callable(body):
            raise TypeError(f"@plugin decorates a function, and got {type(body).__name__}.")
        if isgeneratorfunction(body) or isasyncgenfunction(body):
            raise TypeError("A plugin cannot yield. Hand its clean-up to ctx.effect() or ctx.enter().")
        own = getattr(body, "__name__", "<lambda>")
        title = name or ("" if own == "<lambda>" else own)
        return Plugin(body, title, *declared, config)

    return make if body is None else make(body)


def names(keys: Iterable[str]) -> tuple[str, ...]:
    if isinstance(keys, str):
        raise TypeError("provides, inject and uses each take a list of names, such as ['clock'].")
    return tuple(map(str, keys))


def config_fields(model: type[BaseModel] | None) -> Iterator[tuple[str, FieldInfo]]:
    """Each field of a config model by name, with those of the models inside it, at any depth."""
    annotations: list[Any] = [model]
    seen = {id(model)}
    for annotation in annotations:  # grows as it goes
        fields = getattr(annotation, "model_fields", {}) if isinstance(annotation, type) else {}
        yield from fields.items()
        for part in (*get_args(annotation), *(field.annotation for field in fields.values())):
            if id(part) not in seen:
                seen.add(id(part))
                annotations.append(part)


def config_keys(model: type[BaseModel] | None, wanted: Callable[[FieldInfo], bool]) -> set[str]:
    """Every spelling of the keys whose fields are *wanted*."""
    return {
        key
        for name, field in config_fields(model)
        if wanted(field)
        for key in (name, field.alias, field.validation_alias)
        if isinstance(key, str)
    }
