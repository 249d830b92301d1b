"""Who may connect, what the socket takes, and the inspector on a tree that has no agent."""

import re
import socket
import subprocess
from contextlib import AsyncExitStack

import aiohttp
import pytest

from dsh_core import CompositionError, Tree, plugin
from tests.support.harness import work
from tests.support.parts import DSH
from tests.support.web import Served, connected, serving

__all__ = ["work"]

APP = """\
- id: inspector
  name: app-web-inspector
  config: {hostnames: [box.example]}
- id: clock
  name: ./parts.py:clock
  config:
    zone: UTC
- id: greeter
  name: ./parts.py:greeter
"""
PARTS = """\
import os
from pydantic import BaseModel, SecretStr
from dsh_core import plugin

class Config(BaseModel):
    zone: str
    password: str = ""
    knock: SecretStr | None = None
    url: str = ""

@plugin(provides=["clock"], config=Config)
def clock(ctx, config):
    if config.zone == "Mars":
        raise ValueError(f"no such zone for {os.environ.get('CLOCK_API_KEY')}")
    ctx.provide("clock", config.zone)

@plugin(inject=["clock"])
def greeter(ctx):
    pass
"""


@pytest.fixture
async def tree(work, capsys):
    (work / "app.yml").write_text(APP)
    (work / "parts.py").write_text(PARTS)
    async with Tree.open(work / "app.yml", report=lambda report: None) as opened:
        yield opened


@pytest.fixture
def served(tree, capsys):
    return Served.announced(capsys.readouterr().err)


@pytest.fixture
async def page(served):
    async with connected(served) as client:
        yield client


async def fetch(served, path="/", method="GET", data=None, **headers):
    async with aiohttp.request(method, served.origin + path, headers=headers, data=data) as response:
        return response.status, await response.text(), response.headers


async def handshake(served, *protocols, origin=None, **headers):
    async with aiohttp.ClientSession() as http:
        try:
            async with http.ws_connect(f"{served.origin}/socket", protocols=protocols, origin=origin, headers=headers):
                return 101
        except aiohttp.WSServerHandshakeError as error:
            return error.status


async def edit(page, work, old, new):
    """Change the composition and press Reload. Gives the timeline's new entry."""
    (work / "app.yml").write_text(APP.replace(old, new))
    known = len(page.state["history"])
    taken = (await page.ask("reload"))["result"]
    await page.until(lambda: len(page.state["history"]) > known)
    assert taken == (page.state["history"][-1]["kind"] == "reload")
    return page.state["history"][-1]


def row(page, id):
    return next(row for row in page.state["rows"] if row["id"] == id)


async def test_the_socket_needs_the_token(served):
    assert served.origin.startswith("http://127.0.0.1:")
    assert await handshake(served, "dsh", served.token, origin=served.origin) == 101
    for wrong in [], ["dsh"], ["dsh", served.token[:-1]], ["dsh", served.token + "x"], ["dsh", "clé"]:
        assert await handshake(served, *wrong, origin=served.origin) == 401


async def test_the_token_is_no_use_from_another_origin(served):
    for origin in None, "null", "http://other.example", "http://127.0.0.1:1", f"{served.origin}.other.example":
        assert await handshake(served, "dsh", served.token, origin=origin) == 403
    assert (await fetch(served, Origin="http://other.example"))[0] == 403


async def test_only_loopback_and_listed_host_names_are_served(served):
    for host in "localhost:9000", "[::1]:80", "127.0.0.1", "BOX.example:443":
        assert (await fetch(served, Host=host))[0] == 200
    for host in "other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.1", "a@localhost", "":
        status, text, _ = await fetch(served, Host=host)
        assert status == 403 and "hostnames" in text
    rebound = {"origin": "http://other.example", "Host": "other.example"}
    assert await handshake(served, "dsh", served.token, **rebound) == 403


async def test_only_the_static_files_are_served_and_they_hold_no_token(served):
    _, index, headers = await fetch(served)
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    for name in ["", *re.findall(r'(?:src|href)="(.+?)"', index)]:
        status, text, _ = await fetch(served, f"/{name}")
        assert status == 200 and served.token not in text
    for path in "/..%2fchat.py", "/app.yml", "/static/app.js", "/%00":
        assert (await fetch(served, path))[0] == 404
    assert (await fetch(served, method="POST"))[0] == 405
    assert (await fetch(served, data=b"body"))[0] == 413


async def test_a_bad_frame_gets_an_error_and_the_connection_lives(page):
    for frame, complaint in {
        "{": "not JSON",
        b"\xff\x00": "not JSON",
        "[" * 100_000: "not JSON",
        '{"id": NaN, "do": "reload"}': "not JSON",
        "[]": "is an object",
        '{"do": "reload"}': "is an object",
        '{"id": 1, "do": "send", "text": "Hi"}': "no command 'send'. The commands are: reload.",
        '{"id": 1, "do": "reload", "approve": "yes"}': "approve: Input should be a valid boolean",
        '{"id": 1, "do": "reload", "force": true}': "force: Unexpected",
        '{"id": 1, "do": "reload", "page": 1}': "page: ",
    }.items():
        await (page.socket.send_str if isinstance(frame, str) else page.socket.send_bytes)(frame)
        assert complaint in (await page.reply())["error"]
    assert await page.ask("reload") == {"id": 1, "result": True}


