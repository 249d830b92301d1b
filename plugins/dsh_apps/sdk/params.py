"""The params of the SDK server's methods."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from dsh_agent.seam import Options
from dsh_llm.seam import Effort, Message, Text
from dsh_sandbox.seam import Mode
from dsh_wire.seam import RpcError

from ..serving import Params, image, not_blank, printable


def _folder(path: Path) -> Path:
    if not os.path.isdir(path):
        raise ValueError(f"{printable(path)} is not a folder")
    return path.resolve()


class Settings(Params):
    """What `initialize` sets for every session, and `session/open` for one."""

    cwd: Annotated[Path, AfterValidator(_folder)] | None = None
    provider: str | None = None
    model: str | None = None
    reasoning_effort: Effort | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    sandbox: Mode | None = None
    role: str | None = None
    tools: list[str] | None = None

    @property
    def spec(self) -> str | None:
        if self.provider and not self.model:
            raise RpcError(
                RpcError.INVALID_PARAMS, "A provider needs a model too. Give both, or neither for the default."
            )
        return f"{self.provider}/{self.model}" if self.provider else self.model

    def over(self, options: Options) -> Options:
        given: dict[str, Any] = {"cwd": self.cwd, "model": self.spec, "sandbox": self.sandbox}
        given |= {"reasoning_effort": self.reasoning_effort, "max_tokens": self.max_tokens, "role": self.role}
        options = replace(options, **{name: value for name, value in given.items() if value})
        return replace(options, tools=self.tools) if "tools" in self.model_fields_set else options


class Initialize(Settings):
    capabilities: dict[str, bool] = {}
    pool: dict[Literal["maxAgents", "idleTtlMs"], int] = {}


class Fork(Params):
    source: str = Field(alias="from")
    turn: int | None = Field(default=None, ge=0)


class Content(Params):
    type: Literal["text", "image"]
    text: str = ""
    data: str = ""
    mime_type: str = ""


class Prompt(Params):
    content_blocks: list[Content]

    @property
    def message(self) -> Message:
        blocks = (image(b.mime_type, b.data) if b.type == "image" else Text(b.text) for b in self.content_blocks)
        return Message("user", tuple(not_blank(blocks)), kind="user")
