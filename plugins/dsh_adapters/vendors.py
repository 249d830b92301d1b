"""The providers that need no config: the catalog's, with what its data does not say, and the local servers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from . import catalog
from .config import Api

Server = Literal["ollama", "llama.cpp", "vllm", "lmstudio"]


class Vendor(NamedTuple):
    base_url: str = ""
    """Empty where it depends on the account. `{NAME}` stands for that variable's value."""
    key: str = ""
    """The variable that holds its key, if the row names none."""
    api: Api = "openai-completions"
    compat: Mapping[str, Any] = {}
    """For all of its models."""
    host: Literal["aws", "vertex", "azure", "copilot"] | None = None
    """Who it signs in with, where a key and a fixed URL are not the whole story."""
    local: bool = False
    """It works without a key, and may be any program with any chat template."""
    other_secrets: tuple[str, ...] = ()
    fixed_effort: Literal["off"] | None = None
    urls: Mapping[str, str] = {}
    """By protocol, where its models speak several."""
    url_variable: str = ""
    """The variable with which the vendor's own SDK is pointed elsewhere."""
    other_keys: tuple[str, ...] = ()
    """Further variables to look in, when `key` is not set."""
    key_header: str = ""
    """Where the key goes as a bearer token, if not where the protocol has it."""
    headers: Mapping[str, str] = {}
    unlisted_compat: Mapping[str, Any] = {}
    """For a model that the catalog lacks, and that has no relative there."""
    server: Server | None = None
    """The program, if it can be asked what window it has given a model."""


DEEPSEEK = {"thinkingFormat": "deepseek", "requiresReasoningContentOnAssistantMessages": True}
ANY_URL = Vendor(local=True)

_OPENAI = {
    "maxTokensField": "max_completion_tokens",
    "supportsDeveloperRole": True,
    "supportsStore": True,
    "supportsPromptCacheKey": True,
    "replaysItemIds": False,  # OpenAI takes a history without them, and checks the pairing of those that it is given
}
_MISTRAL = {
    "thinkingFormat": "mistral",
    "supportsUsageInStreaming": False,
    "requiresToolResultName": True,
    "requiresAssistantAfterToolResult": True,
    "supportsPromptCacheKey": True,
    "supportsLongCacheRetention": False,
    "sessionHeader": "x-affinity",
    "structuredOutput": "without-tools",
}
_OPENROUTER = {"thinkingFormat": "openrouter", "cacheControlFormat": "anthropic", "sessionHeader": "x-session-id"}
_COPILOT = {"supportsEffortNone": False}
_OPENCODE = {"sessionHeader": "x-opencode-session"}
_UNFORCED = {"supportsToolChoice": False}
_GRAMMAR = {"structuredOutput": "without-tools"}

_ADJUSTMENTS: dict[str, dict[str, Any]] = {
    "anthropic": {"url_variable": "ANTHROPIC_BASE_URL"},
    "openai": {"url_variable": "OPENAI_BASE_URL", "compat": _OPENAI},
    "google": {"url_variable": "GOOGLE_GEMINI_BASE_URL", "other_keys": ("GOOGLE_API_KEY",)},
    "deepseek": {"compat": DEEPSEEK},
    "openrouter": {"api": "openai-completions", "compat": _OPENROUTER},
    "xai": {"compat": {"maxTokensField": "max_completion_tokens", "structuredOutput": "with-tools"}},
    "mistral": {"base_url": "https://api.mistral.ai/v1", "compat": _MISTRAL},
    "groq": {},
    "cerebras": {"compat": _GRAMMAR},
    "together": {},
    "fireworks": {},
    "moonshotai": {"compat": _UNFORCED},
    "zai": {"base_url": "https://api.z.ai/api/paas/v4"},  # the catalog has the coding plan's, which needs that plan
    "nvidia": {"headers": {"NVCF-POLL-SECONDS": "3600"}},
    "azure": {"host": "azure", "base_url": "", "compat": _OPENAI},
    "amazon-bedrock": {
        "host": "aws",
        "base_url": "",
        "other_secrets": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    },
    "google-vertex": {"host": "vertex", "base_url": ""},
    "github-copilot": {"host": "copilot", "base_url": "", "api": "openai-completions", "compat": _COPILOT},
    "opencode": {"compat": _OPENCODE},
    "opencode-go": {"compat": _OPENCODE},
    "moonshotai-cn": {"compat": _UNFORCED},
    "kimi-coding": {"compat": _UNFORCED},
    "meta": {"compat": _UNFORCED},
    "cloudflare-ai-gateway": {"key_header": "cf-aig-authorization"},
}
"""The catalog's providers that come first when one with a key is picked, in order."""

_SERVER_PORTS: dict[Server, int] = {"ollama": 11434, "llama.cpp": 8080, "vllm": 8000, "lmstudio": 1234}
_SERVER_KEYS = {"ollama": "OLLAMA", "llama.cpp": "LLAMA", "vllm": "VLLM", "lmstudio": "LMSTUDIO"}


@cache
def vendors() -> dict[str, Vendor]:
    """Every vendor, in the order in which one with a key is picked."""
    rows = catalog.providers()
    # A token for Hugging Face is more often set for downloads than for inference.
    names = sorted(dict.fromkeys([*_ADJUSTMENTS, *rows]), key=lambda name: name == "huggingface")
    known = {name: _hosted(rows[name], _ADJUSTMENTS.get(name, {})) for name in names}
    for server, port in _SERVER_PORTS.items():
        url, key = f"http://127.0.0.1:{port}/v1", f"{_SERVER_KEYS[server]}_API_KEY"
        known[server] = Vendor(url, key, compat=_GRAMMAR, local=True, server=server)
    return known


def _hosted(row: Mapping[str, Any], adjustments: Mapping[str, Any]) -> Vendor:
    key, *other_keys = row["keys"]
    api = adjustments.get("api", row["api"])
    vendor = Vendor(
        row["urls"][api],
        key,
        api,
        urls={} if "base_url" in adjustments else row["urls"],
        other_keys=tuple(other_keys),
        unlisted_compat=row["compat"] if api == row["api"] else {},
    )
    return vendor._replace(**adjustments)


def any_url(name: str, url: str) -> Vendor:
    """A provider of the user's own. Its name or its port may tell which local server it is."""
    letters, port = "".join(filter(str.isalpha, name.lower())), urlsplit(url).port
    by_name = (server for server in _SERVER_PORTS if server.replace(".", "") in letters)
    by_port = (server for server, usual in _SERVER_PORTS.items() if port == usual)
    return ANY_URL._replace(server=next(by_name, None) or next(by_port, None))
