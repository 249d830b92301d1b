"""What the SDK and ACP servers share: a connection's place in the tree, and the params that both read alike."""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from argparse import ArgumentParser
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import anyio
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from dsh_agent.seam import BEFORE_STEP, Turn
from dsh_conversation.seam import Conversation, Conversations
from dsh_core import MAIN, Context, Generation, Handover, parse_options, resumable, say
from dsh_llm.seam import Image, Json, Text
from dsh_tools.seam import Caller
from dsh_wire.seam import RpcError

from .launch import conversations, running_jobs
from .stdio import Handler, Peer, stdio

HANDOVER_POLL = 0.05
"""While a successor waits, the seconds between looks for a moment with nothing under way."""


class Connection(logging.Handler, ABC):
    """One client on standard input and output. It hears the plugins' warnings as a logging handler."""

    def __init__(self, ctx: Context, peer: Peer, service: Conversations) -> None:
        super().__init__(logging.WARNING)
        self._ctx, self._peer, self._service = ctx, peer, service
        self._loop = asyncio.get_running_loop()

    @abstractmethod
    def methods(self) -> Mapping[str, Handler]: ...

    @abstractmethod
    def conversations(self) -> Sequence[Conversation]: ...

    @abstractmethod
    def warn(self, text: str) -> None: ...

    @abstractmethod
    def save(self) -> Json:
        """What a successor process needs, to go on with this client."""

    @abstractmethod
    async def restore(self, saved: Json) -> None: ...

    @abstractmethod
    async def settle(self) -> None:
        """The client has gone. Return once its last requests have taken effect."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))
        self._loop.call_soon_threadsafe(self.warn, record.getMessage())

    async def _run(self, handover: Handover) -> Json:
        """Serve until the client has gone or a successor takes over, and give what that would need."""
        logging.getLogger("dsh").addHandler(self)
        try:
            if handover.state:
                await self.restore(handover.state)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._leave_for_successor, handover)
                await self._peer.serve(self.methods())
                await self.settle()
                tasks.cancel_scope.cancel()
            return self.save()
        finally:
            with anyio.CancelScope(shield=True):
                async with anyio.create_task_group() as closing:
                    for conversation in self.conversations():
                        closing.start_soon(conversation.aclose)
            logging.getLogger("dsh").removeHandler(self)

    async def _leave_for_successor(self, handover: Handover) -> None:
        await handover.wanted.wait()
        while not self._peer.at_rest or any(conversation.busy for conversation in self.conversations()):
            await anyio.sleep(HANDOVER_POLL)
        with self._ctx.lease() as gen:
            if jobs := [id for one in self.conversations() for id in (*running_jobs(gen, one), *one.state.subagents)]:
                logging.getLogger("dsh").warning("dsh restarts to take a change, which ends %s.", ", ".join(jobs))
        self._peer.handed_over = True
        self._peer.close()

    @classmethod
    async def mount(cls, ctx: Context, profile: str, about: str) -> None:
        """Provide `MAIN`. The connection outlasts a reload of the row, whose next instance goes on serving it."""
        live: list[Connection] = await ctx.keep(("connections", profile), list)

        async def wait_for_slow_clients(gen: Generation, caller: Caller) -> None:
            id = Turn.of(caller).lineage[-1].agent.id
            for connection in live:
                if any(conversation.id == id for conversation in connection.conversations()):
                    await connection._peer.caught_up()

        @resumable
        async def main(argv: Sequence[str], handover: Handover) -> int:
            parse_options(ctx, ArgumentParser(f"dsh --profile {profile}", description=about), argv)
            service = await conversations(ctx)
            async with stdio() as peer:
                live[:] = [cls(ctx, peer, service)]
                saved = await live[0]._run(handover)
            if peer.handed_over:
                handover.give(saved)
            return int(peer.overrun)

        ctx.on(BEFORE_STEP, wait_for_slow_clients)
        ctx.provide(MAIN, main)


class Params(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


def session_id(params: Json) -> str:
    if not isinstance(id := params.get("sessionId"), str) or not id:
        raise RpcError(RpcError.INVALID_PARAMS, "sessionId must be a string that is not empty.")
    return id


def image(mime_type: str, data: str) -> Image:
    if not (data and mime_type.startswith("image/")):
        raise RpcError(RpcError.INVALID_PARAMS, "An image block needs base64 data, and a mimeType such as image/png.")
    return Image(mime_type, data)


def not_blank(blocks: Iterable[Text | Image]) -> list[Text | Image]:
    if not (kept := [block for block in blocks if isinstance(block, Image) or block.text.strip()]):
        raise RpcError(RpcError.INVALID_PARAMS, "The prompt is empty. Give a text or an image block.")
    return kept


def printable(path: Path) -> str:
    """*path* for an error's message. One with a NUL, half a surrogate pair or the like is quoted and escaped."""
    return str(path) if str(path).isprintable() else repr(str(path))
