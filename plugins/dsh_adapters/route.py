"""A provider's settings and a protocol, joined into a `Route`."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, get_args

import anyio
from pydantic_core import from_json, to_json

from dsh_core import Context, Generation
from dsh_credentials.seam import CREDENTIALS, SECRETS, Secrets
from dsh_llm.seam import ROUTES, Effort, LlmError, ModelInfo, Prices, Request, Stream

from . import catalog, claude
from .config import Compat, Model, Provider
from .errors import request_id
from .vendors import Vendor
from .wire import Call, protocol

if TYPE_CHECKING:
    from aiohttp import ClientSession

_MAX_MESSAGE = 1000
_MAX_LISTING = 32 << 20
_CALL_IDS = {"openai-completions": r"[!-~]{1,40}", "bedrock-converse-stream": r"[A-Za-z0-9_.:-]{1,64}"}
# What a decoder raises on JSON of a shape that its protocol does not have.
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


class Pool:
    """The connections of every route. They outlive reloads, and the first request opens them."""

    session: ClientSession | None = None

    async def __aenter__(self) -> Pool:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self.session:
            await self.session.close()


@dataclass(slots=True, repr=False)
class Access:
    """Where one request goes, and what lets it in."""

    base_url: str
    key: str | None
    key_header: str
    headers: dict[str, str] = field(default_factory=dict)
    sign: Callable[[str, dict[str, str], bytes], None] | None = None
    secrets: list[str] = field(default_factory=list)

    def url(self, path: str) -> str:
        base, _, query = self.base_url.partition("?")
        base = base.rstrip("/").removesuffix("/v1") if path.startswith("/v1/") else base.rstrip("/")
        return f"{base}{path}{'&' if '?' in path else '?'}{query}" if query else base + path


async def mount(ctx: Context, routes: Sequence[tuple[str, Vendor, Provider | None]]) -> None:
    """Contribute a route for each name, vendor and settings (`None` if the row does not mention it)."""
    pool = await ctx.keep("llm/connections", Pool)
    variables: set[str] = set()
    for name, vendor, settings in routes:
        ctx.contribute(ROUTES, name, HttpRoute(name, vendor, settings, pool))
        variables.update((vendor.key, (settings or _UNSET).api_key_env or "", *vendor.other_secrets))
    ctx.contribute(SECRETS, ctx.id, Secrets(variables - {""}))


_UNSET = Provider.model_construct()


class HttpRoute:
    def __init__(self, name: str, vendor: Vendor, settings: Provider | None, pool: Pool) -> None:
        self.name = name
        self.vendor = vendor
        self.settings = settings or _UNSET
        self.key_name = self.settings.api_key_env or vendor.key or None
        self.pool = pool
        self.sign_in: dict[Hashable, Any] = {}
        """What a host's last sign-in left, under what it came from. Calls take turns to renew it."""
        self.signing_in = anyio.Lock()

    # Models

    def models(self) -> Sequence[ModelInfo]:
        return [self.model(model.id) for model in self.settings.models or catalog.listed(self.name)]

    def model(self, id: str) -> ModelInfo:
        settings = self.settings
        defaults = settings.default_context_window, settings.default_max_tokens, "image" in settings.default_input
        info = catalog.lookup(self.name, id) or ModelInfo(self.name, id, *defaults)
        if "default_max_tokens" in settings.model_fields_set:
            info = replace(info, max_tokens=min(info.max_tokens, settings.default_max_tokens))
        api = settings.api or self._usual_api(info)
        compat = {**self.vendor.compat, **info.compat, **_written(settings.compat)}
        for entry in self._entries(id):
            api, compat = entry.api or api, compat | _written(entry.compat)
            info = _overridden(info, entry)
        call_id = "[A-Za-z0-9]{9}" if compat.get("thinkingFormat") == "mistral" else _CALL_IDS.get(api)
        if compat.get("inlineToolChanges") and api in ("anthropic-messages", "openai-responses"):
            info = replace(info, tool_changes="in-history" if api == "anthropic-messages" else "additions")
        return replace(
            info, api=api, compat=compat, call_id=call_id or "[A-Za-z0-9_-]{1,64}", retry_policy=settings.retry_policy
        )

    def _usual_api(self, info: ModelInfo) -> str:
        if self.vendor.host == "vertex" and "claude" in info.id:
            return "anthropic-messages"
        if self.name == "openrouter" and claude.binds(info.id):  # only Messages can ask to drop stale thinking
            return "anthropic-messages"
        return (self.vendor.host and info.api) or self.vendor.api

    def _entries(self, id: str) -> list[Model]:
        listed = [model for model in self.settings.models if model.id == id]
        return listed + ([self.settings.model_overrides[id]] if id in self.settings.model_overrides else [])

    async def served(self, gen: Generation) -> Sequence[str]:
        from . import transport

        api = self.settings.api or self.vendor.api
        wire = protocol(api)
        if not wire.MODELS_PATH or self.vendor.host == "vertex":
            raise LlmError("UNSUPPORTED", f"{self.name!r} cannot be asked for its models.")
        access = self._access(wire.KEY_HEADER)
        try:
            await self._sign_in(access, gen, None)
            url, headers = access.url(wire.MODELS_PATH), self._headers(access, wire.HEADERS)
            async with await transport.send(self.pool, self.settings, url, headers) as response:
                answer = await transport.read(response, _MAX_LISTING)
        except LlmError as error:
            self._publishable(error, access)
            raise
        try:
            listing = from_json(answer)
            entries = listing if isinstance(listing, list) else listing["data" if "data" in listing else "models"]
            return [entry.get("id") or entry["name"].removeprefix("models/") for entry in entries or ()]
        except _MISSHAPEN:
            raise LlmError("MALFORMED_RESPONSE", f"{self.name}: the reply is not a list of models.") from None

    # Credentials

    async def configured(self, gen: Generation) -> bool:
        if await self._key(gen):
            return True
        if self.settings.api_key_env:
            return False
        if self.vendor.host == "copilot":
            return bool(await gen[CREDENTIALS].grant("github-copilot"))
        return self.settings is not _UNSET and (self.keyless() or self.vendor.host in ("aws", "vertex"))

    def missing(self, more: str = "") -> LlmError:
        # `dsh login` does not see a --patch, and would store the vendor's usual key instead of the one named there.
        named = self.key_name if self.key_name != self.vendor.key and str(self.key_name).isupper() else self.name
        fix = f"Set it, or run `dsh login {named}`."
        return LlmError("MISSING_CREDENTIAL", f"there is no key in {self.key_name}. {fix} {more}".strip())

    async def _key(self, gen: Generation) -> str | None:
        return await gen[CREDENTIALS].resolve(self.key_name) if self.key_name else None

    def keyless(self) -> bool:
        return self.vendor.local or any(map(_is_secret, self.settings.headers))

    def _access(self, key_header: str) -> Access:
        access = Access(self.settings.base_url or self.vendor.base_url, None, key_header)
        access.secrets += (v.split()[-1] for name, v in self.settings.headers.items() if _is_secret(name) and v.strip())
        return access

    async def _sign_in(self, access: Access, gen: Generation, call: Call | None) -> None:
        key = access.key = await self._key(gen)
        if not key and (self.settings.api_key_env or not (self.vendor.host or self.keyless())):
            raise self.missing()
        if self.vendor.host:
            from . import hosts

            await hosts.locate(self, access, gen, call)

    def _headers(self, access: Access, own: dict[str, str]) -> dict[str, str]:
        headers = {"User-Agent": "dsh-py", "Content-Type": "application/json", **own, **access.headers}
        merged = {name.lower(): value for name, value in (*headers.items(), *self.settings.headers.items())}
        if key := access.key:
            merged[access.key_header.lower()] = f"Bearer {key}" if access.key_header == "Authorization" else key
        if "anthropic-beta" in own and merged["anthropic-beta"] != own["anthropic-beta"]:
            merged["anthropic-beta"] += f",{own['anthropic-beta']}"
        return merged

    def _publishable(self, error: LlmError, access: Access) -> None:
        """Name the provider, and take out any key that it quoted back."""
        text = str(error)
        for secret in (access.key or "", *access.secrets):
            text = text.replace(secret, "[key]") if len(secret) > 5 else text
        text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", text[:_MAX_MESSAGE])
        error.args = (f"{self.name}: {text}",)

    # Calls

    def _call(self, request: Request, model: ModelInfo) -> Call:
        if leading := list(takewhile(lambda message: message.role == "system", request.messages)):
            system = "\n\n".join(filter(None, (request.system, *(message.text for message in leading))))
            request = replace(request, system=system, messages=request.messages[len(leading) :])
        entries = self._entries(model.id)
        # A catalog's limit is not sent where it is optional: some servers count it against the context window.
        limits = [request.max_tokens, *(entry.max_tokens for entry in reversed(entries))]
        if "default_max_tokens" in self.settings.model_fields_set:
            limits.append(model.max_tokens)
        return Call(
            request,
            model,
            Compat.model_validate(model.compat),
            self._effort(request, model, entries),
            next(filter(None, limits), None),
            self.settings.cache_retention,
            {str(level): tokens for level, tokens in self.settings.thinking_budgets.items()},
            vertex=self.vendor.host == "vertex",
        )

    def _effort(self, request: Request, model: ModelInfo, entries: list[Model]) -> str | None:
        effort = self.vendor.fixed_effort or request.reasoning_effort
        if effort is None and (effort := self.settings.reasoning):
            levels: tuple[Effort, ...] = get_args(Effort)
            wanted = "off" if request.purpose == "session-title" else effort
            offered = [level for level in levels if level in (model.efforts or levels)]
            effort = next((level for level in levels[levels.index(wanted) :] if level in offered), offered[-1])
        declared = [entry.reasoning_efforts for entry in entries if entry.reasoning_efforts is not None]
        if not effort or (not model.reasoning and (declared or catalog.lookup(self.name, model.id))):
            return None
        return (effort != "off" and declared and declared[-1] and declared[-1].get(effort)) or effort

    async def stream(self, request: Request, model: ModelInfo, gen: Generation) -> Stream:
        from . import transport

        wire, call = protocol(model.api), self._call(request, model)
        access, reader = self._access(wire.KEY_HEADER), wire.Reader()
        out, usage, response = reader.out, reader.usage, None
        try:
            await self._sign_in(access, gen, call)
            body = to_json(wire.body(call), fallback=dict)
            url, headers = access.url(wire.path(call)), self._headers(access, wire.HEADERS | call.headers)
            if access.sign:
                access.sign(url, headers, body)
            response = await transport.send(self.pool, self.settings, url, headers, body)
            read = response.content.readany
            while True:
                failure, data = None, b""
                try:
                    data = await read()
                except transport.FAILURES as error:
                    # Only the usage can follow a finish reason, so the answer stands.
                    if reader.reason is None:
                        raise transport.failure(error, url, self.settings) from error
                try:
                    reader.feed(data) if data else reader.eof()
                except LlmError as error:
                    failure = error
                except _MISSHAPEN as error:
                    failure = LlmError("MALFORMED_RESPONSE", f"The stream is not {model.api}: {error!r}. Check api.")
                    failure.__cause__ = error
                if reader.usage is not usage:
                    yield (usage := reader.usage)
                for chunk in out:
                    yield chunk
                out.clear()
                if failure:
                    raise failure
                if reader.done or not data:
                    break
            finish = reader.finish()
            await transport.drain(response)
        except LlmError as error:
            if response is not None:
                error.request_id = error.request_id or request_id(response.headers)
            self._publishable(error, access)
            raise
        finally:
            if response is not None:
                response.close()  # one that was read to its end has already gone back to the pool
        for chunk in (*out, usage, finish):
            yield chunk


def _is_secret(header: str) -> bool:
    return bool(re.search("authorization|key|token|secret", header, re.IGNORECASE))


def _written(compat: Compat | None) -> dict[str, Any]:
    return compat.model_dump(by_alias=True, exclude_unset=True) if compat else {}


def _overridden(info: ModelInfo, entry: Model) -> ModelInfo:
    changes: dict[str, Any] = {"context_window": entry.context_window, "max_tokens": entry.max_tokens}
    if modalities := entry.input or entry.input_modalities:
        changes["vision"] = "image" in modalities
    if entry.reasoning_efforts is not None:
        changes |= {"reasoning": bool(entry.reasoning_efforts), "efforts": tuple(entry.reasoning_efforts or ())}
    if cost := entry.cost:
        rate = cost.get
        changes["prices"] = Prices(rate("input", 0), rate("output", 0), rate("cacheRead", 0), rate("cacheWrite", 0))
    return replace(info, **{name: value for name, value in changes.items() if value is not None})
