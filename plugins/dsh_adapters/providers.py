"""The row `llm-providers`: a route for every known vendor, and for any URL that the config names."""

from __future__ import annotations

from pydantic import Field, field_validator

from dsh_core import Context, plugin
from dsh_credentials.seam import CREDENTIALS

from .catalog import ALIASES
from .config import Provider, Settings
from .route import mount
from .vendors import Vendor, any_url, vendors


class Config(Settings):
    providers: dict[str, Provider] = Field(default_factory=dict)
    """Each provider by name: a known one to adjust, or one of your own."""

    @field_validator("providers", mode="before")
    @classmethod
    def _blank_as_empty(cls, written: object) -> object:
        """A key with nothing after it, as is left when the lines below it are commented out."""
        if not isinstance(written, dict):
            return {} if written is None else written
        return {name: {} if settings is None else settings for name, settings in written.items()}

    @field_validator("providers")
    @classmethod
    def _well_named(cls, providers: dict[str, Provider]) -> dict[str, Provider]:
        for name, settings in providers.items():
            if "/" in name:
                raise ValueError(f"{name!r} cannot hold a slash, which ends the provider in PROVIDER/MODEL")
            if not _vendor(name, settings) and (meant := _misspelt(name)):
                raise ValueError(
                    f"{name!r} is not a known provider. Did you mean {meant!r}? If it is your own, give it a baseURL"
                )
        return providers


@plugin(config=Config, uses=[CREDENTIALS])
async def providers(ctx: Context, config: Config) -> None:
    """Reach the known providers, and any URL that speaks one of the five protocols."""
    routes = []
    for name in dict.fromkeys([*config.providers, *vendors()]):
        settings = config.providers.get(name)
        if settings and settings.ca_file:
            settings = settings.model_copy(update={"ca_file": str(ctx.path(settings.ca_file, "providers"))})
        if vendor := _vendor(name, settings):
            routes.append((name, vendor, settings))
        else:  # DSH reaches a few through another product's login, and its settings file may well name one
            ctx.logger.warning("The provider %r is left out: dsh does not know it, and it has no baseURL.", name)
    await mount(ctx, routes)


def _vendor(name: str, settings: Provider | None) -> Vendor | None:
    if known := vendors().get(ALIASES.get(name, name)):
        return known
    return any_url(name, settings.base_url) if settings and settings.base_url else None


def _misspelt(name: str) -> str | None:
    """The vendor that *name* is a letter away from. Its settings would otherwise not apply, its key among them."""
    from difflib import get_close_matches

    return next(iter(get_close_matches(name, vendors(), n=1, cutoff=0.9)), None)
