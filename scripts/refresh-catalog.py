#!/usr/bin/env python3
"""Regenerate the catalog of providers and models from the npm package @earendil-works/pi-ai.

    scripts/refresh-catalog.py            fetch the latest release with npm
    scripts/refresh-catalog.py FOLDER     read a copy that is already unpacked

Only facts are kept: addresses, names of keys, limits, modalities, reasoning levels, prices and protocol quirks.
"""

import argparse
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PACKAGE = "@earendil-works/pi-ai"
OUTPUT = Path(__file__).resolve().parents[1] / "plugins" / "dsh_adapters" / "catalog_data"

# The model that each provider gets when the user names none. It is listed first.
DEFAULTS = {
    "amazon-bedrock": "global.anthropic.claude-sonnet-5-5",
    "anthropic": "claude-sonnet-5-5",
    "azure": "gpt-6.2-sol",
    "baseten": "zai-org/GLM-5.3",
    "cerebras": "gpt-oss-120b",
    "cloudflare-ai-gateway": "workers-ai/@cf/zai-org/glm-5.3",
    "cloudflare-workers-ai": "@cf/zai-org/glm-5.3",
    "deepseek": "deepseek-flash",
    "fireworks": "accounts/fireworks/models/kimi-k3",
    "github-copilot": "claude-sonnet-5.5",
    "google": "gemini-flash-latest",
    "google-vertex": "gemini-3.8-flash",
    "groq": "openai/gpt-oss-120b",
    "huggingface": "moonshotai/Kimi-K2.7-Code",
    "meta": "muse-spark-1.3",
    "minimax": "MiniMax-M3",
    "minimax-cn": "MiniMax-M3",
    "mistral": "mistral-medium-latest",
    "moonshotai": "kimi-k3",
    "moonshotai-cn": "kimi-k3",
    "nvidia": "nvidia/nemotron-3-ultra-550b-a55b",
    "openai": "gpt-6.2-sol",
    "opencode": "kimi-k3.1-pro",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "together": "moonshotai/Kimi-K3",
    "vercel-ai-gateway": "zai/glm-5.3",
    "xai": "grok-4.7",
    "xiaomi": "mimo-v2.6-pro",
    "zai": "glm-5.4",
}
# The same for providers that may list no price for a token, mostly because they sell a subscription.
UNPRICED_DEFAULTS = {
    "ant-ling": "Ling-3.1-flash",
    "kimi-coding": "kimi-for-coding",
    "opencode-go": "kimi-k3.1-pro",
    "qwen-token-plan": "qwen3.8-max",
    "qwen-token-plan-cn": "qwen3.8-max",
    "qwen-token-plan-individual": "qwen3.8-max",
    "qwen-token-plan-individual-cn": "qwen3.8-max",
    "xiaomi-token-plan-ams": "mimo-v2.6-pro",
    "xiaomi-token-plan-cn": "mimo-v2.6-pro",
    "xiaomi-token-plan-sgp": "mimo-v2.6-pro",
    "zai-coding-cn": "glm-5.3",
}
# The source's name for a protocol, and ours.
APIS = {
    "anthropic-messages": "anthropic-messages",
    "azure-openai-responses": "openai-responses",
    "bedrock-converse-stream": "bedrock-converse-stream",
    "google-generative-ai": "google-generative-ai",
    "google-vertex": "google-generative-ai",
    "mistral-conversations": "openai-completions",
    "openai-completions": "openai-completions",
    "openai-responses": "openai-responses",
}
# Quirks that have the same name and meaning here as in the source.
QUIRKS = (
    "forceAdaptiveThinking",
    "maxTokensField",
    "requiresReasoningContentOnAssistantMessages",
    "supportsCacheControlOnTools",
    "supportsEagerToolInputStreaming",
    "supportsLongCacheRetention",
    "supportsReasoningEffort",
    "supportsReasoningReplay",
    "supportsTemperature",
    "thinkingFormat",
    "thinkingTokenBudgetField",
    "zaiToolStream",
)
# What the source assumes of a protocol unless a model says otherwise, where we assume something else.
ASSUMED = {
    "anthropic-messages": {"supportsEagerToolInputStreaming": True},
    "openai-completions": {"maxTokensField": "max_completion_tokens"},
    "openai-responses": {"supportsPromptCacheKey": True},
}
# Where a key is found, for providers that the source does not keep in its table of variables.
KEYS = {
    "amazon-bedrock": ["AWS_BEARER_TOKEN_BEDROCK"],
    "anthropic": ["ANTHROPIC_API_KEY"],
    "github-copilot": ["COPILOT_GITHUB_TOKEN"],
}
LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


def prices(cost):
    """A router lists a negative price where it cannot know one."""
    return [max(0, round(cost.get(name, 0), 6)) for name in ("input", "output", "cacheRead", "cacheWrite")]


