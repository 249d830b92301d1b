"""What a row's config and a request's options become on the wire."""

import subprocess
import sys

import pytest

from dsh_core import CompositionError
from dsh_llm.seam import ROUTES, Message, Text, ToolAddition, ToolRemoval, ToolSpec
from tests.adapters.wires import APIS, KEY, at, saying, seam

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS
TOOL = ToolSpec("read", "Read.", {"type": "object", "properties": {"const": {"const": "x"}}})
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
EXTRA, THINKING = "additionalModelRequestFields", "generationConfig"


async def sent(server, api, settings=None, *messages, **options):
    server.will(saying(api, "Hi"))
    async with at(server, api, **settings or {}) as llm:
        assert (await llm.ask(*messages, **options)).error is None
    return server.seen[-1].body


@pytest.mark.parametrize(
    ("api", "model", "effort", "expected"),
    [
        (
            MESSAGES,
            "claude-haiku-4-5",
            "medium",
            {"thinking": {"type": "enabled", "budget_tokens": 8192}, "temperature": None},
        ),
        (
            MESSAGES,
            "claude-sonnet-4-20250514",
            "max",
            {"thinking": {"type": "enabled", "budget_tokens": 31744}, "max_tokens": 32768},
        ),
        (MESSAGES, "claude-sonnet-4-6", "minimal", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        (MESSAGES, "claude-sonnet-4-6", "off", {"thinking": {"type": "disabled"}, "temperature": 0}),
        (MESSAGES, "claude-opus-4-7", None, {"thinking": None, "temperature": None}),
        (
            MESSAGES,
            "claude-opus-5-5",
            "xhigh",
            {"thinking": {**ADAPTIVE, "block_binding": {"prefix_mismatch_behavior": "drop_block"}}},
        ),
        (MESSAGES, "claude-sonnet-5", None, {"thinking": ADAPTIVE}),
        (CHAT, "m", "low", {"reasoning_effort": "low", "temperature": 0}),
        (CHAT, "m", None, {"reasoning_effort": None, "max_tokens": None, "store": None}),
        (
            RESPONSES,
            "m",
            "high",
            {"reasoning": {"effort": "high", "summary": "auto"}, "include": ["reasoning.encrypted_content"]},
        ),
        (RESPONSES, "m", "off", {"reasoning": {"effort": "none"}, "include": None, "temperature": 0}),
        (
            GOOGLE,
            "gemini-2.5-flash",
            "max",
            {THINKING: {"temperature": 0, "thinkingConfig": {"includeThoughts": True, "thinkingBudget": 24576}}},
        ),
        (
            GOOGLE,
            "gemini-3-pro",
            "off",
            {THINKING: {"temperature": 0, "thinkingConfig": {"includeThoughts": False, "thinkingLevel": "LOW"}}},
        ),
        (
            BEDROCK,
            "us.anthropic.claude-opus-4-6-v1",
            "high",
            {EXTRA: {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}},
        ),
        (BEDROCK, "openai.gpt-oss-120b-1:0", "low", {EXTRA: {"reasoning_effort": "low"}}),
        (BEDROCK, "openai.gpt-5", "minimal", {EXTRA: {"reasoning": {"effort": "low"}}}),
        (BEDROCK, "us.xai.grok-4.7", "low", {EXTRA: None}),
        (
            BEDROCK,
            "amazon.nova-2-lite-v1:0",
            "max",
            {EXTRA: {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "high"}}},
        ),
    ],
)
async def test_reasoning_controls(api, model, effort, expected, server):
    body = await sent(server, api, model=model, reasoning_effort=effort, temperature=0)
    assert {key: body.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("form", "effort", "expected"),
    [
        ("deepseek", "high", {"thinking": {"type": "enabled"}, "reasoning_effort": "high"}),
        ("deepseek", "off", {"thinking": {"type": "disabled"}}),
        ("openrouter", "off", {"reasoning": {"effort": "none"}}),
        ("together", "off", {"reasoning": {"enabled": False}}),
        ("qwen", "off", {"enable_thinking": False}),
        ("qwen-chat-template", "off", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
async def test_each_dialect_switches_reasoning_its_own_way(form, effort, expected, server):
    body = await sent(
        server, CHAT, {"reasoning": effort, "compat": {"thinkingFormat": form, "supportsUsageInStreaming": False}}
    )
    assert body == {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}], **expected}


async def test_a_model_entry_beats_its_provider(server):
    model = {
        "id": "m",
        "maxTokens": 99,
        "reasoningEfforts": {"off": None, "high": "ultra"},
        "compat": {"supportsStore": True},
    }
    compat = {"maxTokensField": "max_completion_tokens", "supportsDeveloperRole": True, "supportsStore": False}
    history = (Message("system", (Text("Two."),)), Message.user("Hi"))
    body = await sent(
        server,
        CHAT,
        {"models": [model], "compat": compat},
        *history,
        system="One.",
        reasoning_effort="low",
        stop=("END",),
    )
    assert (body["max_completion_tokens"], body["reasoning_effort"], body["store"], body["stop"]) == (
        99,
        "ultra",
        False,
        ["END"],
    )
    assert body["messages"][0] == {"role": "developer", "content": "One.\n\nTwo."}


async def test_a_model_that_does_not_reason_is_not_asked_to(server):
    body = await sent(server, CHAT, {"models": [{"id": "m", "reasoningEfforts": False}]}, reasoning_effort="high")
    assert "reasoning_effort" not in body


@pytest.mark.parametrize(
    ("api", "compat", "mark", "count"),
    [
        (MESSAGES, {}, b"cache_control", 3),
        (BEDROCK, {}, b"cachePoint", 2),
        (CHAT, {"cacheControlFormat": "anthropic"}, b"cache_control", 2),
        (RESPONSES, {"supportsPromptCacheKey": True}, b'"prompt_cache_key":"s1"', 1),
    ],
)
async def test_caching_is_on_unless_turned_off(api, compat, mark, count, server):
    for retention in ({}, {"cacheRetention": "none"}, {"cacheRetention": "long"}):
        await sent(
            server,
            api,
            {"compat": compat, **retention},
            model="claude-sonnet-4-5",
            system="S",
            tools=(TOOL,),
            session_id="s1",
        )
    assert [seen.raw.count(mark) for seen in server.seen] == [count, 0, count]
    assert [b'"1h"' in seen.raw or b'"24h"' in seen.raw for seen in server.seen] == [False, False, True]


async def test_a_recent_gpt_is_asked_for_no_retention(server):
    settings = {"compat": {"supportsPromptCacheKey": True}, "cacheRetention": "long"}
    assert "prompt_cache_retention" not in await sent(server, RESPONSES, settings, model="gpt-6.2-sol")


async def test_openrouter_lets_a_recent_claude_drop_stale_thinking(server):
    server.will(saying(MESSAGES, "Hi"))
    async with seam({"openrouter": {"baseURL": f"{server.url}/api/v1", "apiKeyEnv": "TEST_KEY"}}) as llm:
        assert (await llm.ask(provider="openrouter", model="anthropic/claude-sonnet-5.5")).error is None
    (seen,) = server.seen
    assert (seen.path, seen.headers["anthropic-beta"]) == ("/api/v1/messages", "thinking-binding-controls-2026-08-01")
    assert seen.body["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


async def test_kimi_on_bedrock_is_not_sent_its_reasoning(server):
    server.will(saying(BEDROCK, "Hi", thought=("Hmm", "")))
    target = {"provider": "bedrock", "model": "us.moonshotai.kimi-k3"}
    async with seam({"bedrock": {"baseURL": server.url, "apiKeyEnv": "TEST_KEY"}}) as llm:
        answer = (await llm.ask(**target)).message
        await llm.ask(Message.user("Hi"), answer, Message.user("More"), **target)
    assert (len(answer.content), server.seen[1].body["messages"][1]["content"]) == (2, [{"text": "Hi"}])


@pytest.mark.parametrize("path", ["", "/v1/", "/anthropic"])
async def test_any_of_deepseeks_addresses_leads_to_messages(path, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", f"https://api.deepseek.com{path}")
    async with seam({}) as llm:  # nothing is sent
        with llm.tree.lease() as gen:
            route = gen.contributions(ROUTES)["deepseek-official"]
    assert route.vendor.base_url == "https://api.deepseek.com/anthropic"


async def test_gemini_gets_const_as_an_enum(server):
    (tool,) = (await sent(server, GOOGLE, tools=(TOOL,)))["tools"][0]["functionDeclarations"]
    assert tool["parametersJsonSchema"]["properties"] == {"const": {"enum": ["x"]}}


async def test_deepseeks_own_route(server, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", f"{server.url}/anthropic/v1/")
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    server.will(saying(MESSAGES, "Hi"))
    async with seam({}) as llm:
        for purpose in (None, "session-title"):
            await llm.ask(provider="deepseek-official", model="deepseek-flash", system="S", purpose=purpose)
    usual, title = server.seen
    assert (usual.path, usual.headers["x-api-key"], usual.headers["anthropic-version"]) == (
        "/anthropic/v1/messages",
        KEY,
        "2023-06-01",
    )
    assert usual.body == {
        "model": "deepseek-flash",
        "stream": True,
        "max_tokens": 256_000,
        "thinking": {"type": "enabled"},
        "output_config": {"effort": "high"},
        "system": "S",
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
    }
    assert title.body["thinking"] == {"type": "disabled"} and "output_config" not in title.body


async def test_a_row_overrides_the_catalog_and_an_unlisted_model_gets_defaults():
    override = {"contextWindow": 1000, "input": ["text"], "cost": {"input": 9}}
    settings = {"modelOverrides": {"gpt-5": override}, "retryPolicy": {"mode": "normal", "maxRetries": 2}}
    async with seam({"openai": settings}) as llm:
        with llm.tree.lease() as gen:
            route = gen.contributions(ROUTES)["openai"]
    known, unlisted = route.model("gpt-5"), route.model("brand-new")
    assert (known.context_window, known.vision, known.prices.input, known.reasoning) == (1000, False, 9, True)
    assert (unlisted.context_window, unlisted.api, unlisted.retry_policy.max_retries) == (262_144, RESPONSES, 2)


@pytest.mark.parametrize(
    ("providers", "words"),
    [
        ({"antropic": {}}, "Did you mean 'anthropic'"),
        ({"mine": {"baseURL": "localhost:8080"}}, "http://"),
        ({"mine": {"baseURL": f"http://me:{KEY}@127.0.0.1"}}, "apiKeyEnv"),
        ({"openai": {"apiKeyEnv": KEY}}, "not the key itself"),
        ({"openai": {"baseUrl": "http://127.0.0.1"}}, "baseURL"),
        ({"openai": {"api": "openai-completion"}}, "openai-completions"),
        ({"openai": {"headers": {"X-Key": f"{KEY}\r\nMore: 1"}}}, "one line"),
        ({"openai": {"models": [{"name": "M"}]}}, "needs an id"),
        ({"a/b": {"baseURL": "http://127.0.0.1"}}, "slash"),
    ],
)
async def test_bad_config_says_what_to_do(providers, words):
    with pytest.raises(CompositionError, match=words) as caught:
        async with seam(providers):
            pass
    assert KEY not in str(caught.value)


def test_mounting_imports_no_protocol_and_no_http_client():
    code = "import sys, dsh_adapters.providers, dsh_adapters.deepseek; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "dsh_adapters.route" in modules
    assert not [name for name in modules if name.startswith(("aiohttp", "botocore", "dsh_adapters.protocols"))]


async def test_deepseek_with_thinking_disabled_never_thinks(server):
    server.will(saying(MESSAGES, "Hi"))
    async with seam(
        {}, {"baseURL": server.url, "apiKeyEnv": "TEST_KEY", "thinking": "disabled", "maxTokens": 9}
    ) as llm:
        await llm.ask(provider="deepseek-official", model="deepseek-flash", reasoning_effort="max")
    assert (server.seen[0].body["thinking"], server.seen[0].body["max_tokens"]) == ({"type": "disabled"}, 9)


async def test_tool_changes_go_in_the_history_where_a_row_asks_for_it(server):
    schema = {"type": "object"}
    history = (Message.user("Hi"), Message("developer", (ToolAddition("roll", "Roll.", schema), ToolRemoval("read"))))
    kept = ToolSpec("keep", "Keep.", schema)
    options = {"tools": (kept, ToolSpec("roll", "Roll.", schema)), "tool_history": (kept, TOOL)}
    inline = {"compat": {"inlineToolChanges": True}}

    full = await sent(server, MESSAGES, {}, *history, **options)
    assert ([tool["name"] for tool in full["tools"]], len(full["messages"])) == (["keep", "roll"], 1)

    body = await sent(server, MESSAGES, inline, *history, **options)
    assert [tool["name"] for tool in body["tools"]] == ["keep", "read", "dsh_reserved"]
    assert [(m["role"], [part["type"] for part in m["content"]]) for m in body["messages"]] == [
        ("user", ["text"]),
        ("system", ["tool_addition", "tool_removal"]),
    ]
    assert "inline-tools" in server.seen[-1].headers["anthropic-beta"]

    body = await sent(server, RESPONSES, inline, *history, **options)
    _, added = body["input"]
    assert ([tool["name"] for tool in body["tools"]], added["type"], added["tools"][0]["name"]) == (
        ["keep"],
        "additional_tools",
        "roll",
    )


async def test_a_bad_deepseek_url_in_the_environment_is_named(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", "api.example")
    with pytest.raises(CompositionError, match="config: DEEPSEEK_BASE_URL must be a URL"):
        async with seam({}):
            pass
