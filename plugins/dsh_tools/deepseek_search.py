"""Web search through DeepSeek: a Messages request in which the server runs its own search tool."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import Field

from dsh_agent.seam import BEFORE_STEP
from dsh_core import Context, Generation, plugin
from dsh_credentials.seam import CREDENTIALS, SECRETS, CredentialError, Secrets
from dsh_llm.seam import ToolSpec
from dsh_sessions.seam import Events
from dsh_wire.seam import Http, WireError, decode_json, encode_json

from ._config import Settings
from .seam import OFFER, WEB_SEARCH, Caller, SearchHit, ToolError

_MAX_ANSWER_BYTES = 16 << 20


class Config(Settings):
    api_key_env: str = "DEEPSEEK_API_KEY"
    """The name of the key. While it has no value, `web_search` is not offered."""
    base_url: str = Field("", alias="baseURL")
    """The address; by default `$DEEPSEEK_SEARCH_BASE_URL`, or else DeepSeek's own."""
    model: str = "deepseek-flash"
    """The model that searches."""
    max_uses: int = Field(5, ge=1)
    """The most searches that it may make for one query."""


@plugin(provides=[WEB_SEARCH], config=Config)
def deepseek_search(ctx: Context, config: Config) -> None:
    """Gives `web_search` DeepSeek's search engine."""
    search = _Search(config)
    ctx.provide(WEB_SEARCH, search)
    ctx.on(BEFORE_STEP, search.look_for_key)
    ctx.on(OFFER, search.offer)
    ctx.contribute(SECRETS, ctx.id, Secrets(variables=(config.api_key_env,)))


class _Search:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._has_key = False
        self._looked_in: object = None

    async def look_for_key(self, gen: Generation, caller: Caller) -> None:
        """Once in each turn, until there is one."""
        turn, credentials = Events.TURN_START.last(caller.session), gen.get(CREDENTIALS)
        if self._has_key or not credentials or turn is self._looked_in:
            return
        self._looked_in = turn
        try:
            self._has_key = bool(await credentials.resolve(self._config.api_key_env))
        except CredentialError:
            self._has_key = True  # a search will then say what is wrong with it

    def offer(
        self, gen: Generation, caller: Caller, specs: Sequence[ToolSpec], next: Callable[..., Sequence[ToolSpec]]
    ) -> Sequence[ToolSpec]:
        if self._has_key or gen.get(WEB_SEARCH) is not self:
            return next()
        return next(gen, caller, [spec for spec in specs if spec.name != "web_search"])

    async def search(self, query: str, gen: Generation) -> Sequence[SearchHit]:
        config, credentials = self._config, gen.get(CREDENTIALS)
        key = await credentials.resolve(config.api_key_env) if credentials else None
        if not key:
            raise ToolError(f"Web search needs a DeepSeek key in {config.api_key_env}, and there is none.")

        base = config.base_url or os.environ.get("DEEPSEEK_SEARCH_BASE_URL") or "https://api.deepseek.com/anthropic"
        url = base.rstrip("/").removesuffix("/v1") + "/v1/messages"
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01", "content-type": "application/json"}
        body = {
            "model": config.model,
            "max_tokens": 4096,
            "messages": [{"role": "user", "content": f"Use your web search on this, and cite what you find: {query}"}],
            "tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": config.max_uses}],
        }
        try:
            async with Http() as http:
                response = await http.request("POST", url, headers=headers, body=encode_json(body), idle=120)
                async with response:
                    answer = await response.read(_MAX_ANSWER_BYTES)
            if response.status != 200:
                detail = answer.decode(errors="replace").replace(key, "***")[:300]
                raise ToolError(f"The search service answered HTTP {response.status}: {detail}")
            return _hits(decode_json(answer)["content"])
        except (WireError, ValueError, LookupError, TypeError) as error:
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
