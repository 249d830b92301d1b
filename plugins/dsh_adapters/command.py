"""`dsh models`: the models that the routes list, or that an endpoint says it serves."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from dsh_core import MAIN, Context, Generation, plugin
from dsh_credentials.seam import CredentialError
from dsh_llm.seam import ROUTES, LlmError, ModelInfo


@plugin(provides=[MAIN])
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
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    args = parser.parse_intermixed_args(argv)
    with ctx.lease() as gen:
        providers = gen.contributions(ROUTES)
        if (named := args.ask or args.provider) and named not in providers:
            parser.error(f"there is no provider {named!r}. The providers are: {', '.join(providers)}")
        try:
            found = [model for name in ([named] if named else providers) for model in await _models(gen, name, args)]
        except (LlmError, CredentialError) as error:
            print(f"dsh: {getattr(error, 'code', 'INVALID_CREDENTIAL')}: {error}", file=sys.stderr)
            return 1
    if args.json:
        print(json.dumps([_described(model) for model in found], indent=1))
    elif found:
        print(_table(found))
    else:
        print("dsh: no listed model matches. An unlisted one still works: --model PROVIDER/MODEL.", file=sys.stderr)
    return 0 if found else 1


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
                " ".join(["vision"] * model.vision + ["reasoning"] * model.reasoning),
            )
        )
    width = max(len(row[0]) for row in rows)
    return "\n".join(f"{row[0]:<{width}}  {'{:>10}{:>10}{:>9}{:>9}  {}'.format(*row[1:])}".rstrip() for row in rows)
