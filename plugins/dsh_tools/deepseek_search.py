"""Web search through DeepSeek: a Messages request in which the server runs its own search tool."""

import os
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from dsh_core import Context, Generation, plugin
from dsh_credentials.seam import CREDENTIALS, SECRETS, Secrets

from ._config import Settings
from .seam import WEB_SEARCH, SearchHit, ToolError


class Config(Settings):
    api_key_env: str = "DEEPSEEK_API_KEY"
    base_url: str = Field("", alias="baseURL")
    model: str = "deepseek-flash"
    max_uses: int = Field(5, ge=1)


@plugin(provides=[WEB_SEARCH], config=Config)
def deepseek_search(ctx: Context, config: Config) -> None:
    """Gives `web_search` DeepSeek's search engine."""
    ctx.provide(WEB_SEARCH, _Search(config))
    ctx.contribute(SECRETS, ctx.id, Secrets(variables=(config.api_key_env,)))


class _Search:
    def __init__(self, config: Config) -> None:
        self._config = config

    async def search(self, query: str, gen: Generation) -> Sequence[SearchHit]:
        config, credentials = self._config, gen.get(CREDENTIALS)
        key = await credentials.resolve(config.api_key_env) if credentials else None
        if not key:
            raise ToolError(f"Web search needs a DeepSeek key in {config.api_key_env}, and there is none.")
        import aiohttp

        base = config.base_url or os.environ.get("DEEPSEEK_SEARCH_BASE_URL") or "https://api.deepseek.com/anthropic"
        url = base.rstrip("/").removesuffix("/v1") + "/v1/messages"
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
        body = {
            "model": config.model,
            "max_tokens": 4096,
            "messages": [{"role": "user", "content": f"Use your web search on this, and cite what you find: {query}"}],
            "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": config.max_uses}],
        }
        try:
            async with (
                aiohttp.ClientSession(trust_env=True, timeout=aiohttp.ClientTimeout(120)) as http,
                http.post(url, json=body, headers=headers, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    detail = (await response.text(errors="replace")).replace(key, "***")[:300]
                    raise ToolError(f"The search service answered HTTP {response.status}: {detail}")
                return _hits((await response.json())["content"])
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            raise ToolError(
                f"The search failed with {type(error).__name__}: {str(error).replace(key, '***')}"
            ) from None


def _hits(blocks: list[dict[str, Any]]) -> list[SearchHit]:
    searches = [block.get("content") or [] for block in blocks if block["type"] == "web_search_tool_result"]
    items = [item for found in searches for item in (found if isinstance(found, list) else [found])]
    pages = [item for item in items if item.get("url")]  # the rest are errors, such as one search too many
    if not pages and (items or not searches):
        cause = items[0].get("error_code") if items else "it ran no search"
        raise ToolError(f"The search service gave no results: {cause}.")
    quotes = {c.get("url"): c.get("cited_text") for block in blocks for c in block.get("citations") or ()}
    hits = {p["url"]: SearchHit(p["url"], p.get("title") or "", quotes.get(p["url"]) or "") for p in pages}
    return list(hits.values())
