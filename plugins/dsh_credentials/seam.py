"""The credentials seam: keys by name, and what must be kept from child processes."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from dsh_core import Generation, Point, Service

__all__ = ["CREDENTIALS", "SECRETS", "Credentials", "Secrets", "child_environment"]


class Credentials(Protocol):
    async def resolve(self, name: str) -> str | None:
        """The current value of the key called *name*, or `None`. It never gives another key instead."""


@dataclass(frozen=True, slots=True)
class Secrets:
    """Where a row's secrets are found. Contribute it to `SECRETS` under the row's id."""

    variables: Collection[str] = ()
    files: Collection[Path] = ()


CREDENTIALS = Service[Credentials]("credentials")
SECRETS = Point[Secrets]("credentials/secrets")


def child_environment(gen: Generation) -> dict[str, str]:
    """This process's environment, less every variable that a row has declared secret."""
    secret = {name for secrets in gen.contributions(SECRETS).values() for name in secrets.variables}
    return {name: value for name, value in os.environ.items() if name not in secret}
