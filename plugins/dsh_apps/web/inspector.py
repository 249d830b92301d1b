"""Row `inspector`: serves the page, and shows it the tree. It needs no other row."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from socket import socket
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field, ValidationError, validate_call
from pydantic_core import from_json

from dsh_core import REPORT, STATE, Context, ContextError, command_name, mask, optional, plugin, say

from ._hub import CHAT, HUB, Chat, Command, Frame, Hub, Page, Refused
from ._inspection import Inspection

if TYPE_CHECKING:
    from aiohttp import web

_STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)


class Config(BaseModel):
    host: str = Field(default="127.0.0.1", min_length=1)
    """The address to listen on."""
    port: int = Field(default=0, ge=0, le=65535, description="0 takes any free port.")
    hostnames: list[str] = Field(default=[], description="Other names under which a browser may reach it.")
    listen: bool = Field(default=True, description="`dsh web` turns this off, and listens once it has read its flags.")


class Inspector:
    def __init__(self, ctx: Context, config: Config, hub: Hub, inspection: Inspection) -> None:
        self._inspection = inspection
        self._ctx = ctx
        self._config = config
        self._hub = hub

    async def take_over(self) -> None:
        self._hub.site = self
        self._hub.address = self._config.host, self._config.port
        self._hub.ready.set()
        self._hub.wake()

    async def respond(self, request: "web.BaseRequest", bound: str) -> "web.StreamResponse":
        from ._http import respond

        return await respond(self._hub, request, bound, self._config.hostnames)

    def frame(self, page: Page) -> Frame:
        if self._ctx.retired:
            return page.news(off=self._why_off())
        chat = self._chat()
        frame = page.news(**self._inspection.topics(), off="", chat=bool(chat), warnings=list(self._hub.warnings))
        return frame | (chat.frame(page) if chat else {})

    async def obey(self, page: Page, message: str | bytes) -> Frame:
        """Answer `{"id": N, "do": COMMAND, ...arguments}` with `{"reply": {"id": N, "result" or "error": ...}}`."""
        reply: Frame = {"id": None}
        try:
            arguments = _parse(message)
            reply["id"], name = arguments.pop("id"), arguments.pop("do")
            if self._ctx.retired and (why := self._why_off()):
                raise Refused(why)
            chat = self._chat()
            commands: dict[str, Command] = {**self._inspection.commands, **(chat.commands if chat else {})}
            if name not in commands:
                raise Refused(f"There is no command {name[:40]!r}. The commands are: {', '.join(commands)}.")
            reply["result"] = await validate_call(config=_STRICT)(commands[name])(page, **arguments)
        except ValidationError as error:
            reply["error"] = "; ".join(f"{str(e['loc'][0])[:40]}: {e['msg']}" for e in error.errors()[:5])
        except Refused as error:
            reply["error"] = str(error)
        except Exception as error:
            logging.getLogger("dsh").exception("A request from the web page failed.")
            reply["error"] = f"A plugin failed with {type(error).__name__}: {error}"
        if "error" in reply:
            reply["error"] = mask(reply["error"])
        return {"reply": reply}

    def _why_off(self) -> str:
        """For an instance that has retired. Empty if a successor is about to take over."""
        try:
            with self._ctx.tree.lease() as gen:
                if gen.get(HUB) is self._hub:
                    return ""
        except ContextError:  # the tree has closed, and the socket closes only when its turn comes
            return f"{command_name()} is stopping."
        return f"This page is off, since the row {self._ctx.id!r} is not running. It returns when that row is enabled."

    def _chat(self) -> Chat | None:
        with self._ctx.lease() as gen:
            return gen.get(CHAT)


def _parse(message: str | bytes) -> Frame:
    try:
        request = from_json(message, allow_inf_nan=False)
    except ValueError as error:
        raise Refused(f"The request is not JSON: {error}.") from None
    if not (isinstance(request, dict) and isinstance(request.get("id"), int) and isinstance(request.get("do"), str)):
        raise Refused("A request is an object with a number `id` and a command `do`.")
    return request


@asynccontextmanager
async def _announced(hub: Hub, listener: socket, host: str) -> AsyncIterator[None]:
    async with hub.serve(listener, host) as address:
        say(f"the inspector is at {address}", masked=False)
        yield


@plugin(provides=[HUB], uses=[optional(CHAT)], config=Config)
async def inspector(ctx: Context, config: Config) -> None:
    """Show this tree in a browser."""
    hub = await Hub.of(ctx)
    if config.listen:
        key = "web-socket", ctx.id, config.host, config.port
        listener = await ctx.listen(config.host, config.port)
        await ctx.keep(key, lambda: _announced(hub, listener, config.host))
    inspection = Inspection(ctx, hub)
    site = Inspector(ctx, config, hub, inspection)
    ctx.provide(HUB, hub)
    ctx.on(REPORT, inspection.reported)
    ctx.on(STATE, inspection.changed)
    ctx.spawn(site.take_over)
