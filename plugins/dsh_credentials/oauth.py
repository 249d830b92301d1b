"""The two browser logins: OAuth's device code flow, and OpenRouter's PKCE exchange for a key."""

from __future__ import annotations

import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import Any
from urllib.parse import urlencode, urlsplit

import anyio
from aiohttp import web

from dsh_wire.seam import Http, WireError, decode_json, encode_json

from .seam import CredentialError

Visit = Callable[[str, str], None]
"""Sends the user to a URL, with a code to enter there if there is one."""

_PATIENCE = 900
"""Seconds that the user has, unless the provider says otherwise."""
_LATE = "The login was not approved in time. Run it again."


async def device_code(code_url: str, token_url: str, client_id: str, scope: str, visit: Visit) -> str:
    """An access token, once the user has entered a code in any browser."""
    offer = await _post(code_url, {"client_id": client_id, "scope": scope})
    grant_type = "urn:ietf:params:oauth:grant-type:device_code"
    form = {"client_id": client_id, "device_code": _field(offer, "device_code"), "grant_type": grant_type}
    visit(_field(offer, "verification_uri"), _field(offer, "user_code"))
    interval = _seconds(offer, "interval", 5)
    with anyio.move_on_after(_seconds(offer, "expires_in", _PATIENCE)):
        while True:
            await anyio.sleep(interval)
            answer = await _post(token_url, form)
            if answer.get("error") == "slow_down":
                interval = _seconds(answer, "interval", interval + 5)
            elif answer.get("error") != "authorization_pending":
                return _field(answer, "access_token")
    raise CredentialError(_LATE)


async def pkce(authorize_url: str, token_url: str, visit: Visit) -> str:
    """A key, once the user's browser has come back to a loopback address that only this run knows."""
    verifier, path = secrets.token_urlsafe(48), f"/{secrets.token_urlsafe(16)}"
    challenge = urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    query: dict[str, str] = {}
    returned = anyio.Event()

    async def callback(request: web.BaseRequest) -> web.Response:
        if request.path != path or returned.is_set():
            return web.Response(status=404)
        query.update(request.query)
        returned.set()
        return web.Response(text="You can close this page and go back to the terminal.")

    runner = web.ServerRunner(web.Server(callback, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        back = f"http://127.0.0.1:{runner.addresses[0][1]}{path}"
        method = {"code_challenge_method": "S256"}
        visit(f"{authorize_url}?{urlencode({'callback_url': back, 'code_challenge': challenge, **method})}", "")
        with anyio.move_on_after(_PATIENCE):
            await returned.wait()
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
    if not returned.is_set():
        raise CredentialError(_LATE)
    answer = await _post(token_url, {"code": _field(query, "code"), "code_verifier": verifier, **method}, as_json=True)
    return _field(answer, "key")


async def _post(url: str, fields: dict[str, str], *, as_json: bool = False) -> dict[str, Any]:
    host = urlsplit(url).hostname
    body = encode_json(fields) if as_json else urlencode(fields).encode()
    kind = "application/json" if as_json else "application/x-www-form-urlencoded"
    headers = {"Accept": "application/json", "Content-Type": kind}
    try:
        async with Http() as http, await http.request("POST", url, headers=headers, body=body, idle=30) as response:
            answer = decode_json(await response.read(1 << 20))
    except WireError as error:
        raise CredentialError(str(error)) from None
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        raise CredentialError(f"{host} answered HTTP {response.status}, and not with a JSON object.")
    return answer


def _field(answer: dict[str, Any], name: str) -> str:
    value = answer.get(name)
    if isinstance(value, str) and value and value.isprintable():
        return value
    error = answer.get("error_description") or answer.get("error") or f"its answer has no {name}"
    raise CredentialError(f"The provider refused the login: {str(error)[:300]!r}")


def _seconds(answer: dict[str, Any], name: str, default: float) -> float:
    value = answer.get(name)
    return value if isinstance(value, int | float) and value > 0 else default
