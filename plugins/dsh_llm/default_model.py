"""Which model to use when a call names none."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import BaseModel, Field

from dsh_core import CHECKS, Context, Finding, Generation, command_name, plugin, say
from dsh_credentials.seam import CredentialError

from .seam import DEFAULT_MODEL, ROUTES, Effort, LlmError, ModelChoice
from .service import find_route

_HOW = """\
No model is set, and no provider's key was found. Do one of these:
  set a key, such as DEEPSEEK_API_KEY, ANTHROPIC_API_KEY or OPENAI_API_KEY, or store one with `{command} login`;
  name a model with --model PROVIDER/MODEL (`{command} models` lists them), such as a local one: --model ollama/MODEL.\
"""


class Config(BaseModel):
    provider: str | None = None
    """The provider to call when no model is named. Without one, the first that is set up is taken."""
    model: str | None = None
    """The model's id at that provider; by default the provider's own default."""
    reasoning_effort: Effort | None = Field(default=None, alias="reasoningEffort")
    """How hard the model thinks; by default the provider's setting."""
    temperature: float | None = Field(default=None, ge=0)
    """The sampling temperature. It is left out where a reasoning model would refuse it."""
    max_tokens: int | None = Field(default=None, alias="maxTokens", gt=0)
    """The longest answer; by default the model's limit."""


@plugin(provides=[DEFAULT_MODEL], config=Config)
def default_model(ctx: Context, config: Config) -> None:
    """Choose the model for calls that name none."""
    ctx.provide(DEFAULT_MODEL, Chooser(config))

    def check(gen: Generation) -> Iterator[Finding]:
        if not config.provider:
            return
        try:
            route = find_route(gen.contributions(ROUTES), config.provider)
        except LlmError as error:
            yield Finding(f"{error} Choose another, or give this one a baseURL under llm-providers.", ("provider",))
        else:
            if not config.model and not route.models():
                yield Finding(f"{config.provider!r} lists no model, so name one under `model`.", ("provider",))

    ctx.contribute(CHECKS, ctx.id, check)


class Chooser:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._picked: str | None = None

    async def choose(self, gen: Generation, spec: str | None = None) -> ModelChoice:
        config, routes = self._config, gen.contributions(ROUTES)
        provider, model = config.provider, config.model
        if spec and ("/" in spec or spec in routes):
            named, _, id = spec.partition("/")
            provider, model = named, id or (model if named == provider else None)
        elif spec:
            model = spec
        first_pick = not provider and not self._picked
        provider = provider or await self._pick(gen, model)
        route = find_route(routes, provider)
        model = model or next((info.id for info in route.models()), None)
        if not model:
            raise LlmError("NO_MODEL", f"{provider!r} lists no model. Name one, as in --model {provider}/MODEL.")
        if first_pick and self._picked:
            say(f"using {provider}/{model}, the first provider that is set up (see --model)")
        return ModelChoice(provider, model, config.reasoning_effort, config.temperature, config.max_tokens)

    async def _pick(self, gen: Generation, model: str | None) -> str:
        """The first route that is set up. That choice lasts, so a new key does not move a running session."""
        routes = gen.contributions(ROUTES)
        if self._picked and self._picked in routes and not model:
            return self._picked
        try:
            for name, route in routes.items():
                if await route.configured(gen) and any(model in (None, info.id) for info in route.models()):
                    self._picked = self._picked if model else name
                    return name
        except CredentialError as error:
            raise LlmError("INVALID_CREDENTIAL", str(error)) from error
        if model:
            raise LlmError("NO_MODEL", f"No provider that is set up lists {model!r}. Write it as PROVIDER/MODEL.")
        raise LlmError("NO_MODEL", _HOW.format(command=command_name()))
