"""Keeping secrets out of text. Every `Problem`, `Report` and log record passes through `mask`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger, LogRecord

MASK = "***"
_SECRET_WORD = (
    "(api|access|private)?key|token|secret|pass(word|wd|phrase)?|pwd|pat|auth(orization)?|bearer|cookie|credential|sig"
)
_POINTERS = ("env", "file", "path", "dir", "field", "url", "ms", "name", "header", "var")
"""The last word of a name such as `apiKeyEnv`, whose value only says where a secret is."""
_concealed: set[str] = set()
secret_sources: set[Callable[[], Iterable[str]]] = set()
"""For each open tree, what gives the secrets in its rows' configs."""


def conceal(secret: str, *, name: str | None = None) -> None:
    """Have `mask` hide this value from now on, in the whole process. One under six characters is not looked for.

    With a *name*, it is treated as an environment variable is: hidden only if that name looks secret.
    """
    if len(secret) >= 6 and (name is None or (is_secret_name(name) and could_be_secret(secret))):
        _concealed.add(secret)


def mask(text: str, *, secrets: Iterable[str] = ()) -> str:
    """*text* with `***` for each secret that is known, or can be told by its form.

    The known ones are *secrets*, those in the config of any open tree, whatever was given to `conceal`, and
    environment variables with secret names.
    """
    if not text:
        return text
    variables = (value for name, value in os.environ.items() if is_secret_name(name) and could_be_secret(value))
    configured = (secret for source in list(secret_sources) for secret in source())
    for secret in sorted({*secrets, *_concealed, *variables, *configured}, key=len, reverse=True):
        for spelling in (secret, repr(secret)[1:-1]):
            text = text.replace(spelling, MASK)
    # YAML reads {apiKey:VALUE}, with no space, as one key, which an error then quotes.
    text = re.sub(r"(?<![\w/-])([A-Za-z][\w-]{0,63}:)(?!//)[\w.~+/=-]{5,}[\w=]", masked_pair, text)
    text = re.sub(r"([?&][\w-]{1,64}=)[^\s&;'\"]+", masked_pair, text)  # a URL's query
    return mask_forms(text)


def masking_logger(name: str) -> Logger:
    """The standard logger, whose records are masked before any handler or later filter sees them."""
    import logging

    logger = logging.getLogger(name)
    logger.addFilter(_mask_record)
    return logger


def _mask_record(record: LogRecord) -> bool:
    import logging

    try:
        message = record.getMessage()
    except Exception:  # its arguments do not fit, and logging's own complaint would print them as they are
        message = f"{record.msg} {record.args}"
    if (shown := mask(message)) != message:
        record.msg, record.args = shown, ()
    if record.exc_info and not record.exc_text:
        record.exc_text = mask(logging.Formatter().formatException(record.exc_info))
    return True


def masked_pair(found: re.Match[str]) -> str:
    """For `re.sub`, where the first group is a name and the rest of the match its value."""
    return found[1] + MASK if is_secret_name(found[1]) else found[0]


def mask_forms(text: str) -> str:
    """*text* without the passwords in its URLs, its bearer tokens, and keys with a well-known prefix."""
    text = re.sub(r"(://(?:[^/\s:@]{0,200}:)?)[^/\s]{1,2000}@", rf"\1{MASK}@", text)
    return re.sub(r"(?<![\w-])(Bearer |Basic |sk-|gh[pos]_)[\w.~+/=-]{8,}", rf"\1{MASK}", text)


def could_be_secret(value: str) -> bool:
    """Whether to look for *value* in messages. A path or a short word would blot out text that the reader needs."""
    shortest = 8 if value.isalpha() else 6
    return len(value) >= shortest and not os.path.exists(value)


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """`apiKey`, `GH_TOKEN_2` and `OPENAI_KEY_BACKUP` are secrets. `apiKeyEnv` and `keyPrefix` are not."""
    parts = words(name)
    if parts[-1] in _POINTERS:
        return False
    if re.fullmatch(f"({_SECRET_WORD})s?", parts[-1]):
        return True
    return any(re.search("secret|passw|token$|apikey", word) for word in parts) or "key" in parts[1:]


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]
