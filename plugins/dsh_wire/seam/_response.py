"""An HTTP response, whichever library fetched it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

import anyio

from ._errors import WireError


class Response:
    """A response whose body is still to be read. Close it, or use it in `async with`."""

    def __init__(
        self,
        url: str,
        status: int,
        headers: Mapping[str, str],
        receive: Callable[[], Awaitable[bytes]],
        close: Callable[[], None],
        arrived: Callable[[], bool],
    ) -> None:
        self._arrived = arrived
        self.url = url
        self.status = status
        self.headers = headers
        """By lower-case name."""
        self.receive = receive
        """Gives the next piece of the body, or `b""` at its end. Raises `WireError`."""
        self.close = close
        """Drops the connection, unless the body was read to its end. Safe to call twice."""

    @property
    def content_type(self) -> str:
        """In lower case, and without parameters."""
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    async def read(self, limit: int) -> bytes:
        """The body, or its first *limit* bytes. Raises `WireError`."""
        data = bytearray()
        while len(data) < limit and (more := await self.receive()):
            data += more
        return bytes(data[:limit])

    async def drain(self) -> None:
        """Wait briefly for the end of the body, without which the connection cannot be used again."""
        if not self._arrived():
            with anyio.move_on_after(0.25), suppress(WireError):
                await self.read(64 << 10)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()


def origin(url: str) -> str:
    """The scheme, host and port of *url*, in one spelling."""
    parts = urlsplit(url)
    usual = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower().removesuffix(usual)}"
