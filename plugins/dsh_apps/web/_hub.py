"""What outlives a reload of the web rows: the token, the sockets and the open pages.

Nothing is queued for a page. It is woken, asks what differs from what it was last sent, and is not asked
again until that has been written. So a slow page costs one frame of memory, however much it misses.
"""

from __future__ import annotations

import asyncio
import json
import logging
import secrets
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol

from dsh_core import Context, Flag, Service, mask

if TYPE_CHECKING:
    from aiohttp import web

    from dsh_agent.seam import Options

MESSAGE_BYTES = 1 << 20
PATIENCE = 60
"""Seconds that a page may go without reading, or without answering a ping."""
FRAME_SECONDS = 0.04
POLL_SECONDS = 1
"""A lease ends without an event, so pages also look for themselves."""
_EXPOSED = "Listening on %s without TLS: whoever can read that network's traffic can take the token. Prefer a tunnel."

Frame = dict[str, Any]
Command = Callable[..., Awaitable[object]]


class Refused(Exception):
    """A request that cannot be carried out. The text is for the user."""


class _Gone(Exception):
    """Ends a page's tasks."""


@dataclass(slots=True, eq=False)
class Page:
    tasks: asyncio.TaskGroup = field(default_factory=asyncio.TaskGroup)
    """For work that must not hold up the page's requests. It is cancelled when the page goes."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    state: dict[str, Any] = field(default_factory=dict)
    sent: Frame = field(default_factory=dict)

    def news(self, **topics: object) -> Frame:
        """Those of *topics* that differ from what this page has, which are now counted as sent."""
        fresh = {name: value for name, value in topics.items() if name not in self.sent or self.sent[name] != value}
        self.sent.update(fresh)
        return fresh


class Site(Protocol):
    """The behaviour, which is the current `inspector` row's."""

    async def respond(self, request: web.BaseRequest, bound: str) -> web.StreamResponse: ...
    def frame(self, page: Page) -> Frame: ...
    async def obey(self, page: Page, message: str | bytes) -> Frame: ...


class Chat(Protocol):
    @property
    def commands(self) -> Mapping[str, Command]: ...
    def frame(self, page: Page) -> Frame: ...
    def prefer(self, options: Options) -> None: ...
    async def keep_with(self, ctx: Context) -> None: ...
    async def idle(self) -> None: ...
    async def aclose(self) -> None: ...


class Hub:
    site: Site
    address: tuple[str, int]
    """The host and port in the row's config. Both are there once `ready` is set."""

    def __init__(self, key: Hashable) -> None:
        self._key = key
        self.token = secrets.token_urlsafe(24)
        self.ready = Flag()
        self.pages: set[Page] = set()
        self.state: dict[str, Any] = {}
        self.warnings: deque[Frame] = deque(maxlen=20)

    @staticmethod
    async def of(ctx: Context) -> Hub:
        """The hub of this row, which is that of its predecessor if there is one."""
        key = "web-pages", ctx.id
        return await ctx.keep(key, lambda: _opened(key))

    async def keep_with(self, ctx: Context) -> None:
        """Last as long as *ctx*, so that a row that is disabled and then enabled finds its pages again."""
        await ctx.keep(self._key, lambda: self)

    def wake(self) -> None:
        for page in self.pages:
            page.wake.set()

    @asynccontextmanager
    async def serve(self, listener: socket.socket, host: str) -> AsyncIterator[str]:
        """Serve until the block ends. Gives the address to open, token included."""
        from aiohttp import web

        async def respond(request: web.BaseRequest) -> web.StreamResponse:
            await self.ready.wait()
            return await self.site.respond(request, host)

        silent = logging.Logger("dsh.web", logging.CRITICAL)  # aiohttp would log a malformed request, token and all
        runner = web.ServerRunner(web.Server(respond, access_log=None, logger=silent), shutdown_timeout=0.2)
        with listener:
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                if not is_loopback(host):
                    logging.getLogger("dsh").warning(_EXPOSED, host)
                name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
                yield f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/#token={self.token}"
            finally:
                await asyncio.shield(runner.cleanup())

    async def attend(self, request: web.BaseRequest) -> web.StreamResponse:
        """Keep one page up to date, and carry out its requests in order, until it goes."""
        from aiohttp import WSMsgType, web

        link = web.WebSocketResponse(protocols=["dsh"], heartbeat=PATIENCE, max_msg_size=MESSAGE_BYTES, compress=False)

        async def send(frame: Frame) -> None:
            async with asyncio.timeout(PATIENCE):
                await link.send_str(json.dumps(frame))

        async def push() -> None:
            while True:
                page.wake.clear()
                began = monotonic()
                frame = self.site.frame(page)
                cost = monotonic() - began
                if frame:
                    await send(frame)
                await asyncio.sleep(max(FRAME_SECONDS, 4 * cost))  # rendering never crowds out the tree's own work
                with suppress(TimeoutError):
                    await asyncio.wait_for(page.wake.wait(), POLL_SECONDS)

        page = Page()
        await link.prepare(request)
        self.pages.add(page)
        try:
            async with page.tasks:
                page.tasks.create_task(push())
                async for message in link:
                    if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                        await send(await self.site.obey(page, message.data))
                        page.wake.set()
                raise _Gone
        except* _Gone:
            pass
        except* (ConnectionError, TimeoutError):
            if request.transport:
                request.transport.abort()
        except* Exception:
            logging.getLogger("dsh").exception("A page of the web front end could not be updated.")
        finally:
            self.pages.discard(page)
        return link


@contextmanager
def _opened(key: Hashable) -> Iterator[Hub]:
    hub, loop, logger = Hub(key), asyncio.get_running_loop(), logging.getLogger("dsh")

    def note(text: str) -> None:
        hub.warnings.append({"number": hub.warnings[-1]["number"] + 1 if hub.warnings else 1, "text": text})
        hub.wake()

    def tap(record: logging.LogRecord) -> bool:
        """A filter, since a handler would stop Python from printing the record too."""
        if record.levelno >= logging.WARNING:
            loop.call_soon_threadsafe(note, mask(record.getMessage())[:4000])
        return True

    logger.addFilter(tap)
    try:
        yield hub
    finally:
        logger.removeFilter(tap)


def is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


HUB = Service[Hub]("web-hub")
CHAT = Service[Chat]("web-chat")
