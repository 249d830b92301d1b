"""An HTTP server whose socket and connections outlive every reload, its own included."""

import sys
from contextlib import asynccontextmanager

from aiohttp import web
from pydantic import BaseModel

from dsh_core import plugin

from .seam import HANDLER, ROUTES


class Config(BaseModel):
    host: str = "127.0.0.1"
    port: int = 8080


async def dispatch(gen, request):
    route = gen.contributions(ROUTES).get(request.path)
    return await route(request) if route else web.Response(status=404, text="No such page.\n")


@asynccontextmanager
async def listen(tree, host, port):
    """Kept across reloads, so it decides nothing itself: each request leases the current code."""

    async def handle(request):
        with tree.lease() as gen:
            if handler := gen.get(HANDLER):
                return await handler(gen, request)
            return web.Response(status=503, text="Starting or stopping.\n")

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        print(f"listening on http://{host}:{runner.addresses[0][1]}", file=sys.stderr)
        yield
    finally:
        await runner.cleanup()


@plugin(provides=[HANDLER], config=Config)
async def server(ctx, config):
    tree = ctx.tree
    await ctx.keep(("http", config.host, config.port), lambda: listen(tree, config.host, config.port))
    ctx.provide(HANDLER, dispatch)
