"""Facts about known providers and models, from a generated snapshot. A file is read when it is first needed."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from dsh_llm.seam import ModelInfo, Prices

ALIASES = {
    "azure-openai-responses": "azure",
    "bedrock": "amazon-bedrock",
    "copilot": "github-copilot",
    "lm-studio": "lmstudio",
    "moonshot": "moonshotai",
    "vertex": "google-vertex",
}
"""Other names that a row may give a vendor."""

_DATA = Path(__file__).with_name("catalog_data")
_FILES = {**ALIASES, "deepseek-official": "deepseek"}
_MAKERS = {"anthropic": r"claude", "openai": r"gpt-?\d|\bo\d\b", "google": r"gemini", "xai": r"grok"}
"""Where a family's name begins in a model's id. Open models are left out: their window is their host's choice."""


@cache
def providers() -> dict[str, Any]:
    """Each provider's `keys`, usual `api`, `urls` by protocol, and the `compat` that its usual models share."""
    rows: dict[str, Any] = from_json((_DATA / "_providers.json").read_bytes())["providers"]
    return rows


def lookup(provider: str, model: str) -> ModelInfo | None:
    facts = _models(provider).get(model)
    return _info(provider, model, facts) if facts else None


def lists(provider: str, model: str) -> bool:
    return model in _models(provider)


def listed(provider: str) -> list[ModelInfo]:
    """A provider's models, its default first; none if the catalog does not know the provider."""
    return [_info(provider, model, facts) for model, facts in _models(provider).items()]


@lru_cache(maxsize=256)
def relative(provider: str, model: str) -> ModelInfo | None:
    """The listed model most like an unlisted one: from the same provider, or else from the family's maker."""
    name = _last_part(model)
    if found := _nearest(provider, name):
        return found
    for maker, family in _MAKERS.items():
        if start := re.search(family, name):
            return _nearest(maker, name[start.start() :])
    return None


def _nearest(provider: str, name: str) -> ModelInfo | None:
    """Of the same family: the most words in common, then the latest version that is no later than this one."""
    words, version = _parsed(name)
    ranked = []
    for id in _models(provider):
        its_words, its_version = _parsed(_last_part(id))
        if words and its_words[:1] == words[:1]:
            shared, differing = len({*words} & {*its_words}), len({*words} ^ {*its_words})
            is_earlier = its_version <= version
            closeness = its_version if is_earlier else [-number for number in its_version]
            ranked.append((shared, is_earlier, closeness, -differing, id))
    return lookup(provider, max(ranked)[-1]) if ranked else None


def _last_part(model: str) -> str:
    """Without the owner in `meta/llama`, or the region and maker in `us.anthropic.claude`."""
    return re.sub(r"^([a-z-]+\.)+", "", model.lower().rpartition("/")[2])


def _parsed(name: str) -> tuple[list[str], list[int]]:
    """The words and the version in a name. A date is neither."""
    return re.findall(r"[a-z]+", name), [int(number) for number in re.findall(r"\d+", name) if len(number) < 3][:2]


@cache
def _models(provider: str) -> dict[str, Any]:
    name = _FILES.get(provider, provider)
    return from_json((_DATA / f"{name}.json").read_bytes())["models"] if name in providers() else {}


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
