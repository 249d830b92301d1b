"""Whose key goes where. Every endpoint here is on loopback, and metadata look-ups are off."""

import asyncio
import hashlib
import hmac
import json
import time
from urllib.parse import quote

import pytest

from dsh_credentials.seam import CREDENTIALS, child_environment
from dsh_llm.seam import ROUTES
from tests.adapters.wires import APIS, KEY, Answer, Server, at, saying, seam

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS


@pytest.mark.parametrize(
    ("provider", "variable", "api", "header", "path"),
    [
        ("openai", "OPENAI_API_KEY", RESPONSES, "authorization", "/responses"),
        ("anthropic", "ANTHROPIC_API_KEY", MESSAGES, "x-api-key", "/v1/messages"),
        ("google", "GEMINI_API_KEY", GOOGLE, "x-goog-api-key", "/models/m:streamGenerateContent?alt=sse"),
        (
            "vertex",
            "GOOGLE_CLOUD_API_KEY",
            GOOGLE,
            "x-goog-api-key",
            "/publishers/google/models/m:streamGenerateContent?alt=sse",
        ),
        ("amazon-bedrock", "AWS_BEARER_TOKEN_BEDROCK", BEDROCK, "authorization", "/model/m/converse-stream"),
        ("azure", "AZURE_OPENAI_API_KEY", RESPONSES, "api-key", "/responses"),
        ("xai", "XAI_API_KEY", RESPONSES, "authorization", "/responses"),
        *(
            (name, f"{name.upper()}_API_KEY", CHAT, "authorization", "/chat/completions")
            for name in ("deepseek", "openrouter", "groq", "cerebras", "mistral", "ollama", "vllm")
        ),
    ],
)
async def test_a_vendor_finds_its_key_and_protocol(provider, variable, api, header, path, server, monkeypatch):
    monkeypatch.setenv(variable, KEY)
    server.will(saying(api, "Hi"))
    async with seam({provider: {"baseURL": server.url}}) as llm:
        assert (await llm.ask(provider=provider)).message.text == "Hi"
        with llm.tree.lease() as gen:
            assert variable not in child_environment(gen)
    (seen,) = server.seen
    assert (seen.path, [name for name, value in seen.headers.items() if KEY in value]) == (path, [header])


async def test_a_key_alone_sets_a_vendor_up(server, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    async with seam({"ollama": {}, "openai": {"reasoning": "low"}}) as llm:
        with llm.tree.lease() as gen:
            ready = [name for name, route in gen.contributions(ROUTES).items() if await route.configured(gen)]
    assert ready == ["ollama", "groq"]


@pytest.mark.parametrize("provider", ["openai", "ollama", "amazon-bedrock", "google-vertex", "github-copilot"])
async def test_a_named_key_never_falls_back(provider, server, monkeypatch):
    for name in (
        "OPENAI_API_KEY",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "GOOGLE_CLOUD_API_KEY",
        "COPILOT_GITHUB_TOKEN",
    ):
        monkeypatch.setenv(name, KEY)
    async with seam({provider: {"baseURL": server.url, "tokenURL": server.url, "apiKeyEnv": "UNSET_KEY"}}) as llm:
        error = (await llm.ask(provider=provider)).error
    assert (error.code, server.seen) == ("MISSING_CREDENTIAL", []) and "dsh login UNSET_KEY" in str(error)


@pytest.mark.parametrize("provider", ["openai", "azure", "amazon-bedrock", "google-vertex", "github-copilot"])
async def test_without_any_credential_nothing_is_sent(provider, server):
    async with seam({provider: {"baseURL": server.url, "tokenURL": server.url}}) as llm:
        assert ((await llm.ask(provider=provider)).error.code, server.seen) == ("MISSING_CREDENTIAL", [])


async def test_a_rotated_key_applies_to_the_next_call(server, monkeypatch):
    server.will(saying(CHAT, "Hi"))
    async with at(server, CHAT, headers={"X-Team": "a"}) as llm:
        await llm.ask()
        monkeypatch.setenv("TEST_KEY", "rotated\n")
        await llm.ask()
        monkeypatch.setenv("TEST_KEY", "two\nlines")
        broken = (await llm.ask()).error
    assert [(s.headers["authorization"], s.headers["x-team"]) for s in server.seen] == [
        (f"Bearer {KEY}", "a"),
        ("Bearer rotated", "a"),
    ]
    assert broken.code == "INVALID_CREDENTIAL" and "lines" not in str(broken)


def aws_signature(seen, secret, scope):
    """Signature Version 4, from the request as it arrived."""
    names = seen.headers["authorization"].split("SignedHeaders=")[1].split(",")[0]
    headers = "".join(f"{name}:{seen.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(seen.path), "", headers, names, hashlib.sha256(seen.raw).hexdigest()])
    date = seen.headers["x-amz-date"]
    scope = f"{date[:8]}/{scope}/aws4_request"
    key = f"AWS4{secret}".encode()
    for part in (
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}",
    ):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


async def test_bedrock_signs_with_the_aws_chain(server, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[profile work]\nregion = eu-west-1\n")
    server.will(saying(BEDROCK, "Hi"))
    calls = [
        ("first", "us.amazon.nova:0", "eu-west-1"),
        ("rotated", "arn:aws:bedrock:ap-south-1:1:profile/x", "ap-south-1"),
    ]
    async with seam({"amazon-bedrock": {"baseURL": server.url, "profile": "work"}}) as llm:
        for secret, model, region in calls:
            (tmp_path / ".aws/credentials").write_text(
                f"[work]\naws_access_key_id = ID\naws_secret_access_key = {secret}\n"
            )
            assert (await llm.ask(provider="amazon-bedrock", model=model)).error is None
            seen = server.seen[-1]
            assert seen.path == f"/model/{quote(model, safe='')}/converse-stream"
            assert seen.headers["authorization"].endswith(aws_signature(seen, secret, f"{region}/bedrock"))


async def test_vertex_uses_default_credentials_for_gemini_and_claude(server, tmp_path, monkeypatch):
    async with Server().running() as oauth:
        oauth.will(b'{"access_token": "ya29.token", "expires_in": 3600}')
        account = {
            "type": "external_account_authorized_user",
            "refresh_token": "r",
            "client_id": "i",
            "client_secret": "s",
        }
        (tmp_path / "adc.json").write_text(json.dumps({**account, "token_url": oauth.url}))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "adc.json"))
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        server.will(saying(GOOGLE, "Hi"), saying(MESSAGES, "Hi"))
        async with seam({"google-vertex": {"baseURL": f"{server.url}/v1", "region": "us-east5"}}) as llm:
            for model in ("gemini-2.5-pro", "claude-sonnet-4-5@20250929"):
                assert (await llm.ask(provider="google-vertex", model=model)).error is None
    gemini, claude = server.seen
    base = "/v1/projects/mine/locations/us-east5/publishers"
    assert gemini.path == f"{base}/google/models/gemini-2.5-pro:streamGenerateContent?alt=sse"
    assert claude.path == f"{base}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict"
    assert claude.body["anthropic_version"] == "vertex-2023-10-16" and "model" not in claude.body
    assert {seen.headers["authorization"] for seen in server.seen} == {"Bearer ya29.token"} and len(oauth.seen) == 1