def efforts(model):
    """In the source, null rules a level out, and the two highest exist only where they are named.

    A level that it sends as another is left out, since a request then gets the nearest anyway.
    """
    words = {"off": "none", "minimal": "minimal", "low": "low", "medium": "medium", "high": "high"}
    words |= model.get("thinkingLevelMap", {})
    if strange := {word.lower() for word in words.values() if word} - {"none", *LEVELS}:
        sys.exit(f"{model['id']} has the efforts {strange}, which the catalog cannot hold; nothing was written.")
    return [level for level in LEVELS if words.get(level) and words[level].lower() in (level, "none")]


def quirks(model):
    written, levels = model.get("compat", {}), model.get("thinkingLevelMap")
    found = ASSUMED.get(model["api"], {}) | {name: written[name] for name in QUIRKS if name in written}
    if written.get("sendSessionAffinityHeaders") and model["provider"] != "openrouter":
        found["sessionHeader"] = "x-session-affinity"
    if APIS[model["api"]] == "openai-completions" and model["reasoning"] and "off" not in (levels or {}):
        found["supportsEffortNone"] = False
    if model["api"] == "mistral-conversations" and model["reasoning"] and not levels:
        found["supportsReasoningEffort"] = False
    if model["api"] == "openai-responses" and not written.get("supportsStrictMode"):
        found["supportsStrictMode"] = False
    if model["api"] == "openai-completions" and model["provider"] == "azure":  # it is not a model of OpenAI's
        found |= {"supportsDeveloperRole": False, "supportsPromptCacheKey": False}
    return found


def entry(model):
    facts = {
        "api": APIS[model["api"]],
        "context": model["contextWindow"],
        "output": model["maxTokens"],
        "vision": "image" in model["input"],
        "reasoning": model["reasoning"],
        "efforts": " ".join(efforts(model)) if model["reasoning"] else "",
        "prices": prices(model["cost"]),
        "tiers": sorted([tier["inputTokensAbove"], *prices(tier)] for tier in model["cost"].get("tiers", ())),
        "compat": quirks(model),
    }
    return {name: value for name, value in facts.items() if value}


def read_providers(folder):
    """Each provider that speaks a protocol of ours, with its chat models, the default first."""
    defaults, providers = DEFAULTS | UNPRICED_DEFAULTS, {}
    for path in sorted((folder / "dist/providers/data").glob("[!.]*.json")):
        listed = (model for group in json.loads(path.read_text("utf-8")).values() for model in group.values())
        models = {model["id"]: model for model in listed if model["type"] == "chat" and model["api"] in APIS}
        default = defaults.get(path.stem)
        if default in models:
            providers[path.stem] = [models.pop(default), *(models[id] for id in sorted(models))]
        elif default:
            sys.exit(f"{path.stem} no longer lists {default}. Choose another in DEFAULTS; nothing was written.")
        elif models:
            sys.exit(f"{path.stem} is new. Choose its model in DEFAULTS; nothing was written.")
    return providers


def table(name, rows):
    """JSON with a line for each row, so that a refresh makes a diff that can be read."""
    lines = ",\n".join(f"{json.dumps(key)}:{json.dumps(row, separators=(',', ':'))}" for key, row in rows.items())
    return f'{{"version":1,"{name}":{{\n{lines}\n}}}}\n'


def generate(folder, output):
    """Write a file of models for each provider."""
    package = json.loads((folder / "package.json").read_text("utf-8"))
    files = {
        f"{provider}.json": table("models", {model["id"]: entry(model) for model in models})
        for provider, models in read_providers(folder).items()
    }
    print(f"Writing {len(files)} providers from {PACKAGE} {package['version']} to {output}")
    files["SOURCE"] = (
        f"Generated by scripts/refresh-catalog.py from the model data of {PACKAGE} {package['version']},\n"
        f"by {package['author']}, under the {package['license']} licence. Only facts are kept. Do not edit.\n"
    )
    output.mkdir(exist_ok=True)
    for name, text in files.items():
        (output / name).write_text(text, "utf-8")


def key_names(folder):
    source = (folder / "dist/env-api-keys.js").read_text("utf-8")
    rows = re.findall(r'^\s+"?([a-z][a-z-]*)"?: (\[?"[A-Z].*),$', source, re.MULTILINE)
    return {provider: re.findall(r"[A-Z][A-Z_]+", names) for provider, names in rows} | KEYS


def index(folder):
    """What is needed of every provider before any is chosen: its keys, addresses and usual dialect."""
    keys, rows = key_names(folder), {}
    for provider, models in read_providers(folder).items():
        default = models[0]
        peers = [quirks(model) for model in models if model["api"] == default["api"]]
        rows[provider] = {
            "keys": keys[provider],
            "api": APIS[default["api"]],
            "urls": {APIS[model["api"]]: model["baseUrl"] for model in reversed(models)},
            "compat": {name: value for name, value in peers[0].items() if all(p.get(name) == value for p in peers)},
        }
    return table("providers", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if not args.folder:
                subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=scratch, check=True)
                with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
                    archive.extractall(scratch, filter="data")
            folder = args.folder or Path(scratch, "package")
            providers = index(folder)
            generate(folder, args.output)
            (args.output / "_providers.json").write_text(providers, "utf-8")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"The catalog was not refreshed: {error}")


if __name__ == "__main__":
    main()
