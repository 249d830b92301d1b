"""HTTP for every route: kept connections, proxies, CAs and time limits. Importing this imports aiohttp."""

from __future__ import annotations

import os
import ssl
from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import anyio
from yarl import URL

from dsh_llm.seam import LlmError

from .config import Provider
from .decoding import MAX_ERROR_BODY
from .errors import from_response
from .route import Pool

FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_MAX_REDIRECTS = 4


async def send(
    pool: Pool, settings: Provider, url: str, headers: Mapping[str, str], body: bytes | None = None
) -> aiohttp.ClientResponse:
    """POST *body*, or GET. The caller closes the response, whose status is a success."""
    session = pool.session = pool.session or _session()
    patience = (settings.timeout_ms or settings.stream_idle_timeout_ms) / 1000
    try:
        # Parsing would undo escapes in the path, which a signature covers.
        target = URL(url).with_path(quote(urlsplit(url).path, safe="/%:@"), encoded=True, keep_query=True)
        with anyio.move_on_after(patience):
            for _ in range(_MAX_REDIRECTS):
                response = await _request(session, settings, target, headers, body)
                if response.status < 300:
                    return response
                async with response:
                    if response.status >= 400:
                        raise from_response(response.status, response.headers, await read(response, MAX_ERROR_BODY))
                    moved = target.join(URL(response.headers.get("Location", "")))
                if moved.origin() != target.origin():
                    advice = "Keys do not follow a redirect to another host. If you trust it, set baseURL to it."
                    raise LlmError(
                        "INVALID_REQUEST", f"Redirected to {moved.origin()}. {advice}", status=response.status
                    )
                if response.status not in (307, 308):  # these would turn the request into a GET
                    raise LlmError("INVALID_REQUEST", f"Moved to {moved}. Check baseURL.", status=response.status)
                target = moved
            raise LlmError("INVALID_REQUEST", f"Redirected {_MAX_REDIRECTS} times in a row. Check baseURL.")
    except FAILURES as error:
        raise failure(error, url, settings) from error
    except ValueError as error:
        raise LlmError("INVALID_REQUEST", f"The request could not be written: {error}") from None
    limit = "timeoutMs" if settings.timeout_ms else "streamIdleTimeoutMs"
    raise LlmError("TIMEOUT", f"{target.origin()} did not answer within {patience:g} s ({limit}).")


def _session() -> aiohttp.ClientSession:
    async def note_reuse(session: object, trace: SimpleNamespace, params: object) -> None:
        trace.trace_request_ctx["reused"] = True

    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(note_reuse)
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=60)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), trace_configs=[tracing])


async def _request(
    session: aiohttp.ClientSession, settings: Provider, url: URL, headers: Mapping[str, str], body: bytes | None
) -> aiohttp.ClientResponse:
    """A server may close a kept connection just as we take it, as llama.cpp does. Then we take another."""
    while True:
        connection = {"reused": False}
        try:
            return await session.request(
                "GET" if body is None else "POST",
                url,
                data=None if body is None else BytesIO(body),
                headers=headers,
                allow_redirects=False,
                proxy=_proxy(url),
                ssl=_trust(settings.ca_file or os.environ.get("NODE_EXTRA_CA_CERTS")),
                timeout=aiohttp.ClientTimeout(sock_read=settings.stream_idle_timeout_ms / 1000),
                trace_request_ctx=connection,
            )
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
            if not connection["reused"]:
                raise


async def read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The start of a body, or as much of it as came before the connection failed."""
    data = bytearray()
    try:
        while len(data) < limit and (more := await response.content.read(limit - len(data))):
            data += more
    except FAILURES:
        pass
    return bytes(data)


async def drain(response: aiohttp.ClientResponse) -> None:
    """Wait briefly for the end of the body, without which the connection cannot be used again."""
    if not response.content.is_eof():
        with anyio.move_on_after(0.25):
            await read(response, MAX_ERROR_BODY)


def failure(error: Exception, url: str, settings: Provider) -> LlmError:
    origin = "/".join(url.split("/")[:3])
    if isinstance(error, TimeoutError):
        idle = settings.stream_idle_timeout_ms / 1000
        return LlmError("TIMEOUT", f"{origin} sent nothing for {idle:g} s (streamIdleTimeoutMs).")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return LlmError(
            "TRANSPORT", f"{origin} is not trusted: {error.certificate_error}. For a private CA, set caFile."
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        return LlmError("TRANSPORT", f"{error.host}:{error.port} cannot be reached: {error.os_error}")
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its text holds the proxy's password
        return LlmError("TRANSPORT", f"The proxy refused to connect to {origin}: HTTP {error.status}.")
    return LlmError("TRANSPORT", f"The connection to {origin} broke: {error or type(error).__name__}")


def _proxy(url: URL) -> str | None:
    """aiohttp's own look-up costs a thread per request, and would add passwords from `.netrc`."""
    host = url.host or ""
    if host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdigit()):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@lru_cache(maxsize=8)
def _trust(ca_file: str | None) -> ssl.SSLContext | bool:
    if not ca_file:
        return True
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        raise LlmError("INVALID_REQUEST", f"{ca_file} must be a file of PEM certificates: {error}") from None
    return context
