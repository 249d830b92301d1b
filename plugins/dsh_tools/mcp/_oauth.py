"""Signing in to a remote server. The official `mcp` package does the work, and is imported when a server demands it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING

import anyio

from dsh_wire.seam import Http, WireError

from ..seam import ToolError
from . import token_folder
from ._connection import SignInNeeded

if TYPE_CHECKING:
    import httpx2
    from mcp.client.oauth import Challenge, UserAuth

_MAX_DOCUMENT = 1 << 20
_IDLE_SECONDS = 30


class Login:
    """The user's tokens for one server."""

    def __init__(self, name: str, url: str) -> None:
        self.token = ""
        self._name = name
        self._url = url
        self._challenge: Challenge | None = None

    async def renew(self, rejected: str, status: int, header: str, give_up: bool) -> None:
        """After a refusal, take the stored token or refresh it. Raises `SignInNeeded` if only the user can help."""
        auth = await self._auth()
        from httpx2 import Response
        from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError

        needed = SignInNeeded(f"It needs you to sign in. Type `/mcp login {self._name}`.")
        self._challenge = Challenge.from_response(Response(status, headers={"WWW-Authenticate": header}), self._url)
        if give_up or status != 401:  # a refresh cannot add a scope
            raise needed
        try:
            self.token = await auth.get_access_token(rejected_token=rejected or None, challenge=self._challenge)
        except AuthorizationRequiredError:
            raise needed from None
        except OAuthError as error:
            raise ToolError(f"Its token could not be renewed: {error}") from None

    async def sign_in(self, visit: Callable[[str], Awaitable[object]]) -> None:
        """Discover, register, and have *visit* send the user's browser to a URL. Returns once they have agreed."""
        auth = await self._auth()
        from mcp.client.oauth import OAuthError, authorize_in_browser

        try:
            await authorize_in_browser(auth, self._challenge, open_url=visit)
        except OAuthError as error:
            raise ToolError(f"Signing in to {self._name} failed: {error}") from None
        self.token = ""

    async def sign_out(self) -> None:
        await (await self._auth()).delete_tokens()
        self.token = ""

    async def _auth(self) -> UserAuth:
        try:
            await anyio.to_thread.run_sync(import_module, "mcp.client.oauth")  # it takes over a second
        except ImportError:
            fix = "Run `pip install 'dsh-py[mcp-oauth]'`, or give it an Authorization header."
            raise SignInNeeded(f"It needs you to sign in. {fix}") from None
        from mcp.client.oauth import FileOAuthStore, OAuthApp

        token_folder().mkdir(0o700, parents=True, exist_ok=True)
        store = FileOAuthStore(token_folder(), encryption_key=None)
        return OAuthApp("dsh", store=store, http_client_factory=_http_client).auth(self._url, user_id="local")


def _http_client() -> httpx2.AsyncClient:
    """A client of the kind that the package wants, whose requests go by our proxies and certificates."""
    import httpx2

    class Transport(httpx2.AsyncBaseTransport):
        async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
            url, body = str(request.url), await request.aread() or None
            try:
                async with Http() as http:
                    response = await http.request(
                        request.method, url, headers=dict(request.headers), body=body, idle=_IDLE_SECONDS, follow=False
                    )
                    async with response:
                        content = await response.read(_MAX_DOCUMENT)
            except WireError as error:
                raise httpx2.TransportError(str(error)) from None
            headers = {name: value for name, value in response.headers.items() if name != "content-encoding"}
            return httpx2.Response(response.status, headers=headers, stream=httpx2.ByteStream(content))

    return httpx2.AsyncClient(transport=Transport(), trust_env=False)
