"""The row `llm-providers`: a route for every known vendor, and for any URL that the config names."""

from __future__ import annotations

from pydantic import Field, field_validator

from dsh_core import Context, plugin
from dsh_credentials.seam import CREDENTIALS

from .config import Provider, Settings
from .route import mount
from .vendors import ALIASES, ANY_URL, VENDORS


class Config(Settings):
    providers: dict[str, Provider] = Field(default_factory=dict)

    @field_validator("providers")
    @classmethod
    def _reachable(cls, providers: dict[str, Provider]) -> dict[str, Provider]:
        for name, settings in providers.items():
            if "/" in name:
                raise ValueError(f"{name!r} cannot hold a slash, which ends the provider in PROVIDER/MODEL")
            if ALIASES.get(name, name) not in VENDORS and not settings.base_url:
                from difflib import get_close_matches

                hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, VENDORS, n=1))
                raise ValueError(f"{name!r} is not a known provider.{hint} If it is your own, give it a baseURL")
        return providers


@plugin(config=Config, uses=[CREDENTIALS])
async def providers(ctx: Context, config: Config) -> None:
    """Reach the known vendors, and any URL that speaks one of the five protocols."""
    routes = []
    for name in dict.fromkeys([*config.providers, *VENDORS]):
        settings = config.providers.get(name)
        if settings and settings.ca_file:
            settings = settings.model_copy(update={"ca_file": str(ctx.path(settings.ca_file, "providers"))})
        routes.append((name, VENDORS.get(ALIASES.get(name, name), ANY_URL), settings))
    await mount(ctx, routes)
