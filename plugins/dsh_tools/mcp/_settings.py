"""How to reach one server, as a row or a project's `.mcp.json` says it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from .._config import Settings


class Reconnect(Settings):
    enabled: bool = True
    """Whether to connect again."""
    initial_delay_ms: float = Field(500, gt=0)
    """The first wait. It doubles each time."""
    max_delay_ms: float = Field(30_000, gt=0)
    """The longest wait."""
    max_attempts: int = Field(10, ge=0)
    """After this many, the server's tools are withdrawn."""


class Config(Settings):
    server_name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")
    """The name in its tools' names: 1 to 32 letters, digits, `_` and `-`."""
    transport: Literal["stdio", "streamable-http"] = "stdio"
    """Whether the server is a child process or a URL."""
    command: str = ""
    """The program to start, for `stdio`."""
    args: tuple[str, ...] = ()
    """Its arguments."""
    env: dict[str, str] = Field(default_factory=dict)
    """Its variables, beyond the few that every server gets."""
    cwd: str = ""
    """Where it starts, relative to the YAML file; by default in the harness's folder."""
    url: str = Field("", pattern=r"^https?://")
    """The address, for `streamable-http`."""
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each request."""
    protocol: Literal["auto", "modern", "legacy"] = "auto"
    """`modern` is 2026-07-28, and `legacy` is the handshake of 2024-11-05 to 2025-11-25. `auto` tries `modern` for 5
    s, and then `legacy`.
    """
    roots: bool | None = None
    """Whether the server is told of the sessions' working folders; by default, unless `args` name a folder."""
    tool_call_timeout_ms: float = Field(60_000, gt=0)
    """After this long with no answer or progress, the server is told to stop the call."""
    max_tool_call_ms: float = Field(1_800_000, gt=0)
    """The longest that progress can keep a call going."""
    startup_timeout_ms: float = Field(20_000, gt=0)
    """How long a model request waits for the server. If it is slower, its tools appear later."""
    fail_on_startup_error: bool = False
    """Start the server with the row, and refuse the composition if it fails."""
    max_instruction_bytes: int = Field(32_768, ge=0)
    """How much of the server's instructions joins the system prompt."""
    reconnect: Reconnect = Field(default_factory=lambda: Reconnect.model_validate({}))
    """What is done when the connection is lost."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if self.transport == "stdio" and (not self.command or self.url or self.headers):
            raise ValueError("transport stdio takes a command. For a url, set transport: streamable-http")
        if self.transport != "stdio" and (not self.url or self.command or self.args or self.env or self.cwd):
            raise ValueError("transport streamable-http takes a url and headers, and no command, args, env or cwd")
        return self
