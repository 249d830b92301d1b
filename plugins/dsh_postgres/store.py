"""Row `session-persistence-postgres`: sessions in a database that many processes share."""

from __future__ import annotations

import os
from importlib.util import find_spec
from pathlib import Path

from pydantic import BaseModel, Field

from dsh_core import CompositionError, Context, Problem, plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_sessions.seam import SESSIONS, SessionError

from .seam import POSTGRES

_VARIABLE = "DSH_POSTGRES_URL"


class Config(BaseModel):
    url: str | None = Field(None, repr=False, description=f"A URL or libpq's key=value pairs; ${_VARIABLE} by default.")
    max_connections: int = Field(5, alias="maxConnections", ge=2, description="For this process, whatever it runs.")
    patience_ms: int = Field(30_000, alias="patienceMs", ge=1, description="How long to wait for the database.")
    delay_ms: int = Field(20, alias="delayMs", ge=0, description="How long deltas and events gather, if none flushes.")


@plugin(provides=[SESSIONS, POSTGRES], config=Config)
async def postgres(ctx: Context, config: Config) -> None:
    """Keep sessions in PostgreSQL."""
    if not find_spec("psycopg"):
        raise _refusal("This store needs psycopg. Install it with: pip install 'dsh-py[postgres]'")
    from ._connections import options_of
    from ._store import opened

    if not (url := (config.url or os.environ.get(_VARIABLE, "")).strip()):
        raise _refusal(f"No database is named. Set {_VARIABLE} to a URL such as postgresql://HOST/DATABASE?user=NAME.")
    limits = config.max_connections, config.patience_ms / 1000, config.delay_ms / 1000
    try:
        options = options_of(url)
        ctx.contribute(SECRETS, ctx.id, _secrets(url, options))
        store = await ctx.keep(("postgres", url, limits), lambda: opened(options, *limits))
    except SessionError as error:
        raise _refusal(str(error)) from None
    ctx.provide(SESSIONS, store)
    ctx.provide(POSTGRES, store)


def _refusal(reason: str) -> CompositionError:
    return CompositionError([Problem(reason)])


def _secrets(url: str, options: dict[str, str]) -> Secrets:
    """Every place from which libpq takes a password or a key."""
    variables = [_VARIABLE, "PGPASSWORD", *(name for name, value in os.environ.items() if value.strip() == url)]
    files = [
        options.get("passfile") or os.environ.get("PGPASSFILE") or "~/.pgpass",
        options.get("sslkey") or os.environ.get("PGSSLKEY") or "~/.postgresql/postgresql.key",
        os.environ.get("PGSERVICEFILE") or "~/.pg_service.conf",
    ]
    return Secrets(variables, [Path(os.path.expanduser(file)).absolute() for file in files])
