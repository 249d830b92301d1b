"""Telling which values in a row's config are secrets."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, get_args

from .masking import MASK, could_be_secret, is_secret_name, mask_forms, masked_pair, words
from .plugin import Plugin, config_keys
from .row import KeyPath, Row

_MAPS = ("headers", "env", "environment")


def masked(row: Row, field: str, plugin: Plugin | None = None) -> Any:
    """A copy of one of the row's fields that is fit to show.

    Without its *plugin*, as for a disabled row, any text in a config might be a `SecretStr`, so none is shown.
    """
    return _walk(row, field, plugin, hide_text=field == "config" and plugin is None, found=lambda value: None)


def secrets_in(row: Row, plugin: Plugin | None) -> list[str]:
    """The secret values in a row's config, to be looked for in messages."""
    values: list[object] = []
    if row.config:
        _walk(row, "config", plugin, hide_text=False, found=values.append)
    texts = [value for value in values if isinstance(value, str)]
    return [text for text in texts if could_be_secret(text)]


def _walk(row: Row, field: str, plugin: Plugin | None, *, hide_text: bool, found: Callable[[object], None]) -> Any:
    """The masked copy. *found* is called with each value that is known to be a secret."""
    model = plugin.config if plugin and row.config else None
    declared = config_keys(model, lambda each: _is_secret_type(each.annotation))

    def walk(value: Any, path: KeyPath, secret: bool, doubtful: bool) -> Any:
        """A *doubtful* value, such as any header, is masked in place. It is too often harmless to hunt for."""
        secret = secret or any(map(is_secret_name, getattr(row.marks.get(path), "variables", ())))
        if isinstance(value, dict):
            named = field == "config" or len(path) > 1  # elsewhere the first key is a service's name
            return {
                shown_key(key): walk(
                    inner,
                    (*path, key),
                    secret or key in declared or (named and _names_a_secret(str(key), inner)),
                    doubtful or (named and isinstance(inner, dict | list) and words(str(key))[-1] in _MAPS),
                )
                for key, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [
                walk(inner, (*path, index), secret or (index > 0 and _secret_option(value[index - 1])), doubtful)
                for index, inner in enumerate(value)
            ]
        if value is None or isinstance(value, bool):
            return value
        if secret:
            found(value.get_secret_value() if hasattr(value, "get_secret_value") else value)
        if secret or doubtful:
            return MASK
        if isinstance(value, str):
            return MASK if hide_text else _scrubbed(value)
        return value if isinstance(value, int | float) else f"<{type(value).__name__}>"

    return walk(getattr(row, field), (field,), False, False)


def shown_key(key: Any) -> Any:
    """YAML reads `{apiKey:VALUE}`, with no space, as one key."""
    name, colon, _ = str(key).partition(":")
    return f"{name}:{MASK}" if colon and is_secret_name(name) else key


def _names_a_secret(key: str, value: object) -> bool:
    counts = isinstance(value, int | float) and words(key)[-1].endswith(("tokens", "keys"))
    return is_secret_name(key) and not counts


def _secret_option(word: object) -> bool:
    return isinstance(word, str) and word.startswith("--") and "=" not in word and is_secret_name(word)


def _scrubbed(text: str) -> str:
    """Text without the secrets in its URLs, options and headers."""

    def option(found: re.Match[str]) -> str:
        name, value = found.groups()
        if is_secret_name(name):
            return name + MASK
        return name + re.sub(r"([\w-]{1,64}=)[^\s&;]+", masked_pair, value)  # it may be a URL with a query

    name_and_value = r"""(?<![\w-])([\w-]{1,64}=|--[\w-]{1,64} (?!-))("[^"]*"|'[^']*'|[^\s&;]+)"""
    return re.sub(name_and_value, option, mask_forms(text))


def _is_secret_type(annotation: Any) -> bool:
    return hasattr(annotation, "get_secret_value") or any(map(_is_secret_type, get_args(annotation)))
