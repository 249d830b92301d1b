"""Connections, redirects, proxies, certificates, and what an error says."""

import socket
import ssl
import subprocess
import traceback

import pytest

from tests.adapters.wires import APIS, KEY, Answer, Server, at, saying, seam
from tests.support.parts import program

CHAT = APIS[0]


@pytest.mark.parametrize("api", APIS)
async def test_one_connection_serves_many_calls_and_outlives_an_edit(api, server):
    server.will(saying(api, "Hi"))
    async with at(server, api) as llm:
        await llm.ask()
        async with llm.tree.edit() as edit:
            config = {"providers": {"test": {"api": api, "baseURL": f"{server.url}/new"}}}
            edit.update("llm-providers", config=config)
        await llm.ask()
    assert (server.connections, server.seen[1].path[:5]) == (1, "/new/")


async def test_a_kept_connection_that_the_server_dropped_is_replaced_but_a_new_one_is_not(server):
    dropped = Answer(status=0, end="cut")
    server.will(saying(CHAT, "One"), dropped, saying(CHAT, "Two"), dropped)
    async with at(server, CHAT) as llm:
        one, two, three = [await llm.ask() for _ in range(3)]
    assert (one.message.text, two.message.text, three.error.code, len(server.seen)) == ("One", "Two", "TRANSPORT", 5)


@pytest.mark.parametrize("status", [302, 307, 308])
async def test_a_redirect_to_another_origin_is_not_followed(status, server):
    async with Server().running() as other, at(server, APIS[1]) as llm:
        server.will(Answer(status=status, headers={"location": f"{other.url}/v1/messages"}))
        error = (await llm.ask()).error
    assert (error.code, error.status, other.connections) == ("INVALID_REQUEST", status, 0)
    assert other.url in str(error)


async def test_a_redirect_within_the_origin_is_followed_a_few_times(server):
    moved = Answer(status=307, headers={"location": "/moved"})
    server.will(moved, saying(CHAT, "Here"), moved)
    async with at(server, CHAT) as llm:
        assert (await llm.ask()).message.text == "Here"
        assert "in a row" in str((await llm.ask()).error)
    assert (server.seen[1].path, server.seen[1].raw) == ("/moved", server.seen[0].raw)


async def test_a_proxy_is_used_except_for_loopback(server, monkeypatch):
    server.will(saying(CHAT, "Hi"))
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//me:pw@"))
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")
    async with seam({"far": {"baseURL": "http://model.invalid/v1"}, "near": {"baseURL": server.url}}) as llm:
        await llm.ask(provider="far")
        await llm.ask(provider="near")
    far, near = server.seen
    assert (far.path, far.headers["proxy-authorization"]) == (
        "http://model.invalid/v1/chat/completions",
        "Basic bWU6cHc=",
    )
    assert near.path == "/chat/completions" and "proxy-authorization" not in near.headers


async def test_a_private_ca_is_trusted_only_where_it_is_named(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *options.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    async with Server().running(context) as server:
        server.will(saying(CHAT, "Hi"))
        files = {"named": str(cert), "unnamed": None, "wrong": str(key)}
        async with seam({name: {"baseURL": server.url, "caFile": file} for name, file in files.items()}) as llm:
            named, unnamed, wrong = [await llm.ask(provider=name) for name in files]
    assert named.message.text == "Hi"
    assert "caFile" in str(unnamed.error) and "PEM" in str(wrong.error)


async def test_a_refused_connection_names_the_address_and_keeps_its_cause():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unused.getsockname())
        async with seam({"test": {"baseURL": f"http://{address}"}}) as llm:
            error = (await llm.ask()).error
    assert error.code == "TRANSPORT" and address in str(error) and isinstance(error.__cause__, OSError)


