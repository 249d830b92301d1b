"""Row `inspector`: serves the page, and shows it the tree. It needs no other row."""

import logging
import os
import re
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from socket import socket
from time import monotonic
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, validate_call
from pydantic_core import from_json

from dsh_core import REPORT, STATE, CompositionError, Context, Report, mask, optional, plugin
from dsh_credentials.seam import child_environment
from dsh_sandbox.seam import APPROVE_RELOAD

from . import _tree_view
from ._hub import CHAT, HUB, POLL_SECONDS, Chat, Command, Frame, Hub, Page, Refused

if TYPE_CHECKING:
    from aiohttp import web

_STRICT = ConfigDict(strict=True, arbitrary_types_allowed=True)
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)S?(_\d+)?$", re.IGNORECASE)
_SHORTEST_SECRET = 8


class Config(BaseModel):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=0, ge=0, le=65535, description="0 takes any free port.")
    hostnames: list[str] = Field(default=[], description="Other names under which a browser may reach it.")
    listen: bool = Field(default=True, description="`dsh web` turns this off, and listens once it has read its flags.")


class Inspector:
    def __init__(self, ctx: Context, config: Config, hub: Hub) -> None:
        self._ctx = ctx
        self._config = config
        self._hub = hub
        self._view: Frame = {}
        self._secrets: list[str] = []
        self._expires = 0.0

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
        self._look()
        chat = self._chat()
        frame = page.news(**self._view, off="", chat=bool(chat), warnings=list(self._hub.warnings))
        return self._scrubbed(frame) | (chat.frame(page) if chat else {})  # type: ignore[no-any-return]

    async def obey(self, page: Page, message: str | bytes) -> Frame:
        """Answer `{"id": N, "do": COMMAND, ...arguments}` with `{"reply": {"id": N, "result" or "error": ...}}`."""
        reply: Frame = {"id": None}
        try:
            arguments = _parse(message)
            reply["id"], name = arguments.pop("id"), arguments.pop("do")
            if self._ctx.retired and (why := self._why_off()):
                raise Refused(why)
            chat = self._chat()
            commands: dict[str, Command] = {"reload": self._reload, **(chat.commands if chat else {})}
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

    def reported(self, report: Report) -> None:
        """Note which values a commit changed. The kernel's own report only names the rows."""
        state, tree = self._hub.state, self._ctx.tree
        if report.kind in ("start", "reload", "change"):
            before, state["values"] = state.get("values", {}), _tree_view.values(tree)
            remembered = {past.time for past in tree.history}
            state["changes"] = {time: edits for time, edits in state.get("changes", {}).items() if time in remembered}
            state["changes"][report.time] = _tree_view.difference(before, state["values"])
        self.changed()

    def changed(self, *_: object) -> None:
        self._expires = 0
        self._hub.wake()

    async def _reload(self, page: Page, approve: bool = False) -> bool:
        """Whether the change was taken. If not, the timeline says why."""
        if approve:
            self._ctx.emit(APPROVE_RELOAD)
        try:
            await self._ctx.tree.reload()
        except CompositionError:
            return False
        return True

    def _why_off(self) -> str:
        """For an instance that has retired. Empty if a successor is about to take over."""
        with self._ctx.tree.lease() as gen:
            if gen.get(HUB) is self._hub:
                return ""
        return f"This page is off, since the row {self._ctx.id!r} is not running. It returns when that row is enabled."

    def _chat(self) -> Chat | None:
        with self._ctx.lease() as gen:
            return gen.get(CHAT)

    def _look(self) -> None:
        if monotonic() < self._expires:
            return
        self._expires = monotonic() + POLL_SECONDS / 2
        self._view = _tree_view.describe(self._ctx.tree, self._hub.state.get("changes", {}))
        with self._ctx.lease() as gen:
            harmless = child_environment(gen)
        found = (value for name, value in os.environ.items() if name not in harmless or _SECRET_NAME.search(name))
        self._secrets = sorted((value for value in found if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)

    def _scrubbed(self, value: Any) -> Any:
        """An exception's text or a tool's output may quote a key, which no masking of config can catch."""
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, "***")
        elif isinstance(value, dict):
            return {key: self._scrubbed(inner) for key, inner in value.items()}
        elif isinstance(value, list | tuple):
            return [self._scrubbed(inner) for inner in value]
        return value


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
        print(f"dsh: the inspector is at {address}", file=sys.stderr, flush=True)
        yield


@plugin(provides=[HUB], uses=[optional(CHAT)], config=Config)
async def inspector(ctx: Context, config: Config) -> None:
    """Show this tree in a browser."""
    hub = await Hub.of(ctx)
    if config.listen:
        key = "web-socket", ctx.id, config.host, config.port
        listener = await ctx.listen(config.host, config.port)
        await ctx.keep(key, lambda: _announced(hub, listener, config.host))
    site = Inspector(ctx, config, hub)
    ctx.provide(HUB, hub)
    ctx.on(REPORT, site.reported)
    ctx.on(STATE, site.changed)
    ctx.spawn(site.take_over)
