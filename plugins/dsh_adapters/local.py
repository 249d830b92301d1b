"""Asking a local server what window it has given a model, which is often far less than the model could take."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from dsh_llm.seam import LlmError

from .models import Served
from .vendors import Server

Ask = Callable[[str, dict[str, Any] | None], Awaitable[Any]]
"""Gets the JSON at a path below the server's root, or posts a body there."""

_OLLAMA_LEAST = 4096
"""What Ollama gives a model on a machine with under 24 GiB of video memory."""
_UNANSWERED = (LlmError, LookupError, TypeError, AttributeError, ValueError)


async def probe(server: Server, ask: Ask, model: str) -> Served | None:
    """What the server says, or `None` if it does not answer as that program would."""
    probes = {"ollama": _ollama, "llama.cpp": _llama_cpp, "vllm": _vllm, "lmstudio": _lm_studio}
    with suppress(*_UNANSWERED):
        served = await probes[server](ask, model)
        if served and served.context_window > 0:
            return served
    return None


async def _llama_cpp(ask: Ask, model: str) -> Served:
    try:
        properties = await ask("/props", None)
    except LlmError:
        properties = {}
    if not properties.get("default_generation_settings", {}).get("n_ctx"):  # a router of several models
        properties = await ask(f"/props?model={quote(model, safe='')}", None)
    window = properties["default_generation_settings"]["n_ctx"]
    return Served(int(window), bool(properties.get("modalities", {}).get("vision")))


async def _vllm(ask: Ask, model: str) -> Served:
    entries = {entry["id"]: entry for entry in (await ask("/v1/models", None))["data"]}
    entry = entries[model]
    return Served(int(entry.get("max_model_len") or entries[entry["parent"]]["max_model_len"]))  # a LoRA has none


async def _lm_studio(ask: Ask, model: str) -> Served:
    """A model that is not loaded yet has no window to tell. The first request loads it."""
    entry = {entry["id"]: entry for entry in (await ask("/api/v0/models", None))["data"]}[model]
    return Served(int(entry["loaded_context_length"]), entry.get("type") == "vlm")


async def _ollama(ask: Ask, model: str) -> Served | None:
    shown: dict[str, Any] = {}
    with suppress(LlmError):
        shown = await ask("/api/show", {"model": model})
    vision = "vision" in shown.get("capabilities", ())
    if own := re.search(r"^num_ctx\s+(\d+)", shown.get("parameters", ""), re.MULTILINE):
        return Served(int(own[1]), vision)
    if shown.get("remote_host") or model.endswith("cloud"):  # these get all that they were trained for
        facts = shown["model_info"]
        return Served(int(facts[f"{facts['general.architecture']}.context_length"]), vision)
    window = await _ollama_loaded(ask, model)
    if not window and shown:
        with suppress(LlmError):  # only a loaded model has a window, and the request would load it anyway
            await ask("/api/generate", {"model": model, "stream": False})
        window = await _ollama_loaded(ask, model)
    return Served(window or _OLLAMA_LEAST, vision) if window or shown else None


async def _ollama_loaded(ask: Ask, model: str) -> int | None:
    with suppress(LlmError):
        for entry in (await ask("/api/ps", None))["models"] or ():
            if entry.get("name") in (model, f"{model}:latest") and entry.get("context_length"):
                return int(entry["context_length"])
    return None
