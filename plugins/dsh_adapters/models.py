"""What a provider's models are: the row's word first, then the server's, the catalog's, and a relative's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from dsh_llm.seam import ModelInfo, Prices

from . import catalog, claude
from .config import Compat, Model, Provider
from .vendors import Vendor

_CALL_IDS = {"openai-completions": r"[!-~]{1,40}", "bedrock-converse-stream": r"[A-Za-z0-9_.:-]{1,64}"}
_MISTRAL_MODELS = r"(?i)(mi[sx]|mini?s|magis|codes|devs|pix)tral"
_MOST_DESCRIBED = 64
_FIRST_HAND = ("anthropic", "openai", "google", "azure", "amazon-bedrock", "google-vertex")
"""Providers that are known to pass a schema on to the model. A gateway may not."""


class Served(NamedTuple):
    """What a server has said about a model."""

    context_window: int
    vision: bool = False


class Models:
    def __init__(self, name: str, vendor: Vendor, settings: Provider) -> None:
        self._name = name
        self._vendor = vendor
        self._settings = settings
        self._served: dict[str, Served] = {}
        self._described: dict[str, ModelInfo] = {}

    def listed(self) -> Sequence[ModelInfo]:
        return [self._describe(model.id) for model in self._settings.models or catalog.listed(self._name)]

    def entries(self, id: str) -> list[Model]:
        """What the row says about a model. A later entry beats an earlier one."""
        override = self._settings.model_overrides.get(id)
        return [model for model in self._settings.models if model.id == id] + ([override] if override else [])

    def in_catalog(self, id: str) -> bool:
        return catalog.lists(self._name, id)

    def states_window(self, id: str) -> bool:
        return any(entry.context_window for entry in self.entries(id))

    def served(self, id: str) -> Served | None:
        return self._served.get(id)

    def learn(self, id: str, served: Served) -> None:
        self._served[id] = served
        self._described.pop(id, None)

    def describe(self, id: str) -> ModelInfo:
        if id not in self._described:
            if len(self._described) >= _MOST_DESCRIBED:  # a client may name any model
                self._described.clear()
            self._described[id] = self._describe(id)
        return self._described[id]

    def _describe(self, id: str) -> ModelInfo:
        settings = self._settings
        info = catalog.lookup(self._name, id) or self._unlisted(id)
        if "default_max_tokens" in settings.model_fields_set:
            info = replace(info, max_tokens=min(info.max_tokens, settings.default_max_tokens))
        if served := self.served(id):
            info = replace(info, context_window=served.context_window, vision=info.vision or served.vision)
        api = settings.api or self._usual_api(info)
        compat = {**self._vendor.compat, **info.compat, **_written(settings.compat)}
        for entry in self.entries(id):
            api, compat = entry.api or api, compat | _written(entry.compat)
            info = _overridden(info, entry)
        if compat.get("inlineToolChanges") and api in ("anthropic-messages", "openai-responses"):
            info = replace(info, tool_changes="in-history" if api == "anthropic-messages" else "additions")
        is_mistral = compat.get("thinkingFormat") == "mistral" or re.search(_MISTRAL_MODELS, id)
        return replace(
            info,
            api=api,
            compat=compat,
            call_id="[A-Za-z0-9]{9}" if is_mistral else _CALL_IDS.get(api, "[A-Za-z0-9_-]{1,64}"),
            retry_policy=settings.retry_policy,
            structured_output=compat.get("structuredOutput") or self._structured_output(api, id),
        )

    def _unlisted(self, id: str) -> ModelInfo:
        settings, written = self._settings, self._settings.model_fields_set
        info = ModelInfo(
            self._name,
            id,
            settings.default_context_window,
            settings.default_max_tokens,
            vision="image" in settings.default_input,
            compat=self._vendor.unlisted_compat,
        )
        if not (relative := catalog.relative(self._name, id)):
            return info
        if relative.provider == self._name:
            info = replace(info, api=relative.api, compat=relative.compat)
        return replace(
            info,
            context_window=(info if "default_context_window" in written else relative).context_window,
            vision=(info if "default_input" in written else relative).vision,
            max_tokens=min(info.max_tokens, relative.max_tokens),
        )

    def _usual_api(self, info: ModelInfo) -> str:
        if self._vendor.host == "vertex" and "claude" in info.id:
            return "anthropic-messages"
        if self._name == "openrouter":  # only Messages can ask to drop stale thinking
            needs_messages = claude.binds(info.id) and not info.id.endswith(":batch")
            return "anthropic-messages" if needs_messages else "openai-completions"
        speaks_several = self._vendor.host or len(self._vendor.urls) > 1
        return info.api if speaks_several and info.api else self._vendor.api

    def _structured_output(self, api: str, id: str) -> Literal["none", "without-tools", "with-tools"]:
        if not self._vendor.local and catalog.ALIASES.get(self._name, self._name) not in _FIRST_HAND:
            return "none"
        if api == "google-generative-ai" and "gemini" in id:
            return "without-tools" if re.search(r"gemini-[12]\b", id) else "with-tools"
        if api == "bedrock-converse-stream":
            native = (4, 5) <= claude.version(id) <= (4, 6)  # Bedrock withholds it from later ones
        elif api == "anthropic-messages":
            native = claude.version(id) >= (4, 5) and self._vendor.host != "vertex"  # off by default there
        else:
            native = bool(re.match(r"gpt-(4o|4\.1|[5-9])|o[3-9]", id))
        return "with-tools" if native else "none"


def _written(compat: Compat | None) -> dict[str, Any]:
    return compat.model_dump(by_alias=True, exclude_unset=True) if compat else {}


def _overridden(info: ModelInfo, entry: Model) -> ModelInfo:
    changes: dict[str, Any] = {"context_window": entry.context_window, "max_tokens": entry.max_tokens}
    if modalities := entry.input or entry.input_modalities:
        changes["vision"] = "image" in modalities
    if entry.reasoning_efforts is not None:
        changes |= {"reasoning": bool(entry.reasoning_efforts), "efforts": tuple(entry.reasoning_efforts or ())}
    if cost := entry.cost:
        changes["prices"] = Prices(
            cost.get("input", 0), cost.get("output", 0), cost.get("cacheRead", 0), cost.get("cacheWrite", 0)
        )
    return replace(info, **{name: value for name, value in changes.items() if value is not None})
