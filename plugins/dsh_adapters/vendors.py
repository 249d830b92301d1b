"""The providers that need no config, in the order in which one with a key is picked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from .config import Api


class Vendor(NamedTuple):
    base_url: str = ""
    """Empty where it depends on the account."""
    key: str = ""
    """The variable that holds its key, if the row names none."""
    api: Api = "openai-completions"
    compat: Mapping[str, Any] = {}
    host: Literal["aws", "vertex", "azure", "copilot"] | None = None
    """Who it signs in with, where a key and a fixed URL are not the whole story."""
    local: bool = False
    """It works without a key."""
    other_secrets: tuple[str, ...] = ()
    fixed_effort: Literal["off"] | None = None


_MODERN = {"maxTokensField": "max_completion_tokens"}
_OPENAI = {**_MODERN, "supportsDeveloperRole": True, "supportsStore": True, "supportsPromptCacheKey": True}
_MISTRAL = {
    "thinkingFormat": "mistral",
    "supportsUsageInStreaming": False,
    "requiresToolResultName": True,
    "requiresAssistantAfterToolResult": True,
}
DEEPSEEK = {"thinkingFormat": "deepseek", "requiresReasoningContentOnAssistantMessages": True}

VENDORS = {
    "anthropic": Vendor("https://api.anthropic.com", "ANTHROPIC_API_KEY", "anthropic-messages"),
    "openai": Vendor("https://api.openai.com/v1", "OPENAI_API_KEY", "openai-responses", _OPENAI),
    "google": Vendor("https://generativelanguage.googleapis.com/v1beta", "GEMINI_API_KEY", "google-generative-ai"),
    "deepseek": Vendor("https://api.deepseek.com", "DEEPSEEK_API_KEY", compat=DEEPSEEK),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        compat={"thinkingFormat": "openrouter", "cacheControlFormat": "anthropic"},
    ),
    "xai": Vendor("https://api.x.ai/v1", "XAI_API_KEY", "openai-responses", _MODERN),
    "mistral": Vendor("https://api.mistral.ai/v1", "MISTRAL_API_KEY", compat=_MISTRAL),
    "groq": Vendor("https://api.groq.com/openai/v1", "GROQ_API_KEY", compat=_MODERN),
    "cerebras": Vendor("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", compat=_MODERN),
    "together": Vendor("https://api.together.ai/v1", "TOGETHER_API_KEY", compat={"thinkingFormat": "together"}),
    "fireworks": Vendor("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "moonshotai": Vendor("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "zai": Vendor(
        "https://api.z.ai/api/paas/v4",
        "ZAI_API_KEY",
        compat={"thinkingFormat": "zai", "supportsReasoningEffort": False},
    ),
    "nvidia": Vendor(
        "https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY", compat={"supportsReasoningEffort": False}
    ),
    "azure": Vendor("", "AZURE_OPENAI_API_KEY", "openai-responses", _OPENAI, "azure"),
    "amazon-bedrock": Vendor(
        "",
        "AWS_BEARER_TOKEN_BEDROCK",
        "bedrock-converse-stream",
        host="aws",
        other_secrets=("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ),
    "google-vertex": Vendor("", "GOOGLE_CLOUD_API_KEY", "google-generative-ai", host="vertex"),
    "github-copilot": Vendor("", "COPILOT_GITHUB_TOKEN", host="copilot"),
    "ollama": Vendor("http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", local=True),
    "llama.cpp": Vendor("http://127.0.0.1:8080/v1", "LLAMA_API_KEY", local=True),
    "vllm": Vendor("http://127.0.0.1:8000/v1", "VLLM_API_KEY", local=True),
}
ANY_URL = Vendor(local=True)
ALIASES = {
    "azure-openai-responses": "azure",
    "bedrock": "amazon-bedrock",
    "copilot": "github-copilot",
    "moonshot": "moonshotai",
    "vertex": "google-vertex",
}
"""Other names that a row may give a vendor."""
