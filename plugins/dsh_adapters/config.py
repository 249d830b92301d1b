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
    """The field that holds the output limit."""
    thinking_format: Literal[
        "openai", "deepseek", "openrouter", "together", "zai", "qwen", "qwen-chat-template", "mistral", "baseten"
    ] = "openai"
    """How reasoning is switched on. `mistral` also brings its nine-character call ids."""
    cache_control_format: Literal["anthropic"] | None = None
    """`anthropic` puts cache marks in chat completions to Claude."""
    supports_developer_role: bool = False
    """Give instructions the role `developer`. Otherwise the first are `system`, and later ones `user`."""
    supports_reasoning_effort: bool = True
    """Send the effort level."""
    supports_store: bool = False
    """Send `store: false` in chat completions. Responses always does."""
    supports_usage_in_streaming: bool = True
    """Send `stream_options`."""
    supports_prompt_cache_key: bool = False
    """Send the session id as `prompt_cache_key`."""
    supports_strict_mode: bool = True
    """Send `strict: false` with each tool in Responses."""
    supports_temperature: bool = True
    """Send a request's temperature."""
    requires_reasoning_content_on_assistant_messages: bool = False
    """Give turns without reasoning an empty one, as DeepSeek needs."""
    requires_tool_result_name: bool = False
    """Name the tool in its result."""
    requires_assistant_after_tool_result: bool = False
    """Put a short assistant message between a result and a user message."""
    force_adaptive_thinking: bool = False
    """Treat the model as a recent Claude, whatever its id."""
    inline_tool_changes: bool = False
    """Send tool changes inside the history, so that they keep the cache: all of them in Messages (a beta), and
    additions in Responses. It is for recent models only, and is tested only on a mock.
    """
    supports_effort_none: bool = True
    """Send the level `none` for `off`."""
    supports_reasoning_replay: bool = True
    """Send reasoning back on Bedrock."""
    supports_long_cache_retention: bool = True
    """Ask for more time under `cacheRetention: long`."""
    supports_cache_control_on_tools: bool = True
    """Put a cache mark on the last tool in Messages."""
    supports_eager_tool_input_streaming: bool | None = None
    """Ask in Messages for a call's arguments as they are written. By default this is done for Claude."""
    supports_tool_choice: bool = True
    """Send a request's tool choice. Otherwise it is put in words."""
    structured_output: Literal["none", "without-tools", "with-tools"] | None = None
    """When the provider enforces a schema for the answer. The default goes by provider and model."""
    replays_item_ids: bool = True
    """Send each item's id back in Responses. OpenAI and Azure have this off."""
    zai_tool_stream: bool = False
    """Ask in chat completions for a call's arguments as they are written."""
    thinking_token_budget_field: Literal["thinking_budget", "thinking_token_budget"] | None = None
    """Also send the effort in tokens, in this field."""
    session_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """Send the session id in this header, so that a session stays on the replica that has its cache."""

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
    """The name by which the provider knows the model."""
    name: str | None = None
    """Accepted from DSH's files, and unused."""
    description: str | None = None
    """Accepted from DSH's files, and unused."""
    api: Api | None = None
    """The protocol, if it is not the provider's."""
    context_window: PositiveInt | None = None
    """Its window, in tokens. Setting it stops dsh from asking a local server."""
    max_tokens: PositiveInt | None = None
    """Its longest answer."""
    input: Modalities | None = None
    """What it can read: `[text]`, or `[text, image]`."""
    input_modalities: Modalities | None = None
    """Another spelling of `input`."""
    reasoning_efforts: Literal[False] | dict[Effort, str | None] | None = None
    """`false` for a model that does not reason, or the provider's word for each of its efforts, as in `{off: null,
    high: ultra}`.
    """
    cost: dict[Literal["input", "output", "cacheRead", "cacheWrite"], float] | None = None
    """US dollars per million tokens, under `input`, `output`, `cacheRead` and `cacheWrite`."""
    compat: Compat | None = None
    """Where this model departs from its protocol. It beats the provider's `compat`."""


def _check_ids(models: list[Model]) -> list[Model]:
    if not all(model.id for model in models):
        raise ValueError("every model needs an id")
    return models


Models = Annotated[list[Model], AfterValidator(_check_ids)]


class Provider(Settings):
    api: Api | None = None
    """The protocol; by default a known provider's own, or else `openai-completions`."""
    base_url: Url | None = Field(None, alias="baseURL")
    """The address, which a provider of your own must have. A query string is kept, and Messages does not double
    `/v1`.
    """
    api_key_env: KeyName | None = None
    """The name of the key; by default a known provider's own, or else none is sent."""
    display_name: str | None = None
    """Accepted from DSH's files, and unused."""
    headers: Annotated[dict[str, str], AfterValidator(_check_headers)] = {}
    """Added to each request. One whose name says authorization, key, token or secret can replace the provider's key."""
    models: Models = []
    """The models to list, in place of the catalog's. The first is the default."""
    model_overrides: dict[str, Model] = {}
    """Changes to single models, by id, which leave the list as it is."""
    default_context_window: PositiveInt = 262_144
    """For a model that the row and the catalog do not describe. If you set it, it beats the model's family."""
    default_max_tokens: PositiveInt = 32_768
    """The same for output. If you set it, it also caps the catalog's limits."""
    default_input: Modalities = ["text"]
    """The same for what a model can read."""
    reasoning: Effort | None = None
    """The effort of a request that names none. Session titles use the least."""
    thinking_budgets: dict[Effort, PositiveInt] = {}
    """The tokens that each effort stands for, where a protocol takes a budget."""
    cache_retention: Literal["none", "short", "long"] = "short"
    """`long` asks the provider to keep its cache for longer, and `none` sends the session id to nobody."""
    transport: Literal["sse", "auto"] = "sse"
    """Accepted from DSH's files, and unused. There is no WebSocket."""
    timeout_ms: PositiveFloat | None = None
    """The longest wait for a response to begin; by default `streamIdleTimeoutMs`."""
    stream_idle_timeout_ms: PositiveFloat = 300_000
    """The longest silence before `TIMEOUT`."""
    retry_policy: RetryPolicy | None = None
    """Which failed calls are tried again, and how soon."""
    compat: Compat | None = None
    """Where the endpoint departs from its protocol. It beats what the catalog says."""
    ca_file: str | None = None
    """PEM certificates to trust beside the system's; by default `$NODE_EXTRA_CA_CERTS`. It is read once in a
    process.
    """
    region: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")] | None = None
    """The region, for Bedrock and Vertex AI."""
    project: str | None = None
    """The Google Cloud project, for Vertex AI."""
    profile: str | None = None
    """The AWS profile, for Bedrock."""
    token_url: Url | None = Field(None, alias="tokenURL")
    """Where a GitHub token is exchanged for a short-lived one, for Copilot."""
