"""uvicorn as a guest in someone's loop: on a socket that it is given, with no signals and no lifespan of its own."""

from __future__ import annotations

import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import anyio
import uvicorn

from dsh_core import Flag
from dsh_core.asgi import App

QUIET = 1.0
"""The seconds without a request after which the open connections count as idle, and may be closed."""
_DEFAULTS: dict[str, Any] = {"log_config": None, "timeout_graceful_shutdown": 1}


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Uvicorn:
    def __init__(self, app: App, sock: socket.socket, options: Mapping[str, Any]) -> None:
        self.accepting = Flag()
        """Set it once a generation has the app. Until then clients wait, or are served by a predecessor."""
        self.wound_down = Flag()
        self._app = app
        self._socket = sock
        config = uvicorn.Config(self._handle, lifespan="off", interface="asgi3", **{**_DEFAULTS, **options})
        config.load()  # now, so that a missing certificate refuses the change
        self._server = _Server(config)
        self._last_request = 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Uvicorn]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._serve)
            yield self
            self._server.should_exit = True
            self.accepting.set()

    async def wind_down(self) -> None:
        """Accept no more, and wait for the clients to leave.

        Closing a connection that a client is about to reuse would fail its request, so each response asks it to close.
        """
        self.wound_down.set()
        if self._server.started:
            for listener in self._server.servers:
                listener.close()
        state = self._server.server_state
        self._last_request = anyio.current_time()
        await anyio.sleep(0.02)  # for a connection that was accepted a moment ago to be counted
        while state.tasks or (state.connections and anyio.current_time() - self._last_request < QUIET):
            await anyio.sleep(0.02)

    async def _serve(self) -> None:
        await self.accepting.wait()
        if not (self._server.should_exit or self.wound_down):
            host, port, *_ = self._socket.getsockname()
            scheme = "https" if self._server.config.is_ssl else "http"
            print(f"listening on {scheme}://{f'[{host}]' if ':' in host else host}:{port}", file=sys.stderr)
            await self._server.serve([self._socket])

    async def _handle(self, scope: Any, receive: Any, send: Any) -> None:
        if self.wound_down:
            self._last_request = anyio.current_time()
        await self._app(scope, receive, partial(self._send, send))

    def _send(self, send: Any, message: Any) -> Any:
        if self.wound_down and message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
        return send(message)
