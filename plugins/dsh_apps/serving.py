"""What the SDK and ACP servers share: a connection's place in the tree, and the params that both read alike."""

from __future__ import annotations

import asyncio
import logging
import sys
from abc import ABC, abstractmethod
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from dsh_agent.seam import BEFORE_STEP, Turn
from dsh_core import MAIN, Context, Generation
from dsh_llm.seam import Image, Json, Text
from dsh_tools.seam import Caller

from .jsonrpc import INVALID_PARAMS, Peer, RpcError, stdio


class Connection(logging.Handler, ABC):
    """One client on standard input and output. It hears the plugins' warnings as a logging handler."""

    def __init__(self, ctx: Context, peer: Peer) -> None:
        super().__init__(logging.WARNING)
        self._ctx, self._peer = ctx, peer
        self._loop = asyncio.get_running_loop()

    @abstractmethod
    def serves(self, session_id: str) -> bool: ...

    @abstractmethod
    async def run(self) -> None:
        """Serve until the client has gone, and cancel its turns."""

    @abstractmethod
    def follow(self, turn: Turn) -> None:
        """Report a subagent's turn, which has just begun in a session that this serves."""

    @abstractmethod
    def warn(self, text: str) -> None: ...

    def emit(self, record: logging.LogRecord) -> None:
        print(f"dsh: {self.format(record)}", file=sys.stderr)
        self._loop.call_soon_threadsafe(self.warn, record.getMessage())

    @classmethod
    async def mount(cls, ctx: Context, profile: str, about: str) -> None:
        """Provide `MAIN`. The connection outlasts a reload of the row, whose next instance goes on serving it."""
        live: list[Connection] = await ctx.keep(("connections", profile), list)

        async def before_step(gen: Generation, caller: Caller) -> None:
            turn = Turn.of(caller)
            for connection in live:
                if connection.serves(turn.lineage[-1].agent.id):
                    if turn.parent and not turn.step:
                        connection.follow(turn)
                    await connection._peer.caught_up()

        async def main(argv: Sequence[str]) -> int:
            ArgumentParser(f"dsh --profile {profile}", description=about).parse_args(argv)
            async with stdio() as peer:
                live.append(connection := cls(ctx, peer))
                logging.getLogger("dsh").addHandler(connection)
                try:
                    await connection.run()
                finally:
                    logging.getLogger("dsh").removeHandler(connection)
            return int(peer.overrun)

        ctx.on(BEFORE_STEP, before_step)
        ctx.provide(MAIN, main)


class Params(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


def session_id(params: Json) -> str:
    if not isinstance(id := params.get("sessionId"), str) or not id:
        raise RpcError(INVALID_PARAMS, "sessionId must be a string that is not empty.")
    return id


def image(mime_type: str, data: str) -> Image:
    if not (data and mime_type.startswith("image/")):
        raise RpcError(INVALID_PARAMS, "An image block needs base64 data, and a mimeType such as image/png.")
    return Image(mime_type, data)


def not_blank(blocks: Iterable[Text | Image]) -> list[Text | Image]:
    if not (kept := [block for block in blocks if isinstance(block, Image) or block.text.strip()]):
        raise RpcError(INVALID_PARAMS, "The prompt is empty. Give a text or an image block.")
    return kept
