"""A session as a client holds it: it reads a mirror, and each write is a request to the worker."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from dsh_core import command_name
from dsh_llm.seam import Json, LlmError
from dsh_sessions.seam import LogEvent, SessionError, SessionInfo, Sessions, no_such_turn

from .events import RECEIVED, Receipt
from .mirror import Mirror
from .tables import Request, Tables
from .temporal import Temporal

_RECEIPT_SECONDS = 1.0
"""How long a worker may need between reading a request and logging its receipt."""
_SILENCE = 5.0
"""Seconds with no news after which a waiting client looks for the reason."""


class RemoteSession(Mirror):
    def __init__(
        self, sessions: Sessions, info: SessionInfo, events: Sequence[LogEvent], tables: Tables, temporal: Temporal
    ) -> None:
        super().__init__(sessions, info, events)
        self._id, self._tables, self._temporal = info.id, tables, temporal
        self._unsent: list[Request] = []
        self._sending = anyio.Lock(fast_acquire=True)
        self._refused: dict[str, str] = {}
        """By request, why it could not be sent."""
        self._posted: list[str] = []
        """The requests that nobody waits for, whose fate `flush` reports."""
        self._obstacle = ""
        self._closed = False

    # `Session`

    def append(self, type: str, data: Json, replaces: tuple[int, int] | None = None) -> LogEvent:
        """The event has no `seq` yet. It is among `events` once `flush` has returned."""
        self.post(Request("append", {"type": type, "data": data, "replaces": replaces}))
        return LogEvent(type, -1, time.time_ns() // 1_000_000, data, replaces)

    def draft(self, kind: str, text: str) -> None:
        raise SessionError("Only the worker that runs a turn streams its answer.")

    def rewind(self, turn: int) -> None:
        if not self.has_turn(turn):
            raise no_such_turn(self._id, turn)
        self.post(Request("rewind", {"turn": turn}))

    async def flush(self) -> None:
        posted, self._posted = self._posted, []
        for id in posted:
            await self.receipt(id)

    async def settle(self) -> None:
        """As `flush`, for a caller who did not ask for what failed. That is only reported."""
        posted, self._posted = self._posted, []
        for id in posted:
            try:
                await self.receipt(id)
            except (SessionError, LlmError) as error:
                logging.getLogger("dsh").warning("%s", error)

    def reclaim(self) -> bool:
        return not self._closed

    def close(self) -> None:
        self._closed = True
        self.nudge()

    # Requests

    def post(self, request: Request) -> None:
        """Have *request* sent in the background, after those before it."""
        self._enqueue(request)
        self._posted.append(request.id)
        self.nudge()

    async def send(self, request: Request) -> None:
        """Return once *request* is accepted: it is stored, and Temporal will have a worker take it."""
        self._enqueue(request)
        await self.send_posted()
        if why := self._refused.pop(request.id, None):
            raise SessionError(why)

    async def call(self, request: Request) -> object:
        await self.send(request)
        return (await self.receipt(request.id)).get("value")

    def is_settled(self, id: str) -> bool:
        return id in self._refused or id in RECEIVED.of(self).receipts

    async def receipt(self, id: str) -> Receipt:
        """Wait for a worker to carry out a request, and raise whatever kept it from that."""
        await self.until(lambda: self.is_settled(id))
        if id in self._refused:
            raise SessionError(self._refused[id])
        receipt = RECEIVED.of(self).receipts[id]
        if "error" in receipt:
            raise LlmError(receipt["code"], receipt["error"]) if "code" in receipt else SessionError(receipt["error"])
        return receipt

    async def wake(self) -> None:
        await self._temporal.wake(self._id)

    async def keep_sending(self) -> None:
        while True:
            if self._unsent:
                await self.send_posted()
            else:
                await self.changed.wait()

    async def send_posted(self) -> None:
        with anyio.CancelScope(shield=True):  # between the two engines, a request is neither accepted nor refused
            async with self._sending:
                batch, self._unsent = self._unsent, []
                if batch and (why := await self._send(batch)):
                    self._refused.update((request.id, why) for request in batch)
                    self.nudge()

    def _enqueue(self, request: Request) -> None:
        if self._closed:
            raise self._is_closed()
        json.dumps(request.data)  # so that what cannot be sent fails its own caller
        self._unsent.append(request)

    async def _send(self, batch: Sequence[Request]) -> str | None:
        """Gives the reason, if *batch* was not accepted."""
        try:
            await self._tables.add(self._id, batch)
        except SessionError as error:
            return f"{error} The request was not accepted."
        try:
            await self._temporal.wake(self._id)
        except SessionError as error:
            return None if await self._was_taken(batch) else f"{error} The request was not accepted."
        return None

    async def _was_taken(self, batch: Sequence[Request]) -> bool:
        """Take *batch* back, unless a worker that already had the session was quicker."""
        with suppress(SessionError):
            if not await self._tables.remove(self._id, [request.id for request in batch]):
                return True
        with anyio.move_on_after(_RECEIPT_SECONDS):
            while batch[0].id not in RECEIVED.of(self).receipts:
                await self.changed.wait()
            return True
        return False

    # Waiting

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for *condition*, however long an engine is down or the workers are away, and say so."""
        while not condition():
            if self._closed:
                raise self._is_closed()
            with anyio.move_on_after(_SILENCE) as silence:
                await self.changed.wait()
            if not silence.cancelled_caught:
                self._obstacle = ""
                continue
            async with anyio.create_task_group() as tasks:
                changed = self.changed
                tasks.start_soon(self._say_why)
                if not condition():
                    await changed.wait()
                tasks.cancel_scope.cancel()

    async def _say_why(self) -> None:
        while True:
            if (obstacle := await self._find_obstacle()) and obstacle != self._obstacle:
                logging.getLogger("dsh").warning("%s Session %r is waiting, and nothing is lost.", obstacle, self._id)
            self._obstacle = obstacle
            await anyio.sleep(_SILENCE)

    async def _find_obstacle(self) -> str:
        try:
            workers = await self._tables.workers()
            await self._temporal.check()
        except SessionError as error:
            return str(error)
        if not any(worker.queue == self._temporal.queue for worker in workers):
            return f"No worker serves the queue {self._temporal.queue!r}. Start one with `{command_name()} worker`."
        return ""

    def _is_closed(self) -> SessionError:
        return SessionError(f"The agent of session {self._id!r} has been closed. Open it again.")
