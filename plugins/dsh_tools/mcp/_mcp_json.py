"""The format of `.mcp.json`, as Claude Code and others write it."""

import os
import re
import shlex
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dsh_llm.seam import Json

from ._settings import Config

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_KEYS = ("command", "args", "env", "cwd", "url", "headers")


def parse(
    file: Path, written: Json, taken: Container[str], warn: Callable[[str], None]
) -> tuple[dict[str, Config], list[str]]:
    """The usable servers by name, and a line for the user on what each would run or reach."""
    entries = written.get("mcpServers", written.get("servers", written))
    if not isinstance(entries, dict):
        warn(f"Skipped {file}: mcpServers must be an object, with a key for each server.")
        return {}, []
    configs: dict[str, Config] = {}
    programs = []
    for title, entry in entries.items():
        name = re.sub(r"[^A-Za-z0-9_-]", "_", title)[:32]
        try:
            if not isinstance(entry, dict):
                raise ValueError("it must be an object, with a command or a url")
            if entry.get("disabled") is True:
                continue
            if name in taken or name in configs:
                raise ValueError("another server has that name. Rename one")
            configs[name] = _config(name, entry, file.parent)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"])) or "it is not complete"
            warn(f"Skipped the server {title!r} in {file}: {where}: {fault['msg'].removeprefix('Value error, ')}.")
        except ValueError as error:
            warn(f"Skipped the server {title!r} in {file}: {error}.")
        else:
            programs.append(_described(name, entry))
            if unused := entry.keys() - {*_KEYS, "type", "disabled", "description"}:
                warn(f"The server {title!r} in {file} has keys that dsh does not use: {', '.join(sorted(unused))}.")
    return configs, programs


def _config(name: str, entry: Json, root: Path) -> Config:
    if entry.get("type") in ("sse", "ws"):
        raise ValueError(f"the {entry['type']} transport is not supported. Use type http, whose url often ends in /mcp")
    variables = {**os.environ, "CLAUDE_PROJECT_DIR": str(root), "workspaceFolder": str(root)}

    def substitute(found: re.Match[str]) -> str:
        if found[1] not in variables and found[2] is None:
            raise ValueError(f"it needs the variable {found[1]}. Set it, or write ${{{found[1]}:-default}}")
        return variables.get(found[1]) or found[2] or ""

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expanded(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [expanded(inner) for inner in value]
        return _VARIABLE.sub(substitute, value) if isinstance(value, str) else str(value).lower()

    fields = {key: expanded(entry[key]) for key in _KEYS if entry.get(key)}
    transport = "streamable-http" if "url" in fields else "stdio"
    return Config.model_validate({"serverName": name, "transport": transport, **fields})


def _described(name: str, entry: Json) -> str:
    """Variables are named and never expanded, so the user sees which keys it gets, and no key is shown."""
    target = str(entry.get("url") or "").partition("?")[0]
    line = f"MCP server {name}: {target or shlex.join([str(entry['command']), *map(str, entry.get('args') or ())])}"
    if entry.get("env"):
        line += f" (sets {', '.join(entry['env'])})"
    if used := sorted({found[1] for found in _VARIABLE.finditer(str(entry))}):
        line += f" (is given your {', '.join(used)})"
    return line
