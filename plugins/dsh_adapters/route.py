"""A provider's models, its account and a protocol, joined into a `Route`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from pydantic_core import from_json, to_json

from dsh_core import Context, Generation
from dsh_credentials.seam import SECRETS, CredentialError, Secrets
from dsh_llm.seam import ROUTES, LlmError, ModelInfo, Request, Stream
from dsh_wire.seam import Http, Response, WireError

from . import transport
from .account import UNMENTIONED, Access, Account
from .apis import protocol
from .config import Provider
from .errors import request_id, stated_window
from .lessons import Lessons
from .models import Models, Served
from .preparing import prepare
from .thinking_tags import ThinkingTags
from .vendors import Vendor
from .wire import Call

_PROBE_LIFE = 60
"""Seconds for which a server's word on a model holds. It may be restarted with another window."""
_PROBE_PATIENCE = 5
_MOST_LESSONS = 4
"""From one request."""
# What a decoder raises on JSON of a shape that its protocol does not have.
_MISSHAPEN = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


async def mount(ctx: Context, routes: Sequence[tuple[str, Vendor, Provider | None]]) -> None:
    """Contribute a route for each name, vendor and settings (`None` if the row does not mention it)."""
    http = await ctx.keep("llm/connections", Http)
    variables: set[str] = set()
    for name, vendor, settings in routes:
        route = HttpRoute(name, vendor, settings or UNMENTIONED, http)
        ctx.contribute(ROUTES, name, route)
        variables.update((route.key_name or "", vendor.key, *vendor.other_keys, *vendor.other_secrets))
    ctx.contribute(SECRETS, ctx.id, Secrets(variables - {""}))


