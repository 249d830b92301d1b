"""A tree for programs that have no event loop, or do not own theirs: Flask, Django, click and notebooks."""

from __future__ import annotations

import atexit
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from threading import RLock
from typing import Any, Self, TypeVar, TypeVarTuple, Unpack, overload
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from anyio.from_thread import start_blocking_portal

from ._composition import Layer
from ._live.generation import Generation
from ._live.inspection import RowInfo
from ._live.own_loop import OwnLoop
from ._model.errors import ContextError, exit_as_error
from ._model.keys import Service
from ._model.report import Report
from ._plan.edit import Edit
from ._tree import Tree, TreeOptions
from .asgi import GENERATION

__all__ = ["SyncTree"]

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _Running:
    """A tree, and the thread that its event loop runs on."""

    def __init__(self, layers: Sequence[Layer], options: TreeOptions) -> None:
        self.process = os.getpid()
        with ExitStack() as stack:
            self.portal = stack.enter_context(start_blocking_portal(backend_options={"loop_factory": OwnLoop}))
            self.tree = stack.enter_context(self.portal.wrap_async_context_manager(Tree.open(*layers, **options)))
            self.close = stack.pop_all().close


class SyncTree:
    """A `Tree` on a thread of its own. Any other thread may use it. Make one with `SyncTree.open(...)`."""

    def __init__(self, layers: Sequence[Layer], options: TreeOptions) -> None:
        self._layers = layers
        self._options = options
        self._lock = RLock()
        self._running = _Running(layers, options)
        self._inherited: list[_Running] = []
        self._closed = False
        atexit.register(self.close)

    @classmethod
    def open(cls, *layers: Layer, **options: Unpack[TreeOptions]) -> Self:
        """Start a composition, as `Tree.open` does. It runs until its `with` ends, `close()`, or the program's exit."""
        return cls(layers, options)

    def close(self) -> None:
        """Shut the tree down, and wait for that. Closing again does nothing."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        if self._running.process == os.getpid():
            self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def lease(self) -> Generation:
        """The current generation, which a `with` pins. It does not wait for the tree's thread."""
        return self._own().tree.lease()

    @overload
    def hold(self, key: Service[T]) -> AbstractContextManager[T]: ...
    @overload
    def hold(self, key: str) -> AbstractContextManager[Any]: ...
    def hold(self, key: str) -> AbstractContextManager[Any]:
        """A service for long use. It pins only its provider and what that injects."""
        return self._own().tree.hold(key)

    def call(self, function: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Run an async function on the tree's loop, such as a method of an async service, and wait for it."""

        async def run() -> T:
            try:
                return await function(*args)
            except SystemExit as exit:  # which would end the loop
                raise exit_as_error("the function", exit) from exit

        outcome = self._own().portal.start_task_soon(run)
        try:
            return outcome.result()
        finally:
            outcome.cancel()  # in case Ctrl-C has ended the wait

    def reload(self) -> None:
        """Reread the YAML and any changed plugin code. On `CompositionError` nothing has changed."""
        self.call(self._own().tree.reload)

    @contextmanager
    def edit(self) -> Iterator[Edit]:
        """Add, update, move and remove rows, as one transaction when the block ends."""
        running = self._own()
        with running.portal.wrap_async_context_manager(running.tree.edit()) as edit:
            yield edit

    def rows(self) -> list[RowInfo]:
        return self._own().tree.rows()

    def draining(self) -> list[RowInfo]:
        return self._own().tree.draining()

    def drained(self) -> None:
        """Wait until every instance replaced so far is disposed of. Do not hold a lease meanwhile."""
        self.call(self._own().tree.drained)

    @property
    def history(self) -> Sequence[Report]:
        return self._running.tree.history

    @property
    def sources(self) -> frozenset[Path]:
        running = self._own()
        return running.portal.call(lambda: running.tree.sources)

    def wsgi(self, app: WSGIApplication) -> WSGIApplication:
        """*app*, with one lease for each request as `environ["dsh.generation"]`. It lasts until the body is sent."""

        def leasing(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
            with ExitStack() as stack:
                environ[GENERATION] = stack.enter_context(self.lease())
                body = app(environ, start_response)
                if hasattr(body, "close"):
                    stack.callback(body.close)
                return _Body(body, stack.pop_all().close)

        return leasing

    def _own(self) -> _Running:
        """A forked worker has its parent's tree without the thread, so it starts one of its own."""
        if self._closed:
            raise ContextError("The tree has closed.")
        if self._running.process != os.getpid():
            with self._lock:
                if self._running.process != os.getpid():
                    self._inherited.append(self._running)  # collecting it would run the parent's clean-up here
                    self._running = _Running(self._layers, self._options)
        return self._running


class _Body:
    """A WSGI response. Servers call `close`; test clients often only read it to the end, or drop it."""

    def __init__(self, chunks: Iterable[bytes], close: Callable[[], None]) -> None:
        self._chunks = chunks
        self.close = close

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:  # noqa: UP028 - `yield from` would close them a second time
            yield chunk
        self.close()

    def __del__(self) -> None:
        self.close()
