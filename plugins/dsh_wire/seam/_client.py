"""The one module that knows the HTTP library. Importing it imports aiohttp."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Mapping
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import aiohttp
from yarl import URL

from ._environment import proxy_for, trust
from ._errors import WireError
from ._response import Response, origin

_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError)
_CONNECT_SECONDS = 30


class _Forbidden(PermissionError):
    """A connection to an address that `allow` refused."""


class Client:
    def __init__(self, allow: Callable[[str], bool] | None) -> None:
        self._allow = allow
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        """By whether they keep their connections."""

    async def aclose(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        idle: float | None,
        ca_file: str | None,
        resend: bool,
    ) -> Response:
        # Parsing would undo escapes in the path, which a signature covers.
        path = quote(urlsplit(url).path, safe="/%:@!$&'()*+,;=")
        target = URL(url).with_path(path, encoded=True, keep_query=True)
        if target.scheme not in ("http", "https") or not target.host or not target.port:
            raise WireError("invalid", "The URL must start with http:// or https://, and name a host.")
        # aiohttp's own look-up of a proxy costs a thread per request, and would add passwords from `.netrc`.
        proxy = None if self._allow else proxy_for(target.scheme, target.host, target.port)
        secure = target.scheme == "https" or (proxy or "").startswith("https:")
        context = trust(ca_file) if secure else None
        session = self._sessions[resend] = self._sessions.get(resend) or self._session(keep=resend)
        while True:
            connection = {"reused": False}
            try:
                reply = await session.request(
                    method,
                    target,
                    data=None if body is None else BytesIO(body),
                    headers=headers,
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=context or True,
                    timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=idle),
                    trace_request_ctx=connection,
                )
            except _FAILURES as error:
                if not (connection["reused"] and isinstance(error, _DROPPED)):
                    raise _explained(error, url, idle) from error
            else:
                return _response(reply, url, idle)

    def _session(self, keep: bool) -> aiohttp.ClientSession:
        async def note_reuse(session: object, trace: SimpleNamespace, params: object) -> None:
            trace.trace_request_ctx["reused"] = True

        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(note_reuse)
        connector = aiohttp.TCPConnector(
            limit=0,
            force_close=not keep,
            keepalive_timeout=60 if keep else None,
            socket_factory=self._checked_socket if self._allow else None,
        )
        return aiohttp.ClientSession(
            connector=connector,
            headers={"User-Agent": "dsh-py"},
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[tracing],
        )

    def _checked_socket(self, info: aiohttp.AddrInfoType) -> socket.socket:
        # Every connection starts here, with the very address that it will use: no second look-up can differ.
        family, kind, protocol, _, (address, *_) = info
        if self._allow and not self._allow(str(address)):
            raise _Forbidden("it is not an allowed address")
        return socket.socket(family, kind, protocol)


def _response(reply: aiohttp.ClientResponse, url: str, idle: float | None) -> Response:
    read = reply.content.readany

    async def receive() -> bytes:
        try:
            return await read()
        except _FAILURES as error:
            raise _explained(error, url, idle) from error

    headers = {name.lower(): ", ".join(reply.headers.getall(name)) for name in reply.headers}
    return Response(url, reply.status, headers, receive, reply.close, reply.content.is_eof)


def _explained(error: Exception, url: str, idle: float | None) -> WireError:
    """The library's own words are left out, since they can quote a query or a proxy's password."""
    where = origin(url)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return WireError("unreachable", f"{where} cannot be reached: no answer in {_CONNECT_SECONDS} s.")
    if isinstance(error, TimeoutError) and idle:
        return WireError("timeout", f"{where} sent nothing for {idle:g} s.")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
        return WireError("certificate", f"{where} is not trusted: {str(cause).rstrip('.')}.")
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, _Forbidden):
            return WireError("forbidden", f"{where} is at an address that is not allowed.")
        failed = error.os_error
        cause = os.strerror(failed.errno) if isinstance(failed, ConnectionError) and failed.errno else failed.strerror
        proxy = "The proxy " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return WireError("unreachable", f"{proxy}{error.host}:{error.port} cannot be reached: {cause or failed}.")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return WireError("unreachable", f"The proxy refused to connect to {where}: HTTP {error.status}.")
    if isinstance(error, aiohttp.ClientResponseError):
        return WireError("broken", f"The connection to {where} broke: its answer is not HTTP.")
    return WireError("broken", f"The connection to {where} broke before the answer was complete.")
