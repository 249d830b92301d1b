"""A route's requests: its time limits, and the wire's failures as a model's."""

from __future__ import annotations

from collections.abc import Mapping

import anyio

from dsh_llm.seam import LlmError
from dsh_wire.seam import Http, Response, WireError

from .config import Provider
from .decoding import MAX_ERROR_BODY
from .errors import from_response

_MAX_DOCUMENT = 32 << 20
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
            try:
                explanation = await response.read(MAX_ERROR_BODY)
            except WireError:
                explanation = b"its explanation was cut off"
        raise from_response(response.status, response.headers, explanation)
    limit = "timeoutMs" if settings.timeout_ms else "streamIdleTimeoutMs"
    raise LlmError("TIMEOUT", f"The server did not answer within {patience:g} s ({limit}).")


async def fetch(
    http: Http, settings: Provider, url: str, headers: Mapping[str, str], body: bytes | None = None
) -> bytes:
    """The same, for an answer that is wanted whole."""
    async with await send(http, settings, url, headers, body) as response:
        try:
            return await response.read(_MAX_DOCUMENT)
        except WireError as error:
            raise failure(error) from error.__cause__


def failure(error: WireError) -> LlmError:
    return LlmError(_CODES.get(error.kind, "TRANSPORT"), f"{error}{_ADVICE.get(error.kind, '')}", status=error.status)
