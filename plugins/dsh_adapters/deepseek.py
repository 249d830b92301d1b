"""The row `llm-deepseek`: the provider `deepseek-official`, on DeepSeek's Messages endpoint."""

from __future__ import annotations

import os
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from dsh_core import Context, plugin
from dsh_credentials.seam import CREDENTIALS
from dsh_llm.seam import RetryPolicy

from .config import KeyName, Models, Provider, Settings, Url, check_url
from .route import mount
from .vendors import DEEPSEEK, Vendor

_HOST = "https://api.deepseek.com"


class Config(Settings):
    api_key_env: KeyName = "DEEPSEEK_API_KEY"
    """The name of the key."""
    base_url: Url = Field(default_factory=lambda: os.environ.get("DEEPSEEK_BASE_URL") or _HOST, alias="baseURL")
    """By default `$DEEPSEEK_BASE_URL`, or else DeepSeek's own. It must serve Messages; DeepSeek's bare address is
    completed.
    """
    thinking: Literal["enabled", "disabled"] = "enabled"
    """`disabled` overrides every request's effort."""
    reasoning_effort: Literal["off", "low", "high", "max"] = "high"
    """The effort of a request that names none."""
    max_tokens: PositiveInt = 256_000
    """The longest answer."""
    default_context_window: PositiveInt = 1_000_000
    """The window of a model that gives none."""
    models: Models = Field(default_factory=list)
    """The models to list. The first is the default."""
    stream_idle_timeout_ms: PositiveFloat = 300_000
    """The longest silence before `TIMEOUT`."""
    retry_policy: RetryPolicy | None = None
    """Which failed calls are tried again, and how soon."""
    ca_file: str | None = None
    """PEM certificates to trust beside the system's; by default `$NODE_EXTRA_CA_CERTS`."""

    @model_validator(mode="after")
    def _check_variable(self) -> Config:
        """A default is not validated, so this can only fail for the variable's value."""
        try:
            check_url(self.base_url)
        except ValueError as error:
            raise ValueError(f"DEEPSEEK_BASE_URL {error}") from None
        return self


@plugin(config=Config, uses=[CREDENTIALS])
async def deepseek(ctx: Context, config: Config) -> None:
    """Reach DeepSeek's own endpoint, as the provider `deepseek-official`."""
    settings = Provider.model_construct(
        api_key_env=config.api_key_env,
        reasoning=config.reasoning_effort,
        default_max_tokens=config.max_tokens,
        default_context_window=config.default_context_window,
        models=config.models,
        stream_idle_timeout_ms=config.stream_idle_timeout_ms,
        retry_policy=config.retry_policy,
        ca_file=config.ca_file and str(ctx.path(config.ca_file, "caFile")),
    )
    # Other clients give the variable the address of chat completions, where Messages is not served.
    url = f"{_HOST}/anthropic" if config.base_url.rstrip("/") in (_HOST, f"{_HOST}/v1") else config.base_url
    effort: Literal["off"] | None = "off" if config.thinking == "disabled" else None
    vendor = Vendor(url, "DEEPSEEK_API_KEY", "anthropic-messages", DEEPSEEK, fixed_effort=effort)
    await mount(ctx, [("deepseek-official", vendor, settings)])
