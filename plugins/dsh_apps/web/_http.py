"""Who may connect, and the static files. The files hold no data: all of that goes over the one socket."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from secrets import compare_digest

from aiohttp import web

from ._hub import Hub, is_loopback

MAX_PAGES = 32
STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


async def respond(hub: Hub, request: web.BaseRequest, bound: str, hostnames: Collection[str]) -> web.StreamResponse:
    host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
    if not _is_ours(host, bound, hostnames):
        return _refuse(403, "This host name is not allowed. Add it to `hostnames` in the inspector's row.")
    if origin not in (f"http://{host}", f"https://{host}") and (origin or request.path == "/socket"):
        return _refuse(403, "Only this server's own page may connect.")
    if request.method not in ("GET", "HEAD"):
        return _refuse(405, "Only GET and HEAD are served.", Allow="GET, HEAD")
    if request.body_exists:
        return _refuse(413, "No request here takes a body.")
    if request.path != "/socket":
        return _file(request.path[1:] or "index.html")

    # A browser can set no other header on a socket. A cookie would also go to every other port of this host.
    offered = request.headers.get("Sec-WebSocket-Protocol", "").rpartition(",")[2].strip()
    if not (offered.isascii() and compare_digest(offered, hub.token)):
        return _refuse(401, "The token is missing or wrong. Open the address that dsh printed.")
    if len(hub.pages) >= MAX_PAGES:
        return _refuse(503, f"{MAX_PAGES} pages are open, which is the limit. Close one.")
    return await hub.attend(request)


def _is_ours(host: str, bound: str, hostnames: Collection[str]) -> bool:
    """Any other name may be a stranger's, pointed at this machine. The port is free to differ, as in a tunnel."""
    found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([0-9]+(?:\.[0-9]+){3})|([a-z0-9._-]+))(?::[0-9]+)?", host)
    if not found:
        return False
    name, numeric = found[1] or found[2] or found[3], not found[3]
    return is_loopback(name) or name in map(str.lower, (bound, *hostnames)) or (numeric and not is_loopback(bound))


def _file(name: str) -> web.Response:
    for path in STATIC.iterdir():
        if path.name == name and path.suffix in TYPES:
            return web.Response(
                body=path.read_bytes(), content_type=TYPES[path.suffix], charset="utf-8", headers=HEADERS
            )
    return _refuse(404, "There is no such file.")


def _refuse(status: int, text: str, **headers: str) -> web.Response:
    response = web.Response(status=status, text=f"{text}\n", headers=HEADERS | headers)
    response.force_close()
    return response
