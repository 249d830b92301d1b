"""The `credentials` service: keys from a command, the credentials file, the environment and `.env`, in that order."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from pathlib import Path

import anyio
from pydantic import BaseModel, Field

from dsh_core import BEFORE_BUILD, Context, conceal, home, plugin

from .files import NAME, dotenv_entries, edit_store, read_dotenv, read_store
from .seam import CREDENTIALS, SECRETS, CredentialError, Grant, Secrets

_RECORD = "llm-pi-ai/{}"
"""Where DSH keeps a provider's login, so that one login serves both."""
_EARLY = 300
"""Seconds before its expiry at which a grant is renewed."""


class Config(BaseModel):
    commands: dict[str, str] = {}
    """For each key, a shell command that prints it. It runs in the user's home folder with no standard input, and
    its standard error is discarded. Concurrent calls share one run.
    """
    command_cache_ms: float = Field(default=0, alias="commandCacheMs", ge=0)
    """How long a printed key is reused."""
    command_timeout_ms: float = Field(default=60_000, alias="commandTimeoutMs", gt=0)
    """How long such a command may take."""
    project_env: bool = Field(default=True, alias="projectEnv")
    """Whether the working folder's `.env` is read for keys, and counts as a secret file."""
    secret_patterns: list[str] = Field(
        default=["*API_KEY*", "*APIKEY*", "*_TOKEN", "*SECRET*", "*PASSWORD*", "*_PRIVATE_KEY", "*_ACCESS_KEY"],
        alias="secretPatterns",
    )
    """The variables to keep from child processes, in any letter case."""


@plugin(provides=[CREDENTIALS], config=Config)
async def credentials(ctx: Context, config: Config) -> None:
    """Find keys in commands, the credentials file, the environment and `.env`."""
    path = home() / ".credentials.yaml"
    dotenvs = [home() / ".env"]
    if config.project_env:
        dotenvs.insert(0, Path.cwd() / ".env")
    # Kept, so that calls on the old and the new instance of a reload still share one renewal.
    locks: dict[str, anyio.Lock] = await ctx.keep(("credential-locks", path), lambda: defaultdict(anyio.Lock))
    ctx.provide(CREDENTIALS, Store(config, path, dotenvs, locks))
    patterns = [pattern.upper() for pattern in config.secret_patterns]
    file_names = [".env"] if config.project_env else []
    ctx.contribute(SECRETS, ctx.id, Secrets(tuple(config.commands), (path, *dotenvs), patterns, file_names=file_names))
    _conceal_keys(dotenvs, patterns)
    ctx.on(BEFORE_BUILD, lambda: _conceal_keys(dotenvs, patterns))


def _conceal_keys(dotenvs: list[Path], patterns: list[str]) -> None:
    """A plugin may read these files or variables for itself, and then quote a key in an error."""
    entries = [entry for path in dotenvs for entry in dotenv_entries(path)]
    for name, value in entries:
        conceal(value, name=name)
    for name, value in (*entries, *os.environ.items()):
        if any(fnmatchcase(name.upper(), pattern) for pattern in patterns):
            conceal(value, name="secret")  # so that a path or a short word is still left alone


