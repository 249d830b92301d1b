"""A route's requests: its time limits, and the wire's failures as a model's."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import anyio

from dsh_llm.seam import LlmError
from dsh_wire.seam import Http, Response, WireError

from .config import Provider
from .decoding import MAX_ERROR_BODY
from .errors import from_response

_CODES = {
    "invalid": "INVALID_REQUEST",
    "redirect": "INVALID_REQUEST",
    "timeout": "TIMEOUT",
    "malformed": "MALFORMED_RESPONSE",
}
_ADVICE = {
    "certificate": " For a private CA, set caFile.",
    "unreachable": " Check that the server is running, and this provider's baseURL.",
    "redirect": " Check baseURL.",
    "timeout": " To wait longer, raise streamIdleTimeoutMs.",
}


async def send(
    http: Http, settings: Provider, url: str, headers: Mapping[str, str], body: bytes | None = None
) -> Response:
    """POST *body*, or GET. The caller closes the response, whose status is a success."""
    method, idle = "GET" if body is None else "POST", settings.stream_idle_timeout_ms / 1000
    patience = settings.timeout_ms / 1000 if settings.timeout_ms else idle
    with anyio.move_on_after(patience):
        try:
            response = await http.request(method, url, headers=headers, body=body, idle=idle, ca_file=settings.ca_file)
        except WireError as error:
            raise failure(error) from error.__cause__
        if response.status < 300:
            return response
        async with response:
            raise from_response(response.status, response.headers, await read(response, MAX_ERROR_BODY))
    limit = "timeoutMs" if settings.timeout_ms else "streamIdleTimeoutMs"
    raise LlmError("TIMEOUT", f"The server did not answer within {patience:g} s ({limit}).")


async def read(response: Response, limit: int) -> bytes:
    """The start of a body, or as much of it as came before the connection failed."""
    data = bytearray()
    with suppress(WireError):
        while len(data) < limit and (more := await response.receive()):
            data += more
    return bytes(data[:limit])


def failure(error: WireError) -> LlmError:
    return LlmError(_CODES.get(error.kind, "TRANSPORT"), f"{error}{_ADVICE.get(error.kind, '')}", status=error.status)
