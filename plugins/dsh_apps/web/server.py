"""Profile `web`: read the flags, listen, and print the address.

The launcher holds this row for the whole run, so all that should reload is in the rows `inspector` and `web-chat`.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from contextlib import aclosing

from dsh_core import MAIN, Context, Handover, parse_options, plugin, resumable, say

from ..launch import add_agent_flags, options_from, role_fault
from ._hub import CHAT, HUB


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dsh web", description="Chat, and inspect the running tree, in a browser.")
    parser.add_argument("--port", type=_port, metavar="N", help="by default, any that is free")
    parser.add_argument("--host", metavar="ADDRESS", help="by default, 127.0.0.1")
    add_agent_flags(parser)
    return parser


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 65535")
    return int(text)


async def _main(ctx: Context, argv: Sequence[str], handover: Handover) -> int:
    args = parse_options(ctx, _parser(), argv)
    if not handover.state and (fault := role_fault(ctx, args.role)):
        say(fault)
        return 2
    with ctx.lease() as gen:
        hub, chat = gen[HUB], gen[CHAT]
    await hub.keep_with(ctx)
    await chat.keep_with(ctx)
    chat.prefer(options_from(args))
    if handover.state:  # so that open pages connect again by themselves
        hub.token = handover.state["token"]
    await hub.ready.wait()
    host, port = args.host or hub.address[0], hub.address[1] if args.port is None else args.port
    try:
        listener = await ctx.listen(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        fix = "Choose another host or port; port 0 takes any that is free."
        say(f"cannot listen on {host} port {port}: {cause}. {fix}")
        return 1
    async with aclosing(chat), hub.serve(listener, host) as address:
        if not handover.state:
            print(address, flush=True)
        await handover.wanted.wait()
        await chat.idle()
    handover.give({"token": hub.token})
    return 0


@plugin(provides=[MAIN], uses=[HUB, CHAT])
def web(ctx: Context) -> None:
    """Chat, and inspect the running tree, in a browser."""

    @resumable
    async def main(argv: Sequence[str], handover: Handover) -> int:
        return await _main(ctx, argv, handover)

    ctx.provide(MAIN, main)
