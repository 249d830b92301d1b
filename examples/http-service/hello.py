"""A route. Edit it while the server runs."""

import anyio
from aiohttp import web
from pydantic import BaseModel

from dsh_core import plugin

from .seam import ROUTES

VERSION = 1


class Config(BaseModel):
    greeting: str


@plugin(config=Config)
def hello(ctx, config):
    async def handle(request):
        began = VERSION
        await anyio.sleep(0.02)  # stands for real work, during which a reload may land
        return web.Response(text=f"{config.greeting}: began on version {began}, ended on version {VERSION}\n")

    ctx.contribute(ROUTES, "/", handle)
