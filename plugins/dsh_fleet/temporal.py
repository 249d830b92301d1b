"""Row `temporal`: the connection to Temporal, and the task queue of this fleet."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio
from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator
from pydantic.alias_generators import to_camel

from dsh_core import CompositionError, Context, Problem, Service, command_name, mask, plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_sessions.seam import SessionError

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.runtime import Runtime

SESSION_WORKFLOW = "dsh.session.v1"
DELIVERY_WORKFLOW = "dsh.delivery.v1"


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class Config(Settings):
    address: str = Field("", description="HOST:PORT of Temporal's front end.")
    namespace: str = "default"
    """Temporal's namespace. Give each database its own."""
    task_queue: str = Field("dsh", min_length=1, description="The workers of one queue see the same folders.")
    api_key: SecretStr | None = None
    """For a server that wants one. It is kept from the agent's commands."""
    tls: bool | None = Field(None, description="By default it is on if there is a key or a certificate.")
    ca_file: str | None = Field(None, description="The authority to trust, in place of the system's.")
    cert_file: str | None = Field(None, description="This side's certificate, for mutual TLS.")
    key_file: str | None = None
    """The private key of `certFile`. It is hidden from the agent's commands."""
    server_name: str | None = Field(None, description="The name in the server's certificate, if not the host.")
    timeout_ms: int = Field(10_000, ge=1, description="How long one call to Temporal may take.")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("certFile and keyFile go together. Give both, or neither")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("tls is false, so the certificates would not be used. Remove one or the other")
        return self


class Temporal:
    """It connects at the first call, so a command that only reads the log needs no Temporal."""

    def __init__(self, config: Config, ca: bytes | None, cert: bytes | None, key: bytes | None) -> None:
        self.address = config.address
        self.queue = config.task_queue
        self._config = config
        self._pems = ca, cert, key
        self._client: Client | None = None

    @asynccontextmanager
    async def calling(self) -> AsyncIterator[Client]:
        """The client, for a block that has a time limit. Whatever goes wrong with Temporal is a `SessionError`."""
        from temporalio.service import RPCError

        seconds = self._config.timeout_ms / 1000
        try:
            with anyio.fail_after(seconds):
                self._client = self._client or await self._connect()
                yield self._client
        except TimeoutError:
            raise SessionError(f"Temporal at {self.address} did not answer in {seconds:g} s.") from None
        except RPCError as error:
            raise SessionError(mask(f"Temporal at {self.address} says {error.status.name}: {error}")) from None

    async def _connect(self) -> Client:
        from temporalio.client import Client, TLSConfig

        config, (ca, cert, key) = self._config, self._pems
        if not config.address:
            raise SessionError(
                f"No Temporal server is named. Set TEMPORAL_ADDRESS, or run `{command_name()} fleet dev`."
            )
        secure = bool(config.api_key or ca or cert or config.server_name) if config.tls is None else config.tls
        tls = TLSConfig(server_root_ca_cert=ca, domain=config.server_name, client_cert=cert, client_private_key=key)
        api_key = config.api_key.get_secret_value().strip() if config.api_key else None
        try:
            return await Client.connect(
                config.address,
                namespace=config.namespace,
                api_key=api_key,
                tls=tls if secure else False,
                runtime=_quiet_runtime(),
            )
        except (RuntimeError, ValueError) as error:
            raise SessionError(mask(f"Temporal at {config.address} {_why_not_connected(error)}")) from None

    async def wake(self, session_id: str) -> None:
        """Once this returns, some worker will look at the session, whatever becomes of this process."""
        async with self.calling() as client:
            await client.start_workflow(
                SESSION_WORKFLOW,
                session_id,
                id=f"dsh/{session_id}",
                task_queue=self.queue,
                task_timeout=timedelta(seconds=5),
                start_signal="wake",
            )

    async def check(self) -> None:
        """Raise `SessionError` unless the namespace answers."""
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

        async with self.calling() as client:
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))


def _why_not_connected(error: Exception) -> str:
    """The SDK gives a refusal only as the text of its Rust status."""
    if refusal := re.search(r'code: (?:Unauthenticated|PermissionDenied), message: "(.*?)"', str(error)):
        return f"refused this process ({refusal[1]}). Check TEMPORAL_API_KEY, or the certificate."
    return f"cannot be reached: {error}"


@cache
def _quiet_runtime() -> Runtime:
    """By default the SDK prints each retry, where a front end has its answer or its protocol."""
    from temporalio.runtime import Runtime, TelemetryConfig

    return Runtime(telemetry=TelemetryConfig(logging=None))


TEMPORAL = Service[Temporal]("temporal")


@plugin(provides=[TEMPORAL], config=Config)
def temporal(ctx: Context, config: Config) -> None:
    """Connect to Temporal, with TLS or an API key if they are given."""
    if not find_spec("temporalio"):
        raise CompositionError([Problem("A fleet needs Temporal's SDK. Install it with: pip install 'dsh-py[fleet]'")])
    files = {"caFile": config.ca_file, "certFile": config.cert_file, "keyFile": config.key_file}
    ca, cert, key = (ctx.path(path, name) if path else None for name, path in files.items())
    ctx.contribute(SECRETS, ctx.id, Secrets(variables=["TEMPORAL_API_KEY"], files=[key] if key else []))
    ctx.provide(TEMPORAL, Temporal(config, *map(_read, files, (ca, cert, key))))


def _read(setting: str, path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError as error:
        raise CompositionError([Problem(f"Cannot read {setting}, {path}: {error.strerror}.")]) from None
