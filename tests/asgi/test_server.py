"""The rows `asgi-server` and `asgi-routers`, over real sockets."""

import re
import socket
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest
from fastapi import APIRouter, FastAPI, Request, WebSocket

from dsh_asgi.seam import ASGI, ROUTERS, Routers, add_router
from dsh_core import Tree, plugin
from dsh_core._live.host import Host
from tests.support.kernel import Value, add, faults, refused
from tests.support.waiting import until

SERVER = {"id": "server", "name": "asgi-server", "config": {"port": 0}}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serving(capsys):
    @asynccontextmanager
    async def serving(app, **options):
        async with Tree.open([{"id": "app", "name": app}, SERVER], report=lambda report: None, **options) as tree:
            url = await until(lambda: re.search(r"listening on (\S+)", capsys.readouterr().err))
            async with aiohttp.ClientSession(url[1]) as client:
                yield tree, client
        assert faults(tree) == []

    return serving


async def change(tree, verb, *args, **fields):
    """It does not wait for every task to be blocked, since uvicorn's never stays so."""
    async with tree.edit() as edit:
        getattr(edit, verb)(*args, **fields)


async def get(client, path="/"):
    async with client.get(path) as response:
        return await response.json() if response.status == 200 else response.status


def logged_lifespan(log, name):
    @asynccontextmanager
    async def lifespan(app):
        if name == "bad":
            raise OSError("no database")
        log.append(f"start {name}")
        yield {"name": name}
        log.append(f"stop {name}")

    return lifespan


def app_row(log):
    @plugin(provides=[ASGI], config=Value)
    def body(ctx, config):
        app = FastAPI(lifespan=logged_lifespan(log, config.value or "old"))

        @app.get("/")
        async def name(request: Request):
            return request.state.name

        @app.websocket("/socket")
        async def talk(socket: WebSocket):
            await socket.accept()
            async for _ in socket.iter_text():
                await socket.send_text(socket.state.name)

        ctx.provide(ASGI, app)

    return body


async def test_each_apps_lifespan_starts_before_the_commit_and_stops_after_its_last_client(serving):
    log = []
    async with serving(app_row(log)) as (tree, client):
        async with client.ws_connect("/socket") as socket:
            assert "no database" in str(await refused(change(tree, "update", "app", config={"value": "bad"})))
            assert await get(client) == "old"
            await change(tree, "update", "app", config={"value": "new"})
            await socket.send_str("?")
            assert (await socket.receive_str(), await get(client)) == ("old", "new")
            assert log == ["start old", "start new"]
        await tree.drained()
    assert log[2:] == ["stop old", "stop new"]


async def test_new_options_keep_the_port_and_the_apps_lifespan_and_bad_ones_are_refused(serving):
    log = []
    async with serving(app_row(log)) as (tree, client):
        for options, cause in [({"rootPath": "/"}, "rootPath"), ({"workers": 2}, "decides workers")]:
            assert cause in str(await refused(change(tree, "update", "server", config={"options": options, "port": 0})))
        await change(tree, "update", "server", config={"port": 0, "options": {"headers": [["x-new", "yes"]]}})
        await tree.drained()
        async with client.get("/") as response:
            assert response.headers["x-new"] == "yes"
        assert log == ["start old"]
        not_an_app = plugin(provides=[ASGI])(lambda ctx: ctx.provide(ASGI, "main:app"))
        assert "must be an ASGI app" in str(await refused(change(tree, "update", "app", not_an_app)))


async def test_a_port_that_is_taken_is_refused_with_no_stack_frame(serving):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with serving(app_row([])) as (tree, _):
            said = str(await refused(change(tree, "update", "server", config={"port": taken.getsockname()[1]})))
    assert "Stop the program that has that port" in said and "server.py" not in said


async def test_a_successor_takes_the_clients_over_and_none_of_them_fails(serving):
    class Launcher(Host):
        def opened(self, control):
            self.control = control

    old, new, answers = Launcher(), Launcher(), []

    async def hammer(url):
        async with aiohttp.ClientSession(url) as client:
            client._retry_connection = False
            while True:
                answers.append(await get(client))

    rows = [{"id": "app", "name": app_row([]), "config": {"value": "new"}}, SERVER]
    successor = Tree.open(rows, _host=new)
    async with anyio.create_task_group() as tasks:
        async with serving(app_row([]), _host=old) as (_, client):
            for _ in range(4):
                tasks.start_soon(hammer, client._base_url)
            await until(lambda: len(answers) > 20)
            new.sockets.update({name: sock.dup() for name, sock in old.control.listening().items()})
            await successor.__aenter__()
            await old.control.retire()
        served = len(answers)
        await until(lambda: len(answers) > served + 20)
        tasks.cancel_scope.cancel()
    await successor.__aexit__(None, None, None)
    assert set(answers) == {"old", "new"} and set(answers[served:]) == {"new"}


def router_row(path, answer, **options):
    router = APIRouter(**options)

    @router.get(path)
    async def endpoint(request: Request):
        return getattr(request.state, "name", answer)

    return plugin(lambda ctx: add_router(ctx, router))


async def test_routers_come_and_go_with_their_rows(serving):
    log = []
    async with serving("asgi-routers") as (tree, client):
        await add(tree, a=router_row("/a", "first"), b=router_row("/b", "b"))
        assert tree.rows()[-1].contributions == {ROUTERS: ("b",), "asgi/routes": ("GET /b",)}
        await change(tree, "update", "a", router_row("/a", "second"))
        await change(tree, "remove", "b")
        assert (await get(client, "/a"), await get(client, "/b")) == ("second", 404)
        assert list((await get(client, "/openapi.json"))["paths"]) == ["/a"]
        await add(tree, c=router_row("/c", "no state", lifespan=logged_lifespan(log, "c")))
        assert await get(client, "/c") == "c"
    assert log == ["start c", "stop c"]


async def test_a_bad_router_refuses_the_change(serving):
    unresolved = APIRouter()

    @unresolved.post("/orders")
    def order(body: "Typo"): ...  # noqa: F821

    async with serving("asgi-routers") as (tree, client):
        await add(tree, a=router_row("/a", "a"))
        for bad, cause in [
            (plugin(lambda ctx: add_router(ctx, FastAPI())), "takes a fastapi.APIRouter, and this is a FastAPI"),
            (plugin(lambda ctx: add_router(ctx, unresolved)), "Typo"),
            (router_row("/a", "b"), "'b' contributes 'GET /a' to 'asgi/routes', and so does 'a'"),
            (router_row("/b", "b", lifespan=logged_lifespan([], "bad")), "no database"),
        ]:
            assert cause in str(await refused(add(tree, b=bad)))
        assert await get(client, "/a") == "a"


async def test_the_routers_can_be_mounted_in_an_app_of_ones_own(serving):
    app = FastAPI()
    app.mount("/plugins", Routers())
    async with serving(plugin(provides=[ASGI])(lambda ctx: ctx.provide(ASGI, app))) as (tree, client):
        await add(tree, a=router_row("/a", "a"))
        assert await get(client, "/plugins/a") == "a"
