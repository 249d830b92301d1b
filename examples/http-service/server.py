"""An HTTP server whose socket and connections outlive every reload, its own included."""

import sys
from contextlib import asynccontextmanager

import anyio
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
async def connections(tree):
    """Kept across reloads, so it decides nothing itself: each request leases the current code."""

    async def handle(request):
        with tree.lease() as gen:
            if handler := gen.get(HANDLER):
                return await handler(gen, request)
            return web.Response(status=503, text="Stopping.\n")

    runner = web.ServerRunner(web.Server(handle))
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


@plugin(provides=[HANDLER], config=Config)
async def server(ctx, config):
    tree = ctx.tree
    sock = await ctx.listen(config.host, config.port)
    runner = await ctx.keep("connections", lambda: connections(tree))
    print(f"listening on http://{config.host}:{sock.getsockname()[1]}", file=sys.stderr)

    def is_last():
        """Retired with nothing to replace it, so the process is about to end."""
        return ctx.retired and tree.lease().get(HANDLER) is handle

    async def handle(gen, request):
        response = await dispatch(gen, request)
        if is_last():
            response.force_close()
        return response

    async def accept():
        """A task starts at the commit, so no client reaches code that may yet be refused."""
        site = web.SockSite(runner, sock)
        await site.start()
        ctx.effect(site.stop)
        with ctx.hold("its open connections"):
            await ctx.retired.wait()
            # Closing a connection that a client is about to reuse would fail its request.
            with anyio.move_on_after(1):
                while is_last() and runner.server.connections:
                    await anyio.sleep(0.02)

    ctx.provide(HANDLER, handle)
    ctx.spawn(accept)
