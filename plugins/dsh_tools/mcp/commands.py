"""Row `mcp-commands`: `/mcp`, each server's prompts as commands, and the servers' part of `dsh doctor`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dsh_conversation.seam import COMMAND_MISSING, COMMAND_SOURCES, Chat, Command, CommandError
from dsh_core import Context, Generation, plugin
from dsh_credentials.seam import SECRETS, Secrets
from dsh_llm.seam import Block, Json, Text
from dsh_setup.seam import DOCTOR, Diagnosis

from ..seam import ToolError
from . import token_folder
from ._registry import START_TRUSTED, servers_in

if TYPE_CHECKING:
    from ._server import Server

_USAGE = "[restart|login|logout SERVER]"


@plugin
def commands(ctx: Context) -> None:
    """The command `/mcp`, and a command for each prompt of an MCP server."""
    ctx.contribute(COMMAND_SOURCES, ctx.id, _commands)
    ctx.on(COMMAND_MISSING, _start_for_prompt)
    ctx.contribute(DOCTOR, ctx.id, _examine)
    ctx.contribute(SECRETS, ctx.id, Secrets(files=[token_folder()]))


async def _commands(gen: Generation, cwd: Path) -> Mapping[str, Command]:
    found = {"mcp": Command(_mcp, "Show the MCP servers, or restart or sign in to one", _USAGE)}
    for server in servers_in(gen, cwd).values():
        from ._tools import full_name

        for prompt in server.prompts:
            summary = " ".join(str(prompt.get("description") or f"A prompt of {server.name}").split())
            name = full_name(server.name, prompt["name"])
            found[name] = Command(partial(_prompt, name, server, prompt), summary, _usage(prompt))
    return found


async def _start_for_prompt(gen: Generation, cwd: Path, name: str) -> None:
    """A server's prompts are known only once it has started."""
    if name.startswith("mcp__"):
        await _started(gen, cwd)


async def _mcp(chat: Chat, gen: Generation, argument: str) -> None:
    servers = await _started(gen, chat.options.cwd)
    match argument.split():
        case []:
            pass
        case ["restart" | "login" | "logout" as action, name] if name in servers:
            if action != "restart":
                await _change_login(chat, servers[name], action)
            await servers[name].restart()
        case _:
            raise CommandError(f"Usage: /mcp {_USAGE}. The servers are: {', '.join(servers) or 'none'}.")
    if servers:
        chat.table((name, server.status) for name, server in servers.items())
    else:
        chat.show("No MCP server is running. Those of a project's .mcp.json start with a prompt, once you trust them.")


async def _change_login(chat: Chat, server: Server, action: str) -> None:
    async def visit(url: str) -> None:
        import webbrowser

        chat.show(f"To sign in to {server.name}, open {url} in a browser on this machine.")
        await anyio.to_thread.run_sync(webbrowser.open, url, abandon_on_cancel=True)

    if server.login is None:
        raise CommandError(f"{server.name} has no sign-in: it is a local program, or has an Authorization header.")
    try:
        await (server.login.sign_in(visit) if action == "login" else server.login.sign_out())
    except ToolError as error:
        raise CommandError(str(error)) from None


async def _prompt(name: str, server: Server, prompt: Json, chat: Chat, gen: Generation, typed: str) -> list[Block]:
    from ._content import to_blocks

    params = {"name": prompt["name"], "arguments": _arguments(name, prompt, typed)}
    try:
        answer = await server.request("prompts/get", params, server.exchange(answerer=chat.options.answerer))
    except ToolError as error:
        raise CommandError(str(error)) from None
    blocks: list[Block] = [Text(f"/{name} {typed}".strip())]
    for message in answer.get("messages") or ():
        speaker = "Assistant: " if message.get("role") == "assistant" else ""
        for block in to_blocks(message.get("content")):
            blocks.append(Text(f"\n\n{speaker}{block.text}") if isinstance(block, Text) else block)
    return blocks


def _declared(prompt: Json) -> dict[str, bool]:
    """Whether each argument is required, by name."""
    listed = (each for each in prompt.get("arguments") or () if isinstance(each, dict))
    return {str(each.get("name")): bool(each.get("required")) for each in listed}


def _usage(prompt: Json) -> str:
    return " ".join(name.upper() if required else f"[{name.upper()}]" for name, required in _declared(prompt).items())


def _arguments(name: str, prompt: Json, typed: str) -> dict[str, str]:
    """Words fill the arguments in order, and the last one takes the rest."""
    declared = _declared(prompt)
    try:
        words = shlex.split(typed) if len(declared) > 1 else [typed.strip()]
    except ValueError:  # an apostrophe
        words = typed.split()
    last = max(len(declared) - 1, 0)
    values = zip(declared, [*words[:last], " ".join(words[last:])], strict=False)
    given = {key: value for key, value in values if value}
    if any(required and key not in given for key, required in declared.items()):
        raise CommandError(f"Usage: /{name} {_usage(prompt)}")
    return given


async def _started(gen: Generation, cwd: Path) -> Mapping[str, Server]:
    await gen.serial(START_TRUSTED, gen, cwd)
    servers = servers_in(gen, cwd)
    async with anyio.create_task_group() as tasks:
        for server in servers.values():
            server.want(cwd)
            tasks.start_soon(server.start)
    return servers


async def _examine(gen: Generation, cwd: Path) -> list[Diagnosis]:
    return [_diagnosis(server) for server in (await _started(gen, cwd)).values()]


def _diagnosis(server: Server) -> Diagnosis:
    subject = f"MCP server {server.name}"
    if server.state == "connected":
        return Diagnosis(subject, "ok", server.status)
    if server.state == "needs sign-in":
        return Diagnosis(subject, "warning", server.state, server.error)
    fix = "Check its url and headers." if server.config.url else "Run its command by hand to see why."
    return Diagnosis(subject, "broken", server.error or "it is not answering.", fix)
