"""The app that `asgi-server` serves, and the FastAPI routers that plugins add to one."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from typing import TYPE_CHECKING, Any

from dsh_core import Context, Point, Service, plugin
from dsh_core.asgi import App, generation_of, lifespan

if TYPE_CHECKING:
    from fastapi import APIRouter, FastAPI

__all__ = ["ASGI", "ROUTERS", "Routers", "add_router"]


def _routes(router: object) -> list[str]:
    """Each as `GET /path`. Raises if *router* is not one, or has a route whose types FastAPI cannot resolve."""
    from fastapi import APIRouter, FastAPI

    if not isinstance(router, APIRouter):
        raise TypeError(f"it takes a fastapi.APIRouter, and this is a {type(router).__name__}.")
    trial = FastAPI()
    trial.include_router(router)
    return [f"{method.upper()} {path}" for path, methods in trial.openapi()["paths"].items() for method in methods]


ASGI = Service[App]("asgi")
"""Any ASGI 3 app. Its lifespan starts before the commit, and ends after its last request."""
ROUTERS = Point["APIRouter"]("asgi/routers", check=_routes)
"""What a `Routers` app serves, in row order. Add to it with `add_router`."""
_ROUTES = "asgi/routes"
"""Every route as a key, so that two rows cannot have the same one."""
_STATES = Point[Mapping[str, Any]]("asgi/router-states")


def add_router(ctx: Context, router: APIRouter, *, name: str = "") -> None:
    """Serve *router* for as long as this instance runs. A row that adds several gives each a *name*.

    The change is refused if the router is faulty, another row has one of its routes, or its lifespan fails to start.
    """
    key = f"{ctx.id}/{name}" if name else ctx.id
    with ctx.amend():
        ctx.contribute(ROUTERS, key, router)
        for route in _routes(router):
            ctx.contribute(_ROUTES, route, key)

    async def router_lifespan(child: Context) -> None:
        child.contribute(_STATES, key, await keep_lifespan(child, router))

    if router.on_startup or router.on_shutdown or type(router.lifespan_context).__name__ != "_DefaultLifespan":
        ctx.plugin(plugin(router_lifespan))


async def keep_lifespan(ctx: Context, app: App) -> dict[str, Any]:
    """One lifespan for each app object. If two instances ran one each, the old one's shutdown would come last."""
    return await ctx.keep(("lifespan", id(app)), lambda: lifespan(app))


class Routers:
    """An ASGI app that serves the routers of each request's generation. *options* are `FastAPI`'s.

    Provide it as `asgi`, or mount it in an app of your own, behind that app's middleware.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._routers: Mapping[str, APIRouter] = {}
        self._app = self._assemble()

    async def __call__(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        gen = generation_of(scope)
        if (routers := gen.contributions(ROUTERS)) is not self._routers:
            self._routers = routers
            self._app = self._assemble()
        for state in gen.contributions(_STATES).values():
            scope.setdefault("state", {}).update(state)
        await self._app(scope, receive, send)

    def _assemble(self) -> FastAPI:
        from fastapi import FastAPI

        app = FastAPI(**self._options)
        for router in self._routers.values():
            app.include_router(router)
        return app
