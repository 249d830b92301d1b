"""A tree inside someone's ASGI app."""

from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from fastapi import FastAPI, Request, WebSocket
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from dsh_core import CompositionError, ContextError, Service, plugin
from dsh_core.asgi import TreeMiddleware, depends, generation_of, lifespan
from tests.support.kernel import change, recorder

WORD = Service[str]("word")


def make_app(log, **options):
    app = FastAPI(**options)
    app.add_middleware(TreeMiddleware, layers=[[{"id": "a", "name": recorder(log, "old", provides=[WORD])}]])

    @app.get("/")
    def read(word: Annotated[str, depends(WORD)]):
        return word

    @app.get("/stream")
    async def stream(request: Request):
        async def chunks():
            await change(request.state.tree, "update", "a", recorder(log, "new", provides=[WORD]))
            yield f"{generation_of(request)[WORD]} {log}"

        return StreamingResponse(chunks())

    @app.websocket("/socket")
    async def talk(socket: WebSocket):
        await socket.accept()
        async for _ in socket.iter_text():
            await socket.send_text(generation_of(socket)[WORD])

    return app


def test_a_response_and_a_websocket_keep_their_generation_to_the_end():
    log = []
    with TestClient(make_app(log)) as client, client.websocket_connect("/socket") as socket:
        assert client.get("/stream").text == "old ['+old', '+new']"
        socket.send_text("?")
        assert (socket.receive_text(), client.get("/").json()) == ("old", "new")
        assert "-old" not in log
    assert sorted(log[2:]) == ["-new", "-old"]


def test_the_apps_lifespan_runs_inside_the_trees():
    log = []

    @asynccontextmanager
    async def own(app):
        log.append("app starts")
        yield {"own": "state"}
        log.append("app stops")

    with TestClient(make_app(log, lifespan=own)) as client:
        assert client.app_state.keys() == {"own", "tree"}
    assert log == ["+old", "app starts", "app stops", "-old"]


def test_a_failed_start_of_either_is_the_servers_to_show():
    log = []

    @asynccontextmanager
    async def broken(app):
        raise OSError("no database")
        yield

    with pytest.raises(OSError, match="no database"), TestClient(make_app(log, lifespan=broken)):
        pass
    assert log == ["+old", "-old"]
    rows = [{"id": "a", "name": plugin(lambda ctx: 1 / 0)}]
    with pytest.raises(CompositionError, match="'a' failed"), TestClient(TreeMiddleware(FastAPI(), [rows])):
        pass


def test_a_service_can_be_overridden_like_any_dependency():
    app = make_app([])
    app.dependency_overrides[depends(WORD).dependency] = lambda: "fake"
    with TestClient(app) as client:
        assert client.get("/").json() == "fake"
        assert "parameters" not in client.get("/openapi.json").json()["paths"]["/"]["get"]


def test_mistakes_say_what_to_write():
    with pytest.raises(ContextError, match="with TestClient"):
        TestClient(make_app([])).get("/")
    with pytest.raises(TypeError, match=r"layers=\['app.yml'\]"):
        TreeMiddleware(FastAPI(), "app.yml")
    with pytest.raises(ContextError, match="Add TreeMiddleware"):
        generation_of({})


async def raises(scope, receive, send):
    raise ValueError("Only HTTP is served here.")


async def answers_anything(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200})


@pytest.mark.parametrize("app", [raises, answers_anything])
async def test_an_app_with_no_lifespan_is_let_be(app):
    async with lifespan(app) as state:
        assert state == {}


async def test_middleware_that_cannot_be_built_is_a_failed_start():
    app = FastAPI()
    app.add_middleware(TreeMiddleware, laters=[])
    with pytest.raises(TypeError, match="layers"):
        async with lifespan(app):
            pass
