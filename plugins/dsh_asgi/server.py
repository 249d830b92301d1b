"""The row `asgi-server`. Its uvicorn outlives reloads, so it asks the current generation for the app each time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, field_validator

from dsh_core import CompositionError, Context, ContextError, Point, Problem, Tree, plugin
from dsh_core.asgi import GENERATION, App

from .seam import ASGI, keep_lifespan

if TYPE_CHECKING:
    from ._uvicorn import Uvicorn

_NOT_OPTIONS = {"app", "factory", "host", "port", "uds", "fd", "loop", "lifespan", "interface", "reload", "workers"}


class Config(BaseModel):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="0 takes a free port, and keeps it across reloads.")
    options: dict[str, Any] = Field({}, description="Other arguments of uvicorn.Config, such as root_path.")

    @field_validator("options")
    @classmethod
    def _none_of_ours(cls, options: dict[str, Any]) -> dict[str, Any]:
        if ours := sorted(_NOT_OPTIONS & options.keys()):
            raise ValueError(f"the row itself decides {', '.join(ours)}. Remove that from options")
        return options


@dataclass(frozen=True, slots=True)
class _Served:
    """What one instance of the row serves."""

    ctx: Context
    app: App
    state: dict[str, Any]
    config: dict[str, Any]
    lineage: object
    """The key of its uvicorn, which a successor with the same config shares."""


_SERVED = Point[_Served]("asgi/served")


@plugin(inject=[ASGI], config=Config)
async def server(ctx: Context, config: Config) -> None:
    """Serve the service `asgi` over HTTP and WebSocket, with uvicorn."""
    if not find_spec("uvicorn"):
        raise _refusal("asgi-server needs uvicorn. Install it with: pip install 'dsh-py[asgi]'")
    from ._uvicorn import Uvicorn

    app = ctx[ASGI]
    if not callable(app):
        raise _refusal(f"The service 'asgi' must be an ASGI app, and is a {type(app).__name__}.")
    try:
        sock = await ctx.listen(config.host, config.port)
    except OSError as error:
        raise _refusal(f"asgi-server {error.strerror}") from None
    state = await keep_lifespan(ctx, app)
    handle = partial(_handle, ctx.tree, ctx.id)
    current = _current(ctx.tree, ctx.id)
    lineage = current.lineage if current and current.config == config.model_dump() else object()
    uvicorn = await ctx.keep(("uvicorn", lineage), lambda: Uvicorn(handle, sock, config.options).running())
    ctx.contribute(_SERVED, ctx.id, _Served(ctx, app, state, config.model_dump(), lineage))
    ctx.spawn(_serve, ctx, uvicorn, lineage)


def _refusal(reason: str) -> CompositionError:
    return CompositionError([Problem(reason)])


async def _serve(ctx: Context, uvicorn: Uvicorn, lineage: object) -> None:
    """Accept from the commit on. At the end, unless the next instance has the same uvicorn, see its clients off."""
    with ctx.hold("its open connections"):
        uvicorn.accepting.set()
        await ctx.retired.wait()
        current = _current(ctx.tree, ctx.id)
        if current is None or current.ctx is ctx or current.lineage is not lineage:
            await uvicorn.wind_down()


def _current(tree: Tree, row: str) -> _Served | None:
    try:
        return tree.lease().contributions(_SERVED).get(row)
    except ContextError:  # the tree has closed
        return None


async def _handle(tree: Tree, row: str, scope: Any, receive: Any, send: Any) -> None:
    if served := _current(tree, row):
        scope["state"] = served.state.copy()
        with served.ctx.lease() as scope[GENERATION]:
            await served.app(scope, receive, send)
    elif scope["type"] == "http":
        await send({"type": "http.response.start", "status": 503, "headers": [(b"content-type", b"text/plain")]})
        await send({"type": "http.response.body", "body": b"This server is stopping.\n"})
    else:
        await send({"type": "websocket.close"})
