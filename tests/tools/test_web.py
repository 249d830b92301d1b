from contextlib import asynccontextmanager
from ipaddress import ip_network

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from dsh_core import plugin
from dsh_credentials.seam import CREDENTIALS
from dsh_tools._fetch import reachable

LOOPBACK = {"allowPrivate": ["127.0.0.1"]}
NOT_PUBLIC = """0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.16.0.1 192.0.0.192 192.168.1.1 224.0.0.1
255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1:: fc00::1 fe80::1%2 fec0::1 ff0e::1"""
PAGE = """<html><head><title>T</title><style>p {}</style></head><body><h2>Café &amp; co</h2>
<p>See <a href="/more">this
  page</a>.<script>alert("<p>")</script><ul><li>one<li><code>two</code></ul><pre>if x:
    y &lt; 1</pre>"""


@asynccontextmanager
async def serve(answer):
    """A loopback server's address, and the requests that it has had."""
    seen = []

    async def handle(request):
        seen.append((request, await request.read()))
        return answer(request) if answer else await anyio.sleep_forever()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}", seen


def redirect(target):
    return web.Response(status=302, headers={"Location": target})


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_addresses_that_are_not_public(address):
    assert not reachable(address)


def test_addresses_that_are_public_or_allowed():
    assert all(map(reachable, ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34"]))
    allowed = [ip_network("10.0.0.0/24")]
    assert reachable("::ffff:10.0.0.7", allowed) and not reachable("10.0.1.7", allowed)


async def test_loopback_is_refused_by_address_and_by_name(bench):
    async with serve(lambda request: web.Response(text="secret")) as (url, seen):
        for host in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
            assert "allowPrivate" in await bench.error("web_fetch", url=url.replace("127.0.0.1", host))
        assert not seen


async def test_only_plain_web_urls_are_taken(bench):
    async with serve(lambda request: web.Response()) as (url, seen):
        await bench.update("tool-web", config=LOOPBACK)
        for bad in (f"file://{bench.cwd}", url.replace("//", "//me:pw@"), "nonsense", "http://[", "http://"):
            assert "URL" in await bench.error("web_fetch", url=bad)
        assert not seen


async def test_a_page_becomes_text(bench):
    await bench.update("tool-web", config=LOOPBACK)
    page = {"body": PAGE.encode("latin-1"), "content_type": "text/html", "charset": "latin-1"}
    async with serve(lambda r: web.Response(**page) if r.path_qs == "/new?a=1" else redirect("new?a=1")) as (url, _):
        head, text = (await bench.ok("web_fetch", url=url)).split("\n\n", 1)
    assert head.startswith(f"{url}/new?a=1\n")
    assert text == f"T\n\n## Café & co\n\nSee [this page]({url}/more).\n\n- one\n- `two`\n\n```\nif x:\n    y < 1\n```"


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/html", '<meta charset="Shift_JIS"><p>日本語①'.encode("cp932"), "日本語①"),
        ("text/html", b'<meta http-equiv="Content-Type" content="text/html; charset=windows-1251">\xc4\xe0', "Да"),
        ("text/html; charset=utf-8", '<meta charset="latin-1"><p>é'.encode(), "é"),
        ("text/html; charset=iso-8859-1", b"<p>\x80 5", "€ 5"),
        ("text/html; charset=utf8mb4", "<p>é".encode(), "é"),
        ("text/plain; charset=odd", b"\xe9t\xe9", "été"),
        ("text/plain", "é".encode("utf-16"), "é"),
        ("text/html", b'<head><link rel="canonical" href="/a"></head><p>10<sup>6</sup>', "10<sup>6</sup>"),
        ("text/html", b"<hr><p>a<hr><p>b", "---\n\na\n\n---\n\nb"),
        ("text/html", b'<div id="root"></div><script>go()</script>', "[the page has no text; it may need JavaScript]"),
    ],
)
async def test_pages_as_servers_really_send_them(bench, kind, body, text):
    await bench.update("tool-web", config=LOOPBACK)
    async with serve(lambda request: web.Response(body=body, headers={"Content-Type": kind})) as (url, _):
        assert (await bench("web_fetch", url=url)).value["text"] == text


async def test_a_redirect_to_another_site_is_handed_back(bench):
    await bench.update("tool-web", config=LOOPBACK)
    async with serve(lambda r: web.Response()) as (other, seen), serve(lambda r: redirect(other)) as (url, _):
        assert f"fetch {other}" in await bench.ok("web_fetch", url=url)
        assert not seen


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda r: redirect("/again"), "more than 5 times"),
        (lambda r: redirect("file:///absent"), "Only http"),
        (lambda r: web.Response(status=404, text="gone"), "HTTP 404.\ngone"),
        (lambda r: web.Response(body=b"\0\1", content_type="image/png"), "image/png, not text"),
        (lambda r: web.Response(body=b"\0\1", content_type="image/png", charset="utf-8"), "image/png, not text"),
        (lambda r: web.Response(text="z" * 5000), f"\n{'z' * 100}\n[cut at 100 bytes]"),
    ],
)
async def test_awkward_answers(bench, answer, words):
    await bench.update("tool-web", config={**LOOPBACK, "maxBytes": 100})
    async with serve(answer) as (url, _):
        assert words in (await bench("web_fetch", url=url)).text


async def test_a_silent_server_times_out(bench):
    await bench.update("tool-web", config={**LOOPBACK, "timeoutMs": 100})
    async with serve(None) as (url, _):
        assert "within 100 ms" in await bench.error("web_fetch", url=url)


async def test_the_network_switch_holds(bench):
    await bench.update("tool-web", config=LOOPBACK)
    await bench.update("sandbox-policy", config={"network": False})
    async with serve(lambda request: web.Response()) as (url, seen):
        await bench.update("web-search-deepseek", config={"baseURL": url})
        assert "switched off" in await bench.error("web_fetch", url=url)
        assert "switched off" in await bench.error("web_search", queries=["a"])
        assert not seen


class Keys:
    async def resolve(self, name):
        return {"DEEPSEEK_API_KEY": "sk-hunter2"}.get(name)


async def test_search(bench):
    page = {"type": "web_search_result", "url": "https://a.example/", "title": "A"}
    found = [
        {"type": "web_search_tool_result", "content": [page, page]},
        {"type": "web_search_tool_result", "content": [{"error_code": "max_uses_exceeded"}]},
        {"type": "text", "text": "So.", "citations": [{"url": page["url"], "cited_text": "Quoted."}]},
    ]
    answers = [web.json_response({"content": found}), web.Response(status=401, text="Bad key sk-hunter2")]
    async with serve(lambda request: answers.pop(0)) as (url, seen):
        await bench.update("web-search-deepseek", config={"baseURL": f"{url}/v1"})
        assert "DEEPSEEK_API_KEY" in await bench.error("web_search", queries=["soup"])
        await bench.add("keys", plugin(provides=[CREDENTIALS])(lambda ctx: ctx.provide(CREDENTIALS, Keys())))
        text = await bench.ok("web_search", queries=["soup"])
        assert text.endswith("\n## soup\n- [A](https://a.example/) Quoted.")
        assert (await bench.error("web_search", queries=["soup"])).endswith("HTTP 401: Bad key ***")
    request, body = seen[0]
    assert (request.path, request.headers["x-api-key"], b"soup" in body) == ("/v1/messages", "sk-hunter2", True)
    await bench.update("web-search-deepseek", disabled=True)
    assert "web_search" not in bench.tools
