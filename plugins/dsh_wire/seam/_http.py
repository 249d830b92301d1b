"""HTTP as every row makes it. The client library is imported by the first request."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self
from urllib.parse import urljoin, urlsplit

import anyio

from ._errors import WireError
from ._response import Response, origin

if TYPE_CHECKING:
    from ._client import Client

_MAX_REDIRECTS = 4


class Http:
    """Kept connections, which close with its `async with` block. It stores no cookies, and reads no `.netrc`.

    *allow* is asked about the very address that each connection is about to use. No proxy is used then,
    since a proxy would look the name up again.
    """

    def __init__(self, *, allow: Callable[[str], bool] | None = None) -> None:
        self._allow = allow
        self._client: Client | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._client:
            with anyio.CancelScope(shield=True):
                await self._client.aclose()

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        idle: float | None = None,
        ca_file: str | None = None,
        follow: bool = True,
        resend: bool = True,
    ) -> Response:
        """The response, whatever its status, once its headers have come. Raises `WireError`.

        *idle* is the most seconds that the server may be silent for. With *follow*, a redirect is followed if it keeps
        the method and the origin, and is otherwise an error: headers hold keys.

        A server may close a kept connection just as we take it, as llama.cpp does. With *resend*, the request then
        goes again. Turn that off for one that must never run twice, which gets a connection of its own.
        """
        if self._client is None:
            from ._client import Client

            self._client = Client(self._allow)
        for _ in range(_MAX_REDIRECTS):
            try:
                response = await self._client.send(method, url, headers or {}, body, idle, ca_file, resend)
                if not follow or not 300 <= response.status < 400:
                    return response
                response.close()
                url = _redirected(method, response)
            except ValueError as error:
                raise WireError("invalid", f"The request could not be written: {error}") from None
        raise WireError("redirect", f"Redirected {_MAX_REDIRECTS} times in a row.")


def _redirected(method: str, response: Response) -> str:
    moved = urljoin(response.url, response.headers.get("location", ""))
    shown = origin(moved) + urlsplit(moved).path
    if origin(moved) != origin(response.url):
        message = f"Redirected to {shown}. Keys do not follow a redirect to another host."
        raise WireError("redirect", message, status=response.status)
    if response.status not in (307, 308) and method != "GET":  # the others would turn the request into a GET
        raise WireError("redirect", f"Moved to {shown}.", status=response.status)
    return moved
