"""`dsh models`: the models that the routes list or an endpoint serves, and whether one of them works."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from dsh_core import MAIN, Context, Generation, parse_options, plugin, say
from dsh_credentials.seam import CredentialError
from dsh_llm.seam import DEFAULT_MODEL, LLM, ROUTES, LlmError, ModelInfo, probe_model


@plugin(provides=[MAIN], uses=[LLM, DEFAULT_MODEL])
def command(ctx: Context) -> None:
    """The `dsh models` command."""
    ctx.provide(MAIN, partial(_main, ctx))


async def _main(ctx: Context, argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("dsh models", description="List models, with their limits and prices.")
    parser.add_argument("words", nargs="*", metavar="WORD", help="keep those whose PROVIDER/MODEL has every word")
    parser.add_argument("--provider", metavar="NAME", help="keep one provider's")
    parser.add_argument("--ready", action="store_true", help="keep those whose provider is set up")
    parser.add_argument("--vision", action="store_true", help="keep those that see images")
    parser.add_argument("--reasoning", action="store_true", help="keep those that reason")
    parser.add_argument("--min-context", type=int, default=0, metavar="TOKENS")
    parser.add_argument("--ask", metavar="PROVIDER", help="ask this provider's endpoint what it serves")
    parser.add_argument(
        "--check",
        nargs="?",
        const="",
        metavar="PROVIDER/MODEL",
        help="try a model, or the default one, in a short real conversation, and print a report that is safe to share",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parse_options(ctx, parser, argv)
    with ctx.lease() as gen:
        providers = gen.contributions(ROUTES)
        if (named := args.ask or args.provider) and named not in providers:
            parser.error(f"there is no provider {named!r}. The providers are: {', '.join(providers)}")
        try:
            if args.check is not None:
                return await _check(gen, args.check or args.provider, args.json)
            names = [named] if named else providers
            found = [model for name in names for model in await _models(gen, name, args)]
        except (LlmError, CredentialError) as error:
            say(f"{getattr(error, 'code', 'INVALID_CREDENTIAL')}: {error}")
            return 1
    if args.json:
        print(json.dumps([_described(model) for model in found], indent=1))
    elif found:
        print(_table(found))
    else:
        say("no listed model matches. An unlisted one still works: --model PROVIDER/MODEL.")
    return 0 if found else 1


async def _check(gen: Generation, spec: str | None, as_json: bool) -> int:
    from .check import Check

    choice = await gen[DEFAULT_MODEL].choose(gen, spec)
    await probe_model(gen, choice.provider, choice.model)
    check, outcomes = Check(gen, choice), []
    facts = check.facts()
    if not as_json:
        print("{model} over {protocol}, with a window of {contextWindow:,} tokens".format_map(facts))
        print("dsh {dsh}, Python {python}, {system}\n".format_map(facts), flush=True)
    async for outcome in check.run():
        outcomes.append(outcome)
        if not as_json:
            print(f"{outcome.result:<9}{outcome.name:<19}{outcome.detail}".rstrip(), flush=True)
    usage = check.usage
    if as_json:
        checks = [outcome._asdict() for outcome in outcomes]
        print(json.dumps({**facts, "checks": checks, "usage": usage.to_json()}, indent=1))
    else:
        print(f"\n{usage.prompt} tokens in, {usage.output} out" + (f", ${usage.cost:.4f}" if usage.cost else ""))
    return int(any(outcome.result == "failed" for outcome in outcomes))


async def _models(gen: Generation, provider: str, args: argparse.Namespace) -> list[ModelInfo]:
    route = gen.contributions(ROUTES)[provider]
    if args.ready and not await route.configured(gen):
        return []
    return [
        model
        for model in (map(route.model, await route.served(gen)) if args.ask else route.models())
        if all(word.lower() in f"{provider}/{model.id}".lower() for word in args.words)
        and (model.vision or not args.vision)
        and (model.reasoning or not args.reasoning)
        and model.context_window >= args.min_context
    ]


def _described(model: ModelInfo) -> dict[str, Any]:
    prices = model.prices
    cached = {"cacheRead": prices.cache_read, "cacheWrite": prices.cache_write}
    return {
        "provider": model.provider,
        "id": model.id,
        "contextWindow": model.context_window,
        "maxTokens": model.max_tokens,
        "vision": model.vision,
        "reasoning": model.reasoning,
        "efforts": model.efforts,
        "cost": {"input": prices.input, "output": prices.output, **cached},
    }


def _table(models: list[ModelInfo]) -> str:
    rows = [("MODEL", "CONTEXT", "OUTPUT", "$/M IN", "$/M OUT", "")]
    for model in models:
        name = f"{model.provider}/{model.id}"
        rows.append(
            (
                name if name.isprintable() else ascii(name),  # an endpoint's text must not drive the terminal
                f"{model.context_window:,}",
                f"{model.max_tokens:,}",
                f"{model.prices.input:g}" if model.prices.input else "-",
                f"{model.prices.output:g}" if model.prices.output else "-",
                " ".join(word for word, has in (("vision", model.vision), ("reasoning", model.reasoning)) if has),
            )
        )
    width = max(len(row[0]) for row in rows)
    lines = (
        f"{name:<{width}}  {context:>10}{output:>10}{price_in:>9}{price_out:>9}  {abilities}".rstrip()
        for name, context, output, price_in, price_out, abilities in rows
    )
    return "\n".join(lines)
