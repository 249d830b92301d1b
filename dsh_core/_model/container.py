"""A dependency-injector `DeclarativeContainer`, mounted as a plugin."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from inspect import isawaitable
from typing import Any

from dependency_injector import providers
from pydantic import BaseModel, ConfigDict

from .keys import optional
from .plugin import Plugin


class Settings(BaseModel):
    """Any mapping: it fills the container's `Configuration`."""

    model_config = ConfigDict(extra="allow")


def container_plugin(cls: Any) -> Plugin:
    """The plugin for a container class. It is kept on the class, so that the two are collected together."""
    if "_dsh_plugin" not in vars(cls):
        cls._dsh_plugin = _make(cls)
    plugin: Plugin = cls._dsh_plugin
    return plugin


def _make(cls: Any) -> Plugin:
    needs, settings, services = {}, [], []
    for name, provider in cls.providers.items():
        if isinstance(provider, providers.Configuration):
            settings.append(name)
        elif isinstance(provider, providers.Dependency):
            needs[name] = optional(name) if provider.is_defined else name
        elif not name.startswith("_") and not isinstance(provider, providers.DependenciesContainer | providers.Self):
            services.append(name)

    async def body(ctx: Any, config: Settings | None = None) -> None:
        container = _unwired(cls)  # the providers on the class would be shared by every generation
        for name in settings:
            container.providers[name].from_dict(config.model_dump() if config else {})
        for name, need in needs.items():
            if (value := ctx.get(name)) is not None or need == name:
                container.providers[name].override(providers.Object(value))
        await ctx.enter(_resources(container))
        for name in services:
            provider = container.providers[name]
            ctx.provide(name, provider if _is_per_call(provider) else await _settled(provider()))

    body.__doc__, body.__module__ = cls.__doc__, cls.__module__
    inject = tuple(map(str, needs.values()))
    return Plugin(body, cls.__name__, tuple(services), inject, config=Settings if settings else None)


def _unwired(cls: Any) -> Any:
    """Wiring patches modules for the whole process, so two generations could not stand side by side."""
    wiring, cls.wiring_config = cls.wiring_config, type(cls.wiring_config)()
    try:
        return cls()
    finally:
        cls.wiring_config = wiring


def _is_per_call(provider: object) -> bool:
    return isinstance(provider, providers.Factory | providers.Callable | providers.Aggregate)


@asynccontextmanager
async def _resources(container: Any) -> AsyncIterator[None]:
    """Open the resources one by one. `init_resources` would leave them open if a later one failed."""
    async with AsyncExitStack() as stack:
        for resource in _in_order(container):
            await _settled(resource.init())
            stack.push_async_callback(_shut_down, resource)
        yield


def _in_order(container: Any) -> list[Any]:
    """Each resource after those it is made from, which it always outnumbers in ancestors."""
    resources = dict.fromkeys([*container.providers.values(), *container.traverse()])
    return sorted(
        (resource for resource in resources if isinstance(resource, providers.Resource)),
        key=lambda resource: sum(1 for _ in resource.traverse(types=[providers.Resource])),
    )


async def _shut_down(resource: Any) -> None:
    await _settled(resource.shutdown())


async def _settled(value: object) -> object:
    return await value if isawaitable(value) else value
