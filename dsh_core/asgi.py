"""A tree inside an ASGI app, such as FastAPI's, Starlette's or Django's."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, MutableMapping, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any, TypeVar, Unpack, overload

import anyio

from ._composition import Layer
from ._live.generation import Generation
from ._model.errors import CompositionError, ContextError, describe
from ._model.flag import Flag
from ._model.keys import Name, Service
from ._tree import Tree, TreeOptions

__all__ = ["GENERATION", "App", "TreeMiddleware", "depends", "generation_of", "lifespan"]

T = TypeVar("T")
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]
"""The type of an ASGI app."""

GENERATION = "dsh.generation"
"""The key of a request's `Generation` in its scope."""


class TreeMiddleware:
    """Runs a tree for as long as the app, and gives each request and WebSocket one lease.

    The tree starts before the app's own lifespan and ends after it. It is `request.state.tree`.
    """

    def __init__(self, app: App, layers: Sequence[Layer], **options: Unpack[TreeOptions]) -> None:
        if not isinstance(layers, list | tuple):
            raise TypeError(f"layers is a list. Write layers=[{layers!r}].")
        self._app = app
        self._layers = layers
        self._options = options
        self._tree: Tree | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(scope, receive, send)
        if self._tree is None:
            raise ContextError(
                "The tree is not open, since the app's lifespan is not running. Turn the server's lifespan on; "
                "in a test, write `with TestClient(app) as client`."
            )
        with self._tree.lease() as scope[GENERATION]:
            await self._app(scope, receive, send)

    async def _live(self, scope: Message, receive: Receive, send: Send) -> None:
        await receive()
        step = "startup"
        try:
            async with Tree.open(*self._layers, **self._options) as tree:
                scope.setdefault("state", {})["tree"] = tree
                async with lifespan(self._app, scope):
                    self._tree = tree
                    await send({"type": "lifespan.startup.complete"})
                    step = "shutdown"
                    await receive()
        except Exception as error:
            message = str(error) if isinstance(error, CompositionError) else describe(error)
            await send({"type": f"lifespan.{step}.failed", "message": message})
            raise  # a server shows the message, and a test client this
        finally:
            self._tree = None
        await send({"type": "lifespan.shutdown.complete"})  # only now, since the server exits on it


def generation_of(request: Mapping[str, Any]) -> Generation:
    """The generation that a request is served from. It takes a scope, or Starlette's `Request` or `WebSocket`."""
    try:
        gen: Generation = request[GENERATION]
    except KeyError:
        raise ContextError(
            "This request has no lease. Add TreeMiddleware, or serve the app with asgi-server."
        ) from None
    return gen


@overload
def depends(key: Service[T]) -> T: ...
@overload
def depends(key: Name) -> Any: ...
def depends(key: Any) -> Any:
    """FastAPI's `Depends` for a service of the request's generation: `notes: Notes = depends(NOTES)`.

    To override it in a test, use `depends(NOTES).dependency` as the key in `app.dependency_overrides`.
    """
    from fastapi import Depends

    return Depends(_reader(str(key)))


@cache
def _reader(key: str) -> Callable[..., Awaitable[object]]:
    from starlette.requests import HTTPConnection

    async def read(connection: Any) -> object:  # async, or FastAPI would send it to a thread
        return generation_of(connection.scope)[key]

    read.__annotations__["connection"] = HTTPConnection  # FastAPI could not resolve a name that is imported here
    return read


@asynccontextmanager
async def lifespan(app: App, scope: Message | None = None) -> AsyncIterator[dict[str, Any]]:
    """Run *app*'s start-up and shutdown as a server would, and give the state that each request gets a copy of.

    An app that knows no lifespan is let be. One whose start-up or shutdown fails raises its own error.
    """
    if scope is None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}}
    state = scope.setdefault("state", {})
    run = _Lifespan()
    failure: BaseException | None = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run.call, app, scope)
        await run.started.wait()
        if not run.error:
            try:
                yield state
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:
                failure = error  # raised outside the task group, which would wrap it
            run.stopping.set()
            await run.stopped.wait()
        tasks.cancel_scope.cancel()
    if failure := failure or run.error:
        raise failure


class _Lifespan:
    """The server's side of one lifespan call."""

    def __init__(self) -> None:
        self.started, self.stopping, self.stopped = Flag(), Flag(), Flag()
        self.error: BaseException | None = None
        self._asked = False

    async def call(self, app: App, scope: Message) -> None:
        try:
            await app(scope, self._receive, self._send)
        except (Exception, SystemExit) as error:
            # To raise before asking is how an app says that it has no lifespan. But Starlette, which puts itself
            # in the scope, always has one: it has failed to build its middleware, and would fail every request.
            if self._asked or "app" in scope:
                self.error = error
        finally:
            self.started.set()
            self.stopped.set()

    async def _receive(self) -> Message:
        if not self._asked:
            self._asked = True
            return {"type": "lifespan.startup"}
        await self.stopping.wait()
        return {"type": "lifespan.shutdown"}

    async def _send(self, message: Message) -> None:
        if not message["type"].startswith("lifespan."):
            self._asked = False  # it takes every call for a request
            raise RuntimeError(f"{message['type']} is not a lifespan message.")
        if message["type"].endswith(".failed"):
            self.error = RuntimeError(message.get("message") or message["type"])
        (self.started if ".startup." in message["type"] else self.stopped).set()
