"""Masking the secrets in a row's config, wherever it is shown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, get_args

from .plugin import Plugin
from .row import KeyPath, Row

MASK = "***"
_SECRET = (
    "(api|access|private)?key|token|secret|pass(word|wd|phrase)?|pwd|pat|auth(orization)?|bearer|cookie|credential|sig"
)
_MAPS = ("headers", "env", "environment")


def masked(row: Row, field: str, plugin: Plugin | None = None) -> Any:
    """A copy of one of the row's fields that is fit to show."""
    declared = set(_declared(plugin.config, set())) if plugin and plugin.config and row.config else set()

    def walk(value: Any, path: KeyPath, hidden: bool) -> Any:
        hidden = hidden or any(map(_secret, getattr(row.marks.get(path), "variables", ())))
        if isinstance(value, dict):
            named = field == "config" or len(path) > 1  # elsewhere the first key is a service's name
            return {
                key: walk(inner, (*path, key), hidden or key in declared or (named and _hides(str(key), inner)))
                for key, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [
                walk(inner, (*path, index), hidden or (index > 0 and _secret_option(value[index - 1])))
                for index, inner in enumerate(value)
            ]
        if value is None or isinstance(value, bool):
            return value
        if hidden:
            return MASK
        if isinstance(value, str):
            return _scrubbed(value)
        return value if isinstance(value, int | float) else f"<{type(value).__name__}>"

    return walk(getattr(row, field), (field,), False)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def _secret(name: str) -> bool:
    """`apiKey` and `GH_TOKEN_2` are secrets. `apiKeyEnv` and `maxTokensField` only say where one is."""
    *_, last = words = _words(name)
    if last in ("env", "file", "path", "field", "url", "ms"):
        return False
    return bool(re.fullmatch(f"({_SECRET})s?", last)) or any(re.search("secret|passw|token$", word) for word in words)


def _hides(key: str, value: object) -> bool:
    if isinstance(value, dict | list) and _words(key)[-1] in _MAPS:
        return True
    counts = isinstance(value, int | float) and _words(key)[-1].endswith(("tokens", "keys"))
    return _secret(key) and not counts


def _secret_option(word: object) -> bool:
    return isinstance(word, str) and word.startswith("--") and "=" not in word and _secret(word)


def _scrubbed(text: str) -> str:
    """Text without the secrets in its URLs, options and headers."""
    text = re.sub(r"(://(?:[^/\s:@]{0,200}:)?)[^/\s]{1,2000}@", rf"\1{MASK}@", text)
    text = re.sub(r"\b(Bearer |Basic |sk-|gh[pos]_)[\w.~+/=-]{8,}", rf"\1{MASK}", text)
    pair = r"""(?<![\w-])([\w-]{1,64}=|--[\w-]{1,64} (?!-))("[^"]*"|'[^']*'|[^\s&;]+)"""
    return re.sub(pair, lambda found: found[1] + (MASK if _secret(found[1]) else _inner(found[2])), text)


def _inner(text: str) -> str:
    """The value of a harmless option may be a URL with a query of its own."""
    return re.sub(r"([\w-]{1,64}=)[^\s&;]+", lambda found: found[1] + MASK if _secret(found[1]) else found[0], text)


def _declared(annotation: Any, seen: set[type]) -> Iterator[str]:
    """The keys, at any depth of a model, whose type is one of pydantic's `Secret` types."""
    if isinstance(annotation, type) and hasattr(annotation, "model_fields") and annotation not in seen:
        seen.add(annotation)
        for name, field in annotation.model_fields.items():
            if _is_secret_type(field.annotation):
                yield from (key for key in (name, field.alias, field.validation_alias) if isinstance(key, str))
            yield from _declared(field.annotation, seen)
    for inner in get_args(annotation):
        yield from _declared(inner, seen)


def _is_secret_type(annotation: Any) -> bool:
    return hasattr(annotation, "get_secret_value") or any(map(_is_secret_type, get_args(annotation)))
