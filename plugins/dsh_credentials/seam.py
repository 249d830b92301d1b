"""The credentials seam: keys by name, and what must be kept from child processes."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from dsh_core import Generation, Point, Service

__all__ = ["CREDENTIALS", "SECRETS", "CredentialError", "Credentials", "Grant", "Secrets", "child_environment"]

Grant = Mapping[str, Any]
"""What a login left: `refresh` (the lasting token), and once renewed `access` and `expires` (Unix milliseconds)."""


class CredentialError(Exception):
    """A source of keys cannot be used. The text names it and the fix, and holds no secret."""


class Credentials(Protocol):
    """Finds and stores keys and grants. Provide it to take them from somewhere else, such as a vault."""

    async def resolve(self, name: str) -> str | None:
        """The current value of the key called *name*, or `None`. It never gives another key instead."""

    async def grant(self, provider: str, renew: Callable[[Grant], Awaitable[Grant]] | None = None) -> Grant | None:
        """The stored login for *provider*, or `None`.

        If it has no `access`, or that expires within five minutes, what *renew* makes of it is stored
        and returned. Concurrent calls share one renewal.
        """

    async def store(self, name: str, secret: str | Grant | None) -> None:
        """Save a key under its name, or a grant under its provider's. `None` forgets either."""


@dataclass(frozen=True, slots=True)
class Secrets:
    """Where a row's secrets are found. Contribute it to `SECRETS` under the row's id."""

    variables: Collection[str] = ()
    """The names of variables to keep from child processes."""
    files: Collection[Path] = ()
    """Files for the sandbox to hide."""
    patterns: Collection[str] = ()
    """Upper-case globs, such as `*_API_KEY`, for variables that no row names."""
    file_names: Collection[str] = field(default=(), kw_only=True)
    """Files that are secret in every session's folder, and in the folders above it."""


def _check_secrets(secrets: object) -> None:
    if not isinstance(secrets, Secrets):
        raise TypeError('write Secrets(variables=["MY_KEY"])')
    for name in ("variables", "files", "patterns", "file_names"):
        if isinstance(value := getattr(secrets, name), str | Path):  # its letters would be hidden, and it would not
            raise TypeError(f"{name} is a list; write {name}=[{value!r}]")


CREDENTIALS = Service[Credentials]("credentials")
"""The service of the row `credentials`."""
SECRETS = Point[Secrets]("credentials/secrets", check=_check_secrets)
"""What each row wants kept from tools and child processes, under the row's id."""


def child_environment(gen: Generation) -> dict[str, str]:
    """This process's environment, less every variable that a row has declared secret."""
    declared = gen.contributions(SECRETS).values()
    names = {name for secrets in declared for name in secrets.variables}
    secret = _any_of(tuple(pattern for secrets in declared for pattern in secrets.patterns))
    return {name: value for name, value in os.environ.items() if name not in names and not secret.match(name.upper())}


@lru_cache(maxsize=8)
def _any_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)) if globs else "(?!)")
