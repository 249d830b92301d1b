"""Two servers made with the official `mcp` package, on one listening socket each: an open one, and one behind OAuth."""

import os
import secrets
import socket
import sys
import time
from typing import Annotated

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.shared.auth import OAuthToken
from pydantic import BaseModel

sockets = [socket.socket(fileno=os.dup(int(descriptor))) for descriptor in sys.argv[1:]]
plain = MCPServer("plain")


class Order(BaseModel):
    count: int
    gift: bool = False


def ask_order() -> Elicit[Order]:
    return Elicit("How many?", Order)


@plain.tool()
def order(answer: Annotated[Order, Resolve(ask_order)]) -> str:
    return f"{answer.count} {answer.gift}"


@plain.tool()
async def slow(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "Halfway.")
    return "done"


@plain.prompt()
def review(file: str, focus: str = "all") -> str:
    return f"Review {file} for {focus}."


class Authority:
    """It agrees to every request. The package's own routes check PKCE."""

    def __init__(self):
        self.known = {}

    async def get_client(self, client_id):
        return self.known.get(client_id)

    async def register_client(self, client_info):
        self.known[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code, fields = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        self.known[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 300, client_id=client.client_id, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.known.pop(code, None)

    load_refresh_token = load_authorization_code

    async def exchange_authorization_code(self, client, *grant):
        access, refresh = f"access-{secrets.token_hex()}", secrets.token_hex()
        self.known[access] = AccessToken(token=access, client_id=client.client_id, scopes=[], resource=f"{url}/mcp")
        self.known[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def load_access_token(self, token):
        return self.known.get(token)


authority, url = Authority(), f"http://127.0.0.1:{sockets[1].getsockname()[1]}"
registration = ClientRegistrationOptions(enabled=True)
settings = AuthSettings(
    issuer_url=url,
    resource_server_url=f"{url}/mcp",
    client_registration_options=registration,
    validate_token_resource=True,
)
guarded = MCPServer("guarded", auth_server_provider=authority, auth=settings)


@guarded.tool()
def expire() -> int:
    """Revoke the access tokens, and count them."""
    return len([authority.known.pop(key) for key in list(authority.known) if key.startswith("access-")])


async def main():
    async with anyio.create_task_group() as tasks:
        for server, listening in zip((plain, guarded), sockets, strict=True):
            config = uvicorn.Config(server.streamable_http_app(), log_level="error")
            tasks.start_soon(uvicorn.Server(config).serve, [listening])


anyio.run(main)
