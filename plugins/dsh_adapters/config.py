"""How a provider is described, alike in a row's config and in the list of known vendors."""

from __future__ import annotations

import logging
import re
from functools import cache
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator
from pydantic.alias_generators import to_camel

from dsh_llm.seam import Effort, RetryPolicy

Api = Literal[
    "openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai", "bedrock-converse-stream"
]
Modalities = list[Literal["text", "image"]]

_NOT_IMPLEMENTED = {
    *("allowEmptySignature", "chatTemplateArgs", "chatTemplateKwargs", "openRouterRouting", "promptCacheKeyMode"),
    *("requiresNonNullAssistantContent", "requiresThinkingAsText", "requiresToolsWithToolHistory"),
    *("sendSessionAffinityHeaders", "sessionAffinityFormat", "supportsFinishReason", "supportsMaxOutputTokens"),
    *("supportsStrictTools", "supportsThinkingTokenBudget", "vercelGatewayRouting", "vllmPriority"),
    *("thinkingFormat: ant-ling", "thinkingFormat: chat-template", "thinkingFormat: string-thinking"),
}
"""What a `compat` that was written for DSH may hold. It must not stop a task that does not even use that provider."""


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that starts with http:// or https://")
    if parts.username is not None:
        raise ValueError("must not hold a user name or password. Use apiKeyEnv or headers")
    return url


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("must be the name of a variable, such as MY_API_KEY, and not the key itself")
    return name


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise ValueError(f"{name!r} must be a header's name, with a value on one line")
    return headers


Url = Annotated[str, AfterValidator(check_url)]
KeyName = Annotated[str, AfterValidator(_check_name)]


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Compat(Settings):
    """Where an endpoint departs from its protocol. The defaults suit most servers."""

    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    thinking_format: Literal[
        "openai", "deepseek", "openrouter", "together", "zai", "qwen", "qwen-chat-template", "mistral", "baseten"
    ] = "openai"
    cache_control_format: Literal["anthropic"] | None = None
    supports_developer_role: bool = False
    supports_reasoning_effort: bool = True
    supports_store: bool = False
    supports_usage_in_streaming: bool = True
    supports_prompt_cache_key: bool = False
    supports_strict_mode: bool = True
    supports_temperature: bool = True
    requires_reasoning_content_on_assistant_messages: bool = False
    requires_tool_result_name: bool = False
    requires_assistant_after_tool_result: bool = False
    force_adaptive_thinking: bool = False
    inline_tool_changes: bool = False
    supports_effort_none: bool = True
    supports_reasoning_replay: bool = True
    supports_long_cache_retention: bool = True
    supports_cache_control_on_tools: bool = True
    supports_eager_tool_input_streaming: bool | None = None
    supports_tool_choice: bool = True
    structured_output: Literal["none", "without-tools", "with-tools"] | None = None
    replays_item_ids: bool = True
    zai_tool_stream: bool = False
    thinking_token_budget_field: Literal["thinking_budget", "thinking_token_budget"] | None = None
    session_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_what_only_dsh_has(cls, written: object) -> object:
        if not isinstance(written, dict):
            return written
        kept = {}
        for key, value in written.items():
            if unknown := _NOT_IMPLEMENTED & {key, f"{key}: {value}"}:
                _warn_of(*unknown)
            else:
                kept[key] = value
        return kept


@cache
def _warn_of(setting: str) -> None:
    logging.getLogger("dsh.llm").warning("A provider's compat has `%s`, which dsh does not implement.", setting)


class Model(Settings):
    """What a row says about one model. What it leaves out comes from the catalog, then the provider's defaults."""

    id: str = ""
    name: str | None = None
    description: str | None = None
    api: Api | None = None
    context_window: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    input: Modalities | None = None
    input_modalities: Modalities | None = None
    reasoning_efforts: Literal[False] | dict[Effort, str | None] | None = None
    cost: dict[Literal["input", "output", "cacheRead", "cacheWrite"], float] | None = None
    compat: Compat | None = None


def _check_ids(models: list[Model]) -> list[Model]:
    if not all(model.id for model in models):
        raise ValueError("every model needs an id")
    return models


Models = Annotated[list[Model], AfterValidator(_check_ids)]


class Provider(Settings):
    api: Api | None = None
    base_url: Url | None = Field(None, alias="baseURL")
    api_key_env: KeyName | None = None
    display_name: str | None = None
    headers: Annotated[dict[str, str], AfterValidator(_check_headers)] = {}
    models: Models = []
    model_overrides: dict[str, Model] = {}
    default_context_window: PositiveInt = 262_144
    default_max_tokens: PositiveInt = 32_768
    default_input: Modalities = ["text"]
    reasoning: Effort | None = None
    thinking_budgets: dict[Effort, PositiveInt] = {}
    cache_retention: Literal["none", "short", "long"] = "short"
    transport: Literal["sse", "auto"] = "sse"
    timeout_ms: PositiveFloat | None = None
    stream_idle_timeout_ms: PositiveFloat = 300_000
    retry_policy: RetryPolicy | None = None
    compat: Compat | None = None
    ca_file: str | None = None
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    project: str | None = None
    profile: str | None = None
    token_url: Url | None = Field(None, alias="tokenURL")