async def test_an_error_keeps_the_providers_words_but_not_the_key(server):
    body = b'{"error": {"message": "Slow down, %s\\u001b[2J"}}' % KEY.encode()
    server.will(Answer(body, 429, {"retry-after": "7", "x-request-id": "req_1"}))
    async with at(server, CHAT) as llm:
        error = (await llm.ask()).error
    assert (error.code, error.status, error.request_id, error.retry_after) == ("RATE_LIMIT", 429, "req_1", 7)
    assert str(error) == "test: HTTP 429: Slow down, [key] [2J"
    assert KEY not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, b"", 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, b"", 0),
        ({"retry-after": "soon"}, b"", None),
        ({}, b'[{"error": {"details": [{"retryDelay": "48s"}]}}]', 48),
    ],
)
async def test_the_wait_that_a_provider_asks_for(headers, body, wait, server):
    server.will(Answer(body, 429, headers))
    async with at(server, CHAT) as llm:
        assert (await llm.ask()).error.retry_after == wait


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"errors": [{"message": "Why", "code": 5006}], "success": false}', "Why"),
        ('{"code": 20015, "msg": "Why"}', "Why"),
        ('{"error": true, "reason": "Why"}', "Why"),
        ('{"error": "Bad Request", "message": "Why"}', "Bad Request: Why"),
        ('{"error": {"message": "Param Incorrect", "param": "Why it is"}}', "Param Incorrect: Why it is"),
        ('{"fault": "Why"}', '{"fault": "Why"}'),
    ],
)
async def test_an_explanation_is_found_wherever_it_is_and_is_no_overflow(body, words, server):
    server.will(Answer(body.encode(), 400))
    async with at(server, CHAT) as llm:
        error = (await llm.ask()).error
    assert (error.code, str(error)) == ("INVALID_REQUEST", f"test: HTTP 400: {words}")


async def test_a_refusal_whose_body_is_cut_is_no_overflow(server):
    server.will(Answer(b"", 400, end="cut"))
    async with at(server, CHAT) as llm:
        assert (await llm.ask()).error.code == "INVALID_REQUEST"


OVERFLOWS = [
    "This model's maximum prompt length is 131072",
    "Please reduce the length of the messages",
    "The input is longer than the model's context length",
    "prompt token count of 9 exceeds the limit of 8",
    "Your request exceeded model token limit",
    "Range of input length should be [1, 8]",
    "Prompt too long",
    "Input is too long for requested model.",
    "total tokens exceeds the model's max of 4096",
    "exceeds the maximum number of input tokens",
    "max_tokens must be at least 1, got -53.",
    "输入内容超过模型最大长度",
]
ERRORS = [
    *((400, f'{{"error": "{words}"}}', "CONTEXT_WINDOW_EXCEEDED") for words in OVERFLOWS),
    (400, '{"error": {"type": "too_many_prompt_tokens", "code": 400}}', "CONTEXT_WINDOW_EXCEEDED"),
    (400, "", "CONTEXT_WINDOW_EXCEEDED"),
    (413, "", "CONTEXT_WINDOW_EXCEEDED"),
    (429, '{"message": "Too many input tokens, please wait"}', "RATE_LIMIT"),
    (429, '{"error": {"code": "insufficient_quota"}}', "QUOTA_EXCEEDED"),
    (402, '{"error": {"message": "Pay"}}', "QUOTA_EXCEEDED"),
    (429, '{"error": {"code": "1113", "message": "余额不足"}}', "QUOTA_EXCEEDED"),
    (403, '{"error": {"message": "Key limit exceeded"}}', "QUOTA_EXCEEDED"),
    (400, '{"error": {"message": "Your credit balance is too low"}}', "QUOTA_EXCEEDED"),
    (400, '{"error": "Incorrect API key provided"}', "AUTH"),
    (400, '{"error": {"message": "Model Not Exist"}}', "UNKNOWN_MODEL"),
    (400, '{"object": "error", "message": "Invalid model: x"}', "UNKNOWN_MODEL"),
    (400, '{"error": {"message": "x is not a valid model ID"}}', "UNKNOWN_MODEL"),
    (404, "Not Found", "INVALID_REQUEST"),
    (422, '{"detail": [{"msg": "Field required"}]}', "INVALID_REQUEST"),
    (408, "", "TIMEOUT"),
    (529, '{"error": {"type": "overloaded_error"}}', "SERVER"),
    (200, '{"error": {"code": 401, "message": "No"}}', "AUTH"),
]


async def test_errors_are_classified_from_status_and_body(server):
    server.will(*(Answer(body.encode(), status) for status, body, _ in ERRORS))
    async with at(server, CHAT) as llm:
        assert [(status, body, (await llm.ask()).error.code) for status, body, _ in ERRORS] == ERRORS
