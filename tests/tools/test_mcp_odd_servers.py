"""Servers that restart, redirect, cut their streams or write what a strict reader refuses."""

import json
import sys

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from dsh_llm.seam import Image

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
TOOLS = [{"name": "t", "inputSchema": {"properties": []}}, {"name": "u", "inputSchema": {"properties": None}}]
ECHO = f"""
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        known = {{"initialize": {HELLO!r}, "tools/list": {{"tools": {TOOLS!r}}}}}.get(message["method"])
        result = json.dumps(known) if known else message["params"]["arguments"]["result"]
        line = '{{"jsonrpc":"2.0","id":%d,"result":%s}}\\n' % (message["id"], result)
        line = message["params"].get("arguments", {{}}).get("line", line).replace("ID", str(message["id"]))
        sys.stdout.buffer.write(line.encode("latin-1"))
        sys.stdout.flush()
"""


def text(words, data=None):
    return '{"content":[{"type":"text","text":"%s"}],"structuredContent":%s}' % (words, data or "null")  # noqa: UP031


@pytest.fixture
async def echo(bench):
    """The tools of a server that answers with the `result`, or the whole `line`, that it is given."""
    config = {"serverName": "s", "command": sys.executable, "args": ["-Sc", ECHO], "protocol": "legacy"}
    await bench.add("mcp", "mcp-client", config)
    return await bench.step()


async def test_every_reply_reaches_the_model_at_once(bench, echo):
    assert echo["mcp__s__u"].spec.parameters["properties"] == {}
    deep = "[" * 250 + "]" * 250
    expected = {
        text(r"snippet \ud83d"): "snippet \ufffd",
        text("caf\xe9"): "caf\ufffd",
        text("2 found", '{"items":["pear"]}'): '2 found\n{"items":["pear"]}',
        text(r"{\"a\": 1, \"b\": 2}", '{"b":2,"a":1}'): '{"a": 1, "b": 2}',
        text("deep", deep): f"deep\n{deep}",
        text("a\tb", "{}"): "a\tb",
        '{"toolResult":[1]}': "[1]",
        '{"content":[{"type":"json","data":{"a":1}}]}': '{"type":"json","data":{"a":1}}',
        '{"content":[{"name":"a","uri":"file:///a","description":"The log"}]}': "[a](file:///a): The log",
    }
    assert {sent: await bench.ok("mcp__s__t", result=sent) for sent in expected} == expected
    assert "not JSON" in await bench.error("mcp__s__t", result="[" * 5000)


async def test_an_answer_is_found_however_it_is_framed(bench, echo):
    answer = '{"jsonrpc":"2.0","id":ID,"result":' + text("done") + "}"
    for line in (
        answer.replace("ID", '"ID"'),
        answer.replace("ID", "ID.0"),
        f"Working...{answer}",
        '{"jsonrpc":"2.0","method":"notifications/message"}' + answer,
        f"Sending {answer[:50]}\n{answer}",
    ):
        assert await bench.ok("mcp__s__t", result="", line=line + "\n") == "done"
    assert "not an object" in await bench.error("mcp__s__t", result="", line='{"jsonrpc":"2.0","id":ID}\n')
    refusal = '{"id":ID,"error":{"message":"Invalid params","data":"path is required"}}\n'
    assert "path is required" in await bench.error("mcp__s__t", result="", line=refusal)


async def test_an_image_is_passed_on_as_providers_take_it(bench, echo):
    png = "iVBORw0KGgoAAAANSUhEUg=="
    for kind, data in (
        ("image/jpeg", png),
        ("png", f"data:image/png;base64,{png}"),
        ("image/png", f"{png[:4]}\n{png[4:]}"),
    ):
        result = json.dumps({"content": [{"type": "image", "mimeType": kind, "data": data}]})
        assert (await bench("mcp__s__t", result=result)).content == (Image("image/png", png),)


