"""One FastAPI endpoint with one dependency, three ways. Prints each way's CPU seconds for a request, as JSON.

The apps are called directly, with no server or client, since those would hide the difference.
"""

import json
import sys
from contextlib import AsyncExitStack
from statistics import median
from time import process_time
from typing import Annotated

import anyio
import svcs
from fastapi import Depends, FastAPI

from dsh_core import Service, plugin
from dsh_core.asgi import TreeMiddleware, depends, lifespan

BATCH = 20


class Greeter:
    def greet(self):
        return "hello"


GREETER = Service[Greeter]("greeter")
greeter = Greeter()


def with_constant():
    async def constant():
        return greeter

    return serving(FastAPI(), Depends(constant))


def with_dsh():
    app = FastAPI()
    provider = plugin(provides=[GREETER])(lambda ctx: ctx.provide(GREETER, greeter))
    app.add_middleware(TreeMiddleware, layers=[[{"id": "greeter", "name": provider}]])
    return serving(app, depends(GREETER))


def serving(app, dependency):
    @app.get("/")
    async def hello(greeter: Annotated[Greeter, dependency]):
        return greeter.greet()

    return app


def with_svcs():
    @svcs.fastapi.lifespan
    async def register(app, registry):
        registry.register_value(Greeter, greeter)
        yield {}

    app = FastAPI(lifespan=register)

    @app.get("/")
    async def hello(services: svcs.fastapi.DepContainer):
        return (await services.aget(Greeter)).greet()

    return app


async def request(app, state):
    sent = []

    async def receive():
        return {"type": "http.request", "body": b""}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": [], "state": state.copy()}
    await app(scope, receive, send)
    assert sent[-1]["body"] == b'"hello"'


async def main(rounds):
    apps = {"constant": with_constant(), "dsh": with_dsh(), "svcs": with_svcs()}
    times = {name: [] for name in apps}
    async with AsyncExitStack() as stack:
        states = {name: await stack.enter_async_context(lifespan(app)) for name, app in apps.items()}
        for _ in range(int(rounds)):
            for name, app in apps.items():
                began = process_time()
                for _ in range(BATCH):
                    await request(app, states[name])
                times[name].append((process_time() - began) / BATCH)
    print(json.dumps({name: median(each) for name, each in times.items()}))


anyio.run(main, *sys.argv[1:])