class HttpRoute:
    def __init__(self, name: str, vendor: Vendor, settings: Provider, http: Http) -> None:
        self.vendor = vendor
        self.key_name = settings.api_key_env or vendor.key or None
        self._name = name
        self._settings = settings
        self._http = http
        self._models = Models(name, vendor, settings)
        self._account = Account(name, vendor, settings)
        self._next_probe: dict[str, float] = {}
        self._lessons: dict[str, Lessons] = {}

    def models(self) -> Sequence[ModelInfo]:
        return self._models.listed()

    def model(self, id: str) -> ModelInfo:
        return self._models.describe(id)

    async def configured(self, gen: Generation) -> bool:
        return await self._account.configured(gen)

    async def _sign_in(self, access: Access, gen: Generation, api: str, call: Call | None = None) -> None:
        await self._account.unlock(access, gen, api)
        if self.vendor.host:
            from . import hosts

            await hosts.locate(hosts.SignIn(self._account, access, gen, self._http, call))

    # Asking about models

    async def served(self, gen: Generation) -> Sequence[str]:
        api = self._settings.api or self.vendor.api
        wire = protocol(api)
        if not wire.MODELS_PATH or self.vendor.host == "vertex":
            raise LlmError("UNSUPPORTED", f"{self._name!r} cannot be asked for its models.")
        access = self._account.access(wire.KEY_HEADER)
        try:
            await self._sign_in(access, gen, api)
            return _model_ids(await self._fetch(access.url(wire.MODELS_PATH), access, wire.HEADERS))
        except LlmError as error:
            self._account.publish(error, access)
            raise

    async def probe(self, gen: Generation, model: str) -> None:
        """Learn the window that a local server has given *model*, unless the row says what it is."""
        server = self.vendor.server
        if not server or self._models.states_window(model) or time.monotonic() < self._next_probe.get(model, 0):
            return
        from . import local

        access = self._account.access("Authorization")
        with suppress(LlmError, CredentialError):  # the call that follows will report it
            await self._sign_in(access, gen, self.vendor.api)
            if served := await local.probe(server, partial(self._ask_server, access), model):
                self._models.learn(model, served)
                self._next_probe[model] = time.monotonic() + _PROBE_LIFE

    async def _ask_server(self, access: Access, path: str, body: dict[str, Any] | None) -> Any:
        root = access.base_url.partition("?")[0].rstrip("/").removesuffix("/v1")
        with anyio.move_on_after(None if body else _PROBE_PATIENCE):  # a POST may have to load the model
            return from_json(await self._fetch(root + path, access, {}, to_json(body) if body else None))
        raise LlmError("TIMEOUT", f"{path} did not answer.")

    async def _fetch(self, url: str, access: Access, own: dict[str, str], body: bytes | None = None) -> bytes:
        headers = self._account.headers(access, own)
        return await transport.fetch(self._http, self._settings, url, headers, body)

    # Calls

    async def stream(self, request: Request, model: ModelInfo, gen: Generation) -> Stream:
        wire = protocol(model.api)
        access, reader, tags = self._account.access(wire.KEY_HEADER), wire.Reader(), ThinkingTags()
        tags.done = not reader.may_tag_thinking
        out, usage, response = reader.out, reader.usage, None
        try:
            response = await self._open(request, model, access, gen)
            ended = False
            while not ended:
                failure, data = None, b""
                try:
                    if data := await response.receive():
                        reader.feed(data)
                    else:
                        reader.eof()
                except WireError as error:
                    # Only the usage can follow a finish reason, so the answer stands if the connection breaks then.
                    if data or reader.reason is None:
                        failure = transport.failure(error)
                        failure.__cause__ = error.__cause__
                        if error.kind == "malformed" and reader.blocks:  # the protocol is right, so it broke on the way
                            failure.retryable = True
                except LlmError as error:
                    failure = error
                except _MISSHAPEN as error:
                    failure = _misshapen(model.api, error)
                ended = reader.done or not data or failure is not None
                if reader.usage is not usage:
                    yield (usage := reader.usage)
                for chunk in out if tags.done else tags.sort(out, last=ended):
                    yield chunk
                out.clear()
                if failure:
                    raise failure
            finish = reader.finish()
            await response.drain()
        except LlmError as error:
            if response is not None:
                error.request_id = error.request_id or request_id(response.headers)
            self._learn_from(error, model)
            self._account.publish(error, access)
            raise
        finally:
            if response is not None:
                response.close()  # one that was read to its end has already gone back to the pool
        for chunk in (*out, usage, finish):
            yield chunk

    async def _open(self, request: Request, model: ModelInfo, access: Access, gen: Generation) -> Response:
        """Send *request*, and again for as long as each refusal says how it must differ."""
        wire, lessons, refusals = protocol(model.api), self._lessons.get(model.id, Lessons()), 0
        while True:
            call = prepare(request, model, self._models, self.vendor, self._settings, lessons)
            if not refusals:
                self._refuse_what_would_be_truncated(call)
                await self._sign_in(access, gen, model.api, call)
            body = to_json(wire.body(call), fallback=dict)
            url, headers = access.url(wire.path(call)), self._account.headers(access, wire.HEADERS | call.headers)
            if access.sign:
                access.sign(url, headers, body)
            try:
                return await transport.send(self._http, self._settings, url, headers, body)
            except LlmError as refusal:
                more = lessons.after(refusal, call)
                if more == lessons or (refusals := refusals + 1) > _MOST_LESSONS:
                    raise
                self._learn_from(refusal, model)
                self._lessons[model.id] = lessons = more

    def _refuse_what_would_be_truncated(self, call: Call) -> None:
        """Ollama drops the start of a prompt that is too long, and says nothing."""
        served = self._models.served(call.model.id)
        if self.vendor.server == "ollama" and served and call.prompt_tokens > served.context_window:
            raise LlmError(
                "CONTEXT_WINDOW_EXCEEDED",
                f"The prompt has about {call.prompt_tokens:,} tokens, and Ollama gives this model "
                f"{served.context_window:,}. Restart Ollama with more, as in OLLAMA_CONTEXT_LENGTH=65536.",
            )

    def _learn_from(self, error: LlmError, model: ModelInfo) -> None:
        """An overflow often names the real window, which the next request and compaction should go by."""
        window = stated_window(error)
        if window and window < model.context_window:
            self._models.learn(model.id, Served(window, model.vision))


def _model_ids(answer: bytes) -> list[str]:
    try:
        listing = from_json(answer)
        if not isinstance(listing, list):
            listing = listing["data"] if "data" in listing else listing["models"]
        return [entry.get("id") or entry["name"].removeprefix("models/") for entry in listing or ()]
    except _MISSHAPEN:
        raise LlmError("MALFORMED_RESPONSE", "the reply is not a list of models. Check baseURL.") from None


def _misshapen(api: str, cause: Exception) -> LlmError:
    error = LlmError("MALFORMED_RESPONSE", f"The stream has an event that is not {api}. Check this provider's api.")
    error.__cause__ = cause
    return error