async def test_an_oversized_frame_closes_only_its_own_connection(served, page):
    async with connected(served) as other:
        await other.socket.send_str("x" * (2**20 + 1))
        async for _ in other.socket:
            pass
        assert other.socket.closed
    assert (await page.ask("reload"))["result"]


async def test_open_pages_are_limited(served):
    async with AsyncExitStack() as stack:
        for _ in range(32):
            await stack.enter_async_context(connected(served))
        assert await handshake(served, "dsh", served.token, origin=served.origin) == 503


async def test_rows_show_their_needs_and_the_line_of_each_value(page):
    assert page.state["chat"] is False
    assert (row(page, "greeter")["providers"], row(page, "greeter")["where"]) == (["clock"], "app.yml:8")
    assert row(page, "clock")["values"] == [{"key": "config.zone", "text": '"UTC"', "where": "app.yml:7"}]


async def test_the_timeline_shows_what_changed_and_who_holds_the_old(tree, page, work):
    with tree.lease():
        entry = await edit(page, work, "UTC", "CET")
        assert (entry["generation"], entry["started"]) == (2, ["clock", "greeter"])
        assert entry["changes"] == [{"row": "clock", "key": "config.zone", "old": '"UTC"', "new": '"CET"'}]
        assert {old["id"] for old in page.state["draining"]} == {"clock", "greeter"}
        assert all("lease on generation 1" in old["holders"][0] for old in page.state["draining"])
    await page.until(lambda: not page.state["draining"])


async def test_a_refused_edit_says_why_with_short_paths(page, work):
    entry = await edit(page, work, "UTC", "Mars")
    [problem] = entry["problems"]
    assert (entry["kind"], problem["where"], page.state["generation"]) == ("refused", "app.yml:4", 1)
    assert "no such zone" in problem["message"] and 'File "parts.py", line 14' in problem["message"]
    (work / "parts.py").write_text(PARTS.replace("no such zone", "unknown zone"))
    await edit(page, work, "UTC", "Mars")
    assert "unknown zone" in page.heard and str(work) not in page.heard


async def test_secrets_never_reach_the_page(page, work, monkeypatch):
    monkeypatch.setenv("CLOCK_API_KEY", "hush-variable")
    kinds = [
        (await edit(page, work, "zone: UTC", "\n    ".join(lines)))["kind"]
        for lines in (
            ["zone: UTC", "password: hush-named", "knock: hush-typed", "url: https://me:hush-url@db.example/"],
            ["zone: !env CLOCK_API_KEY", "password: hush-changed"],
            ["zone: Mars"],
            ["password: hush-beside-a-missing-key"],
            ["zone: UTC", "password: [hush-wrong-type]", "knock: [hush-wrong-typed]"],
            ["zone: UTC", "pasword: hush-under-a-typo"],
            ["zone: UTC", 'password: "hush-bad-yaml" x'],
        )
    ]
    assert kinds == ["reload"] * 2 + ["refused"] * 5
    assert "no such zone for ***" in page.heard and "db.example" in page.heard
    assert "hush" not in page.heard


async def test_the_page_stays_connected_when_the_inspector_itself_restarts(served, page, work):
    assert (await edit(page, work, "box.example", "new.example"))["started"] == ["inspector"]
    assert [(await fetch(served, Host=host))[0] for host in ("box.example", "new.example")] == [403, 200]


async def test_a_page_that_outlasts_the_tree_is_told_so_and_nothing_is_logged(capsys, caplog):
    @plugin(inject=["web-hub"])
    def slow_to_go(ctx):
        ctx.effect(lambda: page.until(lambda: page.state["off"]))

    async with AsyncExitStack() as stack, Tree.open([{"name": "app-web-inspector"}, {"name": slow_to_go}]):
        page = await stack.enter_async_context(connected(Served.announced(capsys.readouterr().err)))
    assert page.state["off"] == "dsh is stopping." and not caplog.text


async def test_moving_to_a_port_in_use_is_refused(tree):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(CompositionError, match="already in use"):
        async with tree.edit() as change:
            change.update("inspector", config={"port": taken.getsockname()[1]})


def test_a_port_in_use_or_out_of_range_is_one_clear_line(work):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = subprocess.run([DSH, "web", "--port", port], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert f"port {port}: Address already in use. Choose another" in line
    done = subprocess.run([DSH, "web", "--port", "65536"], capture_output=True, text=True)
    assert done.returncode == 2 and "0 to 65535" in done.stderr


async def test_the_command_prints_an_address_that_works_even_with_no_model(work):
    with serving("web", cwd=work) as served:
        async with connected(served) as page:
            assert "DEEPSEEK_API_KEY" in (await page.ask("choices"))["result"]["problem"]
    assert served.process.returncode == 130
