import json
import runpy

import pytest

from dsh_adapters import catalog
from dsh_llm.seam import Prices
from tests.support.parts import ROOT

REFRESH = runpy.run_path(str(ROOT / "scripts" / "refresh-catalog.py"))


@pytest.mark.parametrize(("provider", "default"), REFRESH["DEFAULTS"].items())
def test_each_provider_lists_its_default_first_and_sound_facts(provider, default):
    models = catalog.listed(provider)
    assert models[0] == catalog.lookup(provider, default)
    assert models[0].prices.output or provider in ("nvidia", "github-copilot")
    for model in models:
        assert model.context_window > 0 and model.max_tokens > 0 and model.prices.input >= 0
        assert bool(model.efforts) == model.reasoning


def test_an_alias_keeps_its_name_and_the_unknown_is_absent():
    assert catalog.lookup("deepseek-official", "deepseek-flash").provider == "deepseek-official"
    assert catalog.lookup("openai", "not-yet-made") is None
    assert catalog.listed("../catalog_data/openai") == catalog.listed("mine") == []


def test_the_refresh_keeps_facts_and_credit_or_writes_nothing(tmp_path):
    data = tmp_path / "dist/providers/data"
    data.mkdir(parents=True)
    (tmp_path / "package.json").write_text(json.dumps({"version": "9.9", "author": "Its Author", "license": "MIT"}))
    model = {
        "type": "chat",
        "api": "google-vertex",
        "name": "Prose",
        "contextWindow": 9,
        "maxTokens": 3,
        "input": ["text"],
        "reasoning": True,
        "thinkingLevelMap": {"off": None, "minimal": None, "max": "max"},
        "cost": {"input": -1, "output": 2, "tiers": [{"inputTokensAbove": 5, "input": 4}]},
    }
    for provider, default in REFRESH["DEFAULTS"].items():
        (data / f"{provider}.json").write_text(json.dumps({"api": {default: {**model, "id": default}}}))
    REFRESH["generate"](tmp_path, tmp_path / "out")
    assert json.loads((tmp_path / "out/deepseek.json").read_text())["models"]["deepseek-flash"] == {
        "api": "google-generative-ai",
        "context": 9,
        "output": 3,
        "reasoning": True,
        "efforts": "low medium high max",
        "prices": [0, 2, 0, 0],
        "tiers": [[5, 4, 0, 0, 0]],
    }
    assert "9.9,\nby Its Author, under the MIT" in (tmp_path / "out/SOURCE").read_text()

    (data / "zai.json").write_text("{}")
    with pytest.raises(SystemExit, match="zai no longer lists"):
        REFRESH["generate"](tmp_path, tmp_path / "second")
    assert not (tmp_path / "second").exists()


def test_long_prompts_have_their_own_prices():
    above, prices = next(model.prices.tiers[0] for model in catalog.listed("openai") if model.prices.tiers)
    assert above > 100_000 and prices != Prices()
