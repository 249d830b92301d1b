"""`dsh login`: store a provider's key, or get one through the browser."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

import anyio
from pydantic import BaseModel, Field

from dsh_core import MAIN, Context, Generation, command_name, plugin, say
from dsh_llm.seam import ROUTES

from .seam import CREDENTIALS, CredentialError


class Flow(BaseModel):
    kind: Literal["device-code", "pkce"]
    """Whether the user enters a code in any browser, or a browser on this machine comes back to a loopback port."""
    authorize_url: str = Field(alias="authorizeURL", pattern="^https?://")
    """Where the login begins."""
    token_url: str = Field(alias="tokenURL", pattern="^https?://")
    """Where the code is exchanged for a key or a token."""
    client_id: str = Field(default="", alias="clientId")
    """The id of your own OAuth app, where the provider wants one."""
    scope: str = ""
    """The OAuth scopes to ask for."""


class Config(BaseModel):
    flows: dict[str, Flow] = {}
    """The browser login of each provider that has one."""


@plugin(provides=[MAIN], uses=[CREDENTIALS], config=Config)
def command(ctx: Context, config: Config) -> None:
    """The `dsh login` command."""
    ctx.provide(MAIN, partial(_main, ctx, config))


async def _main(ctx: Context, config: Config, argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "dsh login", description="Store a key, typed or from standard input, or log in through the browser."
    )
    parser.add_argument("name", nargs="?", metavar="PROVIDER|KEY_NAME", help="with none, list what is set up")
    parser.add_argument("--key", action="store_true", help="enter a key, even where there is a browser login")
    parser.add_argument("--client-id", metavar="ID", help="your OAuth app's, for a device code login")
    parser.add_argument("--no-browser", action="store_true", help="only print the address to visit")
    parser.add_argument("--forget", action="store_true", help="remove what is stored")
    args, extra = parser.parse_known_args(argv)
    if extra:  # not echoed, since it is most likely the key
        parser.error("unexpected arguments. A key is never an argument: type it when asked, or pipe it in")
    with ctx.lease() as gen:
        routes = gen.contributions(ROUTES)
        if args.name and args.name not in routes and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", args.name):
            parser.error(f"name a key in capitals, such as MY_API_KEY, or one of these providers: {', '.join(routes)}")
        try:
            await (_login(gen, config, args) if args.name else _list(gen))
        except CredentialError as error:
            say(str(error))
            return 1
    return 0


async def _list(gen: Generation) -> None:
    for name, route in gen.contributions(ROUTES).items():
        state = "set up" if await route.configured(gen) else "-"
        print(f"{name:<20}{state:<9}{route.key_name or ''}".rstrip())
    say(f"to add one, run: {command_name()} login PROVIDER")


async def _login(gen: Generation, config: Config, args: argparse.Namespace) -> None:
    credentials, route = gen[CREDENTIALS], gen.contributions(ROUTES).get(args.name)
    key_name = route.key_name if route else args.name
    flow = None if args.key else config.flows.get(args.name)
    visit = partial(_visit, not args.no_browser and sys.stderr.isatty())
    if args.forget:
        for name in {args.name, key_name or args.name}:
            await credentials.store(name, None)
        say(f"nothing is stored for {args.name} now. A key in the environment or in .env still applies.")
    elif flow and flow.kind == "device-code":
        if not (client_id := args.client_id or flow.client_id):
            raise CredentialError(
                f"This login needs the client id of an OAuth app of yours that allows the device flow, for dsh does "
                f"not pose as another product. Run: {command_name()} login {args.name} --client-id ID"
            )
        from .oauth import device_code

        token = await device_code(flow.authorize_url, flow.token_url, client_id, flow.scope, visit)
        await credentials.store(args.name, {"type": "oauth", "refresh": token, "access": "", "expires": 0})
        say(f"logged in to {args.name}")
    elif key_name:
        if flow:
            from .oauth import pkce

        key = await (pkce(flow.authorize_url, flow.token_url, visit) if flow else _ask(key_name))
        await credentials.store(key_name, key)
        say(f"stored {key_name}")
    else:
        raise CredentialError(f"{args.name} names no key. Give it an apiKeyEnv in its config, then log in again.")


async def _ask(name: str) -> str:
    if not sys.stdin:
        return ""
    if not sys.stdin.isatty():
        with suppress(OSError):  # a file cannot be waited for
            await anyio.wait_readable(sys.stdin)
        return sys.stdin.buffer.read(65536).decode("utf-8-sig", "replace")
    from prompt_toolkit import PromptSession

    try:
        return await PromptSession[str](f"{name}: ", is_password=True).prompt_async(handle_sigint=False)
    except (EOFError, KeyboardInterrupt):
        return ""


def _visit(launch: bool, url: str, code: str) -> None:
    say(f"open {url}" + (f" and enter the code {code}" if code else ""), masked=False)
    if launch and url.startswith("https://"):
        import threading
        import webbrowser

        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # some browsers block
