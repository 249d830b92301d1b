"""The params of the Agent Client Protocol's requests, and what they mean to dsh."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator

from dsh_llm.seam import Image, Json, Text
from dsh_sessions.seam import can_be_folder
from dsh_wire.seam import RpcError

from ..serving import Params, image, not_blank, printable


def _folder(path: Path) -> Path:
    if not (path.is_absolute() and os.path.isdir(path)):
        raise ValueError(f"{printable(path)} is not the absolute path of a folder")
    return path


def _present_or_past_folder(path: Path) -> Path:
    if not can_be_folder(path):
        raise ValueError(f"{printable(path)} is not the path of a folder")
    return path


class Pair(Params):
    name: str
    value: str


class McpServer(Params):
    name: str
    type: str = "stdio"
    command: str = ""
    args: list[str] = []
    env: list[Pair] = []
    url: str = ""
    headers: list[Pair] = []

    def config(self, cwd: Path) -> Json | None:
        """For a row `mcp-client`, but for `serverName`. `None` if that row lacks the transport."""
        env, headers = ({pair.name: pair.value for pair in pairs} for pairs in (self.env, self.headers))
        if self.type == "stdio":
            return {"command": self.command, "args": self.args, "env": env, "cwd": str(cwd)}
        return {"transport": "streamable-http", "url": self.url, "headers": headers} if self.type == "http" else None


class Opening(Params):
    cwd: Annotated[Path, AfterValidator(_folder)]
    mcp_servers: list[McpServer] | None = None


class Listing(Params):
    cwd: Annotated[Path, AfterValidator(_present_or_past_folder)] | None = None


class Resource(Params):
    uri: str
    text: str | None = None
    blob: str = ""
    mime_type: str | None = None


class Content(Params):
    type: Literal["text", "image", "resource_link", "resource"]
    text: str = ""
    data: str = ""
    mime_type: str | None = None
    uri: str | None = None
    resource: Resource | None = None

    def block(self) -> Text | Image:
        match self:
            case Content(type="text"):
                return Text(self.text)
            case Content(type="resource_link", uri=str(uri)):
                return Text(f"@{_place(uri)}")
            case Content(resource=Resource(uri=uri, text=str(text))):
                return Text(f"<attached from={_place(uri)!r}>\n{text}\n</attached>")
            case Content(type="image"):
                return image(self.mime_type or "", self.data)
            case Content(resource=Resource(mime_type=str(kind), blob=data)) if kind.startswith("image/"):
                return image(kind, data)
            case Content(resource=Resource(uri=uri)):
                return Text(f"@{_place(uri)} (binary, not attached)")
        raise RpcError(RpcError.INVALID_PARAMS, f"A block of type {self.type} needs a uri.")


class Prompt(Params):
    prompt: list[Content]

    def blocks(self) -> list[Text | Image]:
        return not_blank(map(Content.block, self.prompt))


def _place(uri: str) -> str:
    """A local file as the path that tools take, with any range of lines. Anything else as it is."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")
