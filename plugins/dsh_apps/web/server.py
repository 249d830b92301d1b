"""Profile `web`: read the flags, listen, and print the address.

The launcher holds this row for the whole run, so all that should reload is in the rows `inspector` and `web-chat`.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

import anyio

from dsh_core import MAIN, Context, plugin
from dsh_sandbox.seam import MODES

from ._hub import CHAT, HUB


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh web", description="Chat, and inspect the running tree, in a browser.")
    parser.add_argument("--port", type=_port, metavar="N", help="by default, any that is free")
    parser.add_argument("--host", metavar="ADDRESS", help="by default, 127.0.0.1")
    parser.add_argument("--model", metavar="PROVIDER/MODEL")
    parser.add_argument("--sandbox", choices=MODES)
    return parser


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 65535")
    return int(text)


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    with ctx.lease() as gen:
        hub, chat = gen[HUB], gen[CHAT]
    chat.prefer(model=args.model, sandbox=args.sandbox)
    await hub.ready.wait()
    host, port = hub.address
    async with AsyncExitStack() as stack:
        try:
            listening = hub.listen(args.host or host, port if args.port is None else args.port)
            print(await stack.enter_async_context(listening), flush=True)
        except OSError as error:
            print(f"dsh: {error}", file=sys.stderr)
            return 1
        stack.callback(chat.stop_all)
        await anyio.sleep_forever()
    return 0


@plugin(provides=[MAIN], uses=[HUB, CHAT])
def web(ctx: Context) -> None:
    """Chat, and inspect the running tree, in a browser."""
    ctx.provide(MAIN, partial(_main, ctx))