@pytest.mark.parametrize("source", ["login", "variable"])
async def test_copilot_exchanges_its_token_once_for_all_calls_and_again_near_expiry(source, server, monkeypatch):
    server.will(saying(CHAT, "Hi"))
    async with (
        Server().running() as github,
        seam({"github-copilot": {"baseURL": server.url, "tokenURL": github.url}}) as llm,
    ):
        github.will(
            *(json.dumps({"token": f"t{life}", "expires_at": time.time() + life}).encode() for life in (60, 3600))
        )
        if source == "login":
            with llm.tree.lease() as gen:
                await gen[CREDENTIALS].store("github-copilot", {"refresh": "ghu_1"})
        else:
            monkeypatch.setenv("COPILOT_GITHUB_TOKEN", "ghu_1")
        assert (await llm.ask(provider="github-copilot")).error is None
        await asyncio.gather(*(llm.ask(provider="github-copilot") for _ in range(5)))
    assert [seen.headers["authorization"] for seen in github.seen] == ["Bearer ghu_1"] * 2
    assert [seen.headers["authorization"] for seen in server.seen] == ["Bearer t60"] + ["Bearer t3600"] * 5
    assert server.seen[0].headers["x-initiator"] == "user"


async def test_an_azure_deployment_keeps_its_api_version(server):
    server.will(saying(CHAT, "Hi"))
    url = f"{server.url}/openai/deployments/d?api-version=2024-10-21"
    async with seam({"azure": {"baseURL": url, "api": CHAT, "apiKeyEnv": "TEST_KEY"}}) as llm:
        await llm.ask(provider="azure")
    assert server.seen[0].path == "/openai/deployments/d/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("api", "listing"),
    [
        (CHAT, b'{"data": [{"id": "a"}]}'),
        (MESSAGES, b'{"data": [{"id": "a"}]}'),
        (GOOGLE, b'{"models": [{"name": "models/a"}]}'),
    ],
)
async def test_an_endpoint_says_what_it_serves(api, listing, server):
    server.will(listing, Answer(b"<html>"))
    async with at(server, api) as llm:
        with llm.tree.lease() as gen:
            route = gen.contributions(ROUTES)["test"]
            assert await route.served(gen) == ["a"]
            with pytest.raises(Exception, match="not a list of models"):
                await route.served(gen)
    assert server.seen[0].method == "GET" and KEY in str(server.seen[0].headers)
