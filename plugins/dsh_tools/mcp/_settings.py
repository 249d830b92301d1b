"""How to reach one server, as a row or a project's `.mcp.json` says it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from .._config import Settings


class Reconnect(Settings):
    enabled: bool = True
    initial_delay_ms: float = Field(500, gt=0)
    max_delay_ms: float = Field(30_000, gt=0)
    max_attempts: int = Field(10, ge=0)


class Config(Settings):
    server_name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")
    transport: Literal["stdio", "streamable-http"] = "stdio"
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = ""
    url: str = Field("", pattern=r"^https?://")
    headers: dict[str, str] = Field(default_factory=dict)
    protocol: Literal["auto", "modern", "legacy"] = "auto"
    roots: bool = True
    tool_call_timeout_ms: float = Field(60_000, gt=0)
    max_tool_call_ms: float = Field(1_800_000, gt=0)
    startup_timeout_ms: float = Field(20_000, gt=0)
    fail_on_startup_error: bool = False
    max_instruction_bytes: int = Field(32_768, ge=0)
    reconnect: Reconnect = Field(default_factory=lambda: Reconnect.model_validate({}))

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if self.transport == "stdio" and (not self.command or self.url or self.headers):
            raise ValueError("transport stdio takes a command. For a url, set transport: streamable-http")
        if self.transport != "stdio" and (not self.url or self.command or self.args or self.env or self.cwd):
            raise ValueError("transport streamable-http takes a url and headers, and no command, args, env or cwd")
        return self
