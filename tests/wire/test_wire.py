"""Proxies, guards and event framing, which every user of the wire shares."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from dsh_wire.seam import EventReader, Http, WireError
from dsh_wire.seam._environment import proxy_for


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        ("10.1.2.3", True),
        ("11.1.2.3", False),
        ("fd00::1", True),
        ("api.inner.example", True),
        ("outer.example", False),
        ("app.localhost", True),
        ("::ffff:127.0.0.1", True),
    ],
)
def test_which_hosts_pass_the_proxy_by(monkeypatch, host, direct):
    monkeypatch.setenv("https_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "10.0.0.0/8, .inner.example,fd00::/8")
    assert proxy_for("https", host, 443) == (None if direct else "http://127.0.0.1:3128")


async def test_a_guard_sees_the_address_before_any_connection():
    seen = []

    async def answer(request):
        seen.append(request.path)
        return web.Response()

    async with RawTestServer(answer) as server, Http(allow=lambda address: address != "127.0.0.1") as http:
        with pytest.raises(WireError) as refused:
            await http.request("GET", str(server.make_url("/?key=hunter2")))
    assert (refused.value.kind, seen) == ("forbidden", []) and "hunter2" not in str(refused.value)


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_events_are_the_same_wherever_the_stream_is_split(end):
    first = b'\xef\xbb\xbfid: 1\ndata: {"a":\ndata: "\xc3\xa9"}\n\n'
    body = (first + b': hi\nretry: 50\ndata: "\\ud83d"\nid: 2\n\nid: 3\ndata: {').replace(b"\n", end)
    for at in range(1, len(body)):
        events = []
        reader = EventReader(events.append)
        reader.feed(body[:at])
        reader.feed(body[at:])
        reader.eof()
        assert (events, reader.last_id, reader.retry) == ([{"a": "é"}, "\ufffd"], "2", 0.05)