class Store:
    def __init__(self, config: Config, path: Path, dotenvs: list[Path], locks: dict[str, anyio.Lock]) -> None:
        self._config = config
        self._path = path
        self._dotenvs = dotenvs
        self._locks = locks
        self._printed: dict[str, tuple[float, str]] = {}

    async def resolve(self, name: str) -> str | None:
        if name in self._config.commands:
            return await self._from_command(name)
        key = _clean(read_store(self._path)["refs"].get(name), f"{name} in {self._path}")
        key = key or _clean(os.environ.get(name), f"The variable {name}")
        for path in self._dotenvs:
            key = key or _clean(read_dotenv(path, name), f"{name} in {path}")
        return key

    async def grant(self, provider: str, renew: Callable[[Grant], Awaitable[Grant]] | None = None) -> Grant | None:
        seen = self._stored(provider)
        if not (seen and renew and _stale(seen)):
            return seen
        async with self._locks[_RECORD.format(provider)]:
            grant = self._stored(provider)
            if not grant or (grant != seen and grant.get("access")):  # forgotten or renewed while this call waited
                return grant
            renewed = {**grant, **await renew(grant)}
            with anyio.CancelScope(shield=True):  # the provider may already have retired the old token
                await anyio.to_thread.run_sync(self._replace, provider, grant, renewed)
            return renewed

    async def store(self, name: str, secret: str | Grant | None) -> None:
        if isinstance(secret, str):
            if not NAME.fullmatch(name):
                raise CredentialError("A key's name is made of letters, digits and _, such as OPENAI_API_KEY.")
            if not (secret := _clean(secret, "The key")):
                raise CredentialError("The key is empty, so nothing was stored.")
        await anyio.to_thread.run_sync(self._write, name, secret)

    def _write(self, name: str, secret: str | Grant | None) -> None:
        with edit_store(self._path) as document:
            if secret is None:
                document["refs"].pop(name, None)
                document["records"].pop(_RECORD.format(name), None)
            elif isinstance(secret, str):
                document["refs"][name] = secret
            else:
                document["records"][_RECORD.format(name)] = {"kind": "grant", "payload": dict(secret)}

    def _replace(self, provider: str, old: Grant, new: Grant) -> None:
        with edit_store(self._path) as document:
            record = document["records"].get(_RECORD.format(provider)) or {}
            if record.get("payload") == old:  # else a login or a logout has overtaken this renewal
                record["payload"] = new

    def _stored(self, provider: str) -> Grant | None:
        record = read_store(self._path)["records"].get(_RECORD.format(provider)) or {}
        payload = record.get("payload")
        if record.get("kind") == "api-key" and record.get("key"):
            payload = {"access": str(record["key"])}
        if not isinstance(payload, dict):
            return None
        for token in ("access", "refresh"):
            conceal(str(payload.get(token, "")))
        return dict(payload)

    async def _from_command(self, name: str) -> str:
        asked = time.monotonic()
        async with self._locks[name]:
            made, key = self._printed.get(name, (0.0, ""))
            if not key or made + self._config.command_cache_ms / 1000 < asked:  # else it ran while this call waited
                key = await _run(self._config.commands[name], name, self._config.command_timeout_ms / 1000)
                self._printed[name] = time.monotonic(), key
            return key


async def _run(command: str, name: str, seconds: float) -> str:
    """What *command* prints. It runs in the user's home, so that a relative path never names a project's file."""
    from subprocess import DEVNULL

    source = f"The command for {name}"
    try:
        with anyio.fail_after(seconds):
            done = await anyio.run_process(command, stdin=DEVNULL, stderr=DEVNULL, check=False, cwd=Path.home())
    except TimeoutError:
        raise CredentialError(f"{source} took over {seconds:g} s. Raise commandTimeoutMs if it needs that.") from None
    except OSError as error:
        raise CredentialError(f"{source} cannot start: {error.strerror}.") from None
    if done.returncode:
        raise CredentialError(f"{source} exited with {done.returncode}. Run it yourself to see why.")
    if key := _clean(done.stdout.decode("utf-8-sig", "replace"), f"The output of the command for {name}"):
        return key
    raise CredentialError(f"{source} printed nothing.")


def _clean(written: str | None, source: str) -> str | None:
    key = (written or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CredentialError(f"{source} holds a line break or a character that no key has. Copy the key again.")
    conceal(key, name="key")  # a local server's placeholder, such as `ollama`, is too plain a word to hide
    return key or None


def _stale(grant: Grant) -> bool:
    expires = grant.get("expires")
    return not grant.get("access") or (isinstance(expires, int | float) and expires / 1000 - _EARLY < time.time())
