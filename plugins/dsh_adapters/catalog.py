"""Facts about known models, from a generated snapshot. A provider's file is read when it is first asked about."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

from dsh_llm.seam import ModelInfo, Prices

from .vendors import ALIASES

_DATA = Path(__file__).with_name("catalog_data")
_FILES = {**ALIASES, "deepseek-official": "deepseek"}


def lookup(provider: str, model: str) -> ModelInfo | None:
    facts = _models(provider).get(model)
    return _info(provider, model, facts) if facts else None


def listed(provider: str) -> list[ModelInfo]:
    """A provider's models, its default first; none if the catalog does not know the provider."""
    return [_info(provider, model, facts) for model, facts in _models(provider).items()]


@cache
def _models(provider: str) -> dict[str, Any]:
    name = f"{_FILES.get(provider, provider)}.json"
    path = next((path for path in _DATA.iterdir() if path.name == name), None)
    return json.loads(path.read_bytes())["models"] if path else {}


def _info(provider: str, model: str, facts: dict[str, Any]) -> ModelInfo:
    input, output, cache_read, cache_write = facts["prices"]
    tiers = tuple((above, Prices(*prices)) for above, *prices in facts.get("tiers", ()))
    return ModelInfo(
        provider,
        model,
        facts["context"],
        facts["output"],
        vision=facts.get("vision", False),
        reasoning=facts.get("reasoning", False),
        efforts=tuple(facts.get("efforts", "").split()),
        prices=Prices(input, output, cache_read, cache_write, tiers),
        api=facts["api"],
        compat=dict(facts.get("compat", ())),
    )