class Remote:
    """It redirects to a slash, pages by an empty cursor, and answers a call by `on_call`."""

    def __init__(self):
        self.session, self.calls, self.on_call, self.resumed = 0, 0, None, None
        self.turn_away = None

    async def __call__(self, request):
        if request.path == "/mcp":
            return web.Response(status=307, headers={"Location": "/mcp/"})
        if request.method != "POST":
            return (
                await self.stream(request, self.resumed)
                if request.headers.get("Last-Event-ID") == "7"
                else web.Response(status=405)
            )
        message = await request.json()
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        if message["method"] == "initialize":
            return web.json_response({**reply, "result": HELLO}, headers={"Mcp-Session-Id": str(self.session)})
        if request.headers["Mcp-Session-Id"] != str(self.session):
            return self.turn_away(reply)
        if message["method"] == "tools/list":
            page = {"tools": TOOLS[1:]} if "cursor" in message["params"] else {"tools": TOOLS[:1], "nextCursor": ""}
            return web.json_response({**reply, "result": page})
        if message["method"] != "tools/call":
            return web.Response(status=202)
        self.calls += 1
        answer = f"data: {json.dumps({**reply, 'result': json.loads(text('done'))})}\n\n"
        return await self.stream(request, *(self.on_call(message, answer) if self.on_call else [answer]))

    async def stream(self, request, *pieces):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for piece in pieces:
            await (response.write(piece.encode()) if isinstance(piece, str) else anyio.sleep(piece))
        return response


@pytest.fixture
async def remote(bench, monkeypatch):
    async with RawTestServer(remote := Remote()) as server:
        monkeypatch.setenv("HTTP_PROXY", "socks5://127.0.0.1:1")
        remote.config = {"serverName": "s", "transport": "streamable-http", "url": str(server.make_url("/mcp"))}
        remote.config |= {"protocol": "legacy", "reconnect": {"initialDelayMs": 10}}
        await bench.add("mcp", "mcp-client", remote.config)
        assert {"mcp__s__t", "mcp__s__u"} <= (await bench.step()).keys()
        yield remote


@pytest.mark.parametrize(
    "turn_away",
    [
        lambda reply: web.json_response({**reply, "id": None, "error": {"message": "Bad session"}}, status=400),
        lambda reply: web.json_response({**reply, "error": {"message": "No valid session ID provided"}}, status=400),
        lambda reply: web.Response(status=401, text="Unauthorized: Session not found"),
        lambda reply: web.Response(status=410),
    ],
)
async def test_a_call_that_a_restarted_server_turned_away_is_sent_again(bench, remote, turn_away):
    remote.session, remote.turn_away = remote.session + 1, turn_away
    assert (await bench.ok("mcp__s__t"), remote.calls) == ("done", 1)


async def test_a_keep_alive_that_is_not_json_is_passed_over(bench, remote):
    remote.on_call = lambda message, answer: ["event: ping\ndata: 12:00\n\n", answer]
    assert await bench.ok("mcp__s__t") == "done"


async def test_a_cut_stream_is_resumed_and_never_asked_for_twice(bench, remote):
    def cut(message, answer):
        remote.resumed = answer
        return ["id: 7\nretry: 10\ndata:\n\n", "id: 8\n" + answer[:20]]

    remote.on_call = cut
    assert (await bench.ok("mcp__s__t"), remote.calls) == ("done", 1)
    remote.on_call = lambda message, answer: [answer[:20]]
    assert "may have run" in await bench.error("mcp__s__t") and remote.calls == 2


async def test_progress_restarts_the_clock_up_to_a_ceiling(bench, remote):
    def endless(message, answer):
        token = str(message["params"]["_meta"]["progressToken"])  # as some servers give it back
        params = {"progressToken": token, "progress": 1}
        return [f"data: {json.dumps({'method': 'notifications/progress', 'params': params})}\n\n", 0.05] * 1000

    remote.on_call = endless
    await bench.update("mcp", config={**remote.config, "toolCallTimeoutMs": 1500, "maxToolCallMs": 2000})
    assert "still at work after maxToolCallMs" in await bench.error("mcp__s__t")
