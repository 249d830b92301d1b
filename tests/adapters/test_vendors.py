"""What the vendors' own SDKs do, and what a user is told when a vendor says no."""

import pytest

from dsh_adapters.hosts import vertex_host
from dsh_credentials.seam import child_environment
from dsh_llm.seam import ROUTES, Image, Message, RetryPolicy, ToolCall
from tests.adapters.wires import APIS, KEY, Answer, Server, at, saying, seam

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS


@pytest.mark.parametrize(
    ("provider", "key", "variable", "api", "path"),
    [
        ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", RESPONSES, "/gate/responses"),
        ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", MESSAGES, "/gate/v1/messages"),
        ("google", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", GOOGLE, "/gate/v1beta/models/m:"),
    ],
)
async def test_the_variables_of_a_vendors_sdk_apply(provider, key, variable, api, path, server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)  # if the variable were ignored, the request would still end here
    monkeypatch.setenv(key, KEY)
    monkeypatch.setenv(variable, f"{server.url}/gate")
    server.will(saying(api, "Hi"))
    async with seam({}) as llm:
        assert (await llm.ask(provider=provider)).error is None
        monkeypatch.setenv(variable, "gate.invalid")
        assert f"{variable} must be a URL" in str((await llm.ask(provider=provider)).error)
        with llm.tree.lease() as gen:
            assert key not in child_environment(gen)
    async with seam({provider: {"baseURL": f"{server.url}/row"}}) as llm:
        await llm.ask(provider=provider)
    by_variable, by_row = server.seen
    assert by_variable.path.startswith(path) and KEY in str(by_variable.headers) and by_row.path.startswith("/row/")


async def test_cloudflare_needs_its_account_too(server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)
    monkeypatch.setenv("CLOUDFLARE_API_KEY", KEY)
    monkeypatch.delenv("CLOUDFLARE_ACCOUNT_ID", raising=False)
    async with seam({}) as llm:
        with llm.tree.lease() as gen:
            assert not await gen.contributions(ROUTES)["cloudflare-workers-ai"].configured(gen)
        assert "Set CLOUDFLARE_ACCOUNT_ID" in str((await llm.ask(provider="cloudflare-workers-ai")).error)


@pytest.mark.parametrize("status", [403, 404])
async def test_a_token_that_github_will_not_exchange_is_sent_as_it_is(status, server, monkeypatch):
    monkeypatch.setenv("COPILOT_GITHUB_TOKEN", "gho_own_app")
    server.will(saying(CHAT, "Hi"))
    async with (
        Server().running() as github,
        seam({"github-copilot": {"baseURL": server.url, "tokenURL": github.url}}) as llm,
    ):
        github.will(Answer(b'{"message": "No"}', status))
        for _ in range(2):
            await llm.ask(provider="github-copilot")
    assert ([seen.headers["authorization"] for seen in server.seen], len(github.seen)) == (
        ["Bearer gho_own_app"] * 2,
        1,
    )


def test_vertex_has_hosts_of_another_form_for_its_multi_regions():
    assert list(map(vertex_host, ("global", "eu", "us-east5"))) == [
        "aiplatform.googleapis.com",
        "aiplatform.eu.rep.googleapis.com",
        "us-east5-aiplatform.googleapis.com",
    ]


@pytest.mark.parametrize(("model", "inside"), [("amazon.nova-pro-v1:0", True), ("meta.llama4-scout-v1:0", False)])
async def test_on_bedrock_only_some_models_take_an_image_inside_a_result(model, inside, server):
    server.will(saying(BEDROCK, "Hi"))
    called = Message("assistant", (ToolCall("p", "look", "{}"),))
    result = Message("tool", (Image("image/png", "aGk="),), tool_call_id="p")
    async with at(server, BEDROCK, defaultInput=["text", "image"]) as llm:
        await llm.ask(Message.user("Hi"), called, result, model=model)
    first, *beside = server.seen[0].body["messages"][-1]["content"]
    assert (len(first["toolResult"]["content"]), len(beside)) == ((2, 0) if inside else (1, 1))


@pytest.mark.parametrize(("model", "level"), [("gemini-4-hydrogen", "XHIGH"), ("gemini-3.8-flash", "HIGH")])
async def test_gemini_gets_its_highest_level_where_it_has_it(model, level, server):
    server.will(saying(GOOGLE, "Hi"))
    async with seam({"google": {"baseURL": server.url, "apiKeyEnv": "TEST_KEY"}}) as llm:
        await llm.ask(provider="google", model=model, reasoning_effort="xhigh")
    assert server.seen[0].body["generationConfig"]["thinkingConfig"]["thinkingLevel"] == level


@pytest.mark.parametrize(("status", "header", "retried"), [(500, "false", False), (409, "true", True)])
async def test_a_provider_may_say_whether_to_retry(status, header, retried, server):
    server.will(Answer(b'{"error": "No"}', status, {"x-should-retry": header}))
    async with at(server, MESSAGES) as llm:
        assert (RetryPolicy().delay((await llm.ask()).error, 1) is not None) == retried


@pytest.mark.parametrize(
    ("status", "headers", "words", "advice"),
    [
        (401, {}, "Bad key", "The key in TEST_KEY was refused. To replace it, run `dsh login TEST_KEY`."),
        (402, {}, "Pay", "Add credit"),
        (404, {}, "No such model", "`dsh models --ask test`"),
        (429, {"retry-after": "3600"}, "Slow", "Try again in 60 minutes"),
        (429, {}, "Please try again in 1m26.4s.", "Try again in 86 s"),
        (429, {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "3h"}, "Slow", "Try again in 3 hours"),
        (429, {}, "Slow", "does not say how long"),
    ],
)
async def test_an_error_says_what_to_do_next(status, headers, words, advice, server):
    server.will(Answer(b'{"error": "%s"}' % words.encode(), status, headers))
    async with at(server, CHAT) as llm:
        message = str((await llm.ask()).error)
    assert words in message and advice in message
