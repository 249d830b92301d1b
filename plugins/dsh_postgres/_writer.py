"""One log, open for writing. Appends gather in memory, and go to the database a batch at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from dsh_sessions.seam import Draft, LogEvent, OpenLog, SessionError, SessionInfo, encode, joined

from ._connections import Connections, log
from ._reading import Contents
from ._schema import escaped, event_values
from .seam import Superseded, Unavailable

_WRITE = """
SELECT dsh.write(
    %(number)s::bigint, %(epoch)s::bigint, %(batch)s::bigint, %(state)s, %(title)s, %(updated)s::bigint,
    %(seqs)s, %(lines)s, %(phrases)s, %(settled)s::bigint, %(pieces)s
)
"""
_CHECK = "SELECT EXISTS (SELECT FROM dsh.sessions WHERE number = %s AND epoch = %s)"
# The greatest batch, so that a write which was given up on cannot arrive after this.
_RELEASE = """
UPDATE dsh.sessions SET holder = NULL, batch = 1::bigint << 62 WHERE number = %s AND epoch = %s
RETURNING dsh.hint('session/' || number)
"""

State = Literal["open", "resting", "closed"]


@dataclass(frozen=True, slots=True)
class Claim:
    """The right to write one session, for as long as the database has this epoch."""

    number: int
    epoch: int

    async def release(self, connections: Connections) -> None:
        """Let others in, however long the database takes to come back."""
        with suppress(SessionError):
            while True:
                with suppress(Unavailable):
                    await connections.run(_RELEASE, [self.number, self.epoch])
                    return


@dataclass(frozen=True, slots=True)
class StoreParts:
    """What a writer needs of its store."""

    connections: Connections
    delay: float
    spawn: Callable[[Coroutine[object, object, None]], asyncio.Task[None]]
    forget: Callable[[Writer], None]


class Writer(OpenLog):
    def __init__(
        self, host: StoreParts, claim: Claim, info: SessionInfo, contents: Contents, warnings: list[str]
    ) -> None:
        super().__init__(info, contents.events, contents.history, warnings)
        self._seq = contents.last_seq + 1  # a damaged row keeps its number
        self.id = info.id
        self.claim = claim
        self.state: State = "open"
        self._host = host
        self._failure: SessionError | None = None
        self._inherited_draft = contents.draft
        # What the next batch will hold:
        self._lines: list[bytes] = []
        self._pieces: list[tuple[int, Draft]] = []
        # What the batches so far have left in the database:
        self._batches = 0
        self._pieces_sent = 0
        self._sent_state: State = "open"
        self._oldest_draft = contents.draft_seq
        # The sending:
        self._timer: asyncio.TimerHandle | None = None
        self._next: asyncio.Event | None = None
        """Set once the batch that is due has been stored, or has failed."""
        self._sender: asyncio.Task[None] | None = None
        self._flushes = 0
        """How many wait in `flush`, and so will hear of a failure."""

    def draft(self, kind: str, text: str) -> None:
        if self.reclaim():
            self._pieces.append((self._seq, Draft(kind, text)))
            self._send_soon()

    async def flush(self) -> None:
        self._flushes += 1
        try:
            await (self._send_now().wait() if self.state == "open" else self.settle())
        finally:
            self._flushes -= 1
        if self._failure:
            raise type(self._failure)(*self._failure.args)

    async def settle(self) -> None:
        """Like `flush`, but it asks nothing of the database if nothing is unsent, and raises nothing."""
        if self._timer or self._sender:
            await self._send_now().wait()

    def rest(self) -> None:
        if self.state == "open":
            self.state = "resting"
            self._send_now()

    def reclaim(self) -> bool:
        """It cannot wait for an answer. If another holder got in an instant ago, the next `flush` says so."""
        if self.state == "resting":
            self.state = "open"
            self._send_now()
        return self.state == "open"

    def close(self) -> None:
        if self.state != "closed":
            self.state = "closed"
            self._send_now()

    def supersede(self) -> None:
        """The epoch has moved on. For a holder that had let go, with all its events stored, that is no failure."""
        if self.state == "open" or self._lines:
            self._fail(self._superseded())
        self._end()

    def _store(self, event: LogEvent, line: bytes) -> None:
        if not self.reclaim():
            raise type(self._failure)(*self._failure.args) if self._failure else self._closed()
        self._history.add(event)
        self._lines.append(line)
        if self._history.settled == event.seq:
            self._pieces, self._inherited_draft = [], []
        self._send_soon()

    def _saved_draft(self) -> Iterable[Draft]:
        return self._inherited_draft

    def _send_soon(self) -> None:
        if not (self._timer or self._next):
            self._timer = asyncio.get_running_loop().call_later(self._host.delay, self._send_now)

    def _send_now(self) -> asyncio.Event:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._next = self._next or asyncio.Event()
        self._sender = self._sender or self._host.spawn(self._send_what_is_due())
        return self._next

    async def _send_what_is_due(self) -> None:
        while done := self._next:
            self._next = None
            try:
                await self._send()
            except SessionError as error:
                self._give_up(error)
            except BaseException:  # no flush may take this batch for stored
                self._fail(SessionError(f"The store stopped before session {self.id!r} was saved."))
                if self._next:
                    self._next.set()
                self._next = self._sender = None
                raise
            finally:
                done.set()
        self._sender = None

    async def _send(self) -> None:
        connections, had_events = self._host.connections, bool(self._lines)
        if self._lines or self._pieces or self.state != self._sent_state:
            [(still_mine,)] = await connections.run(_WRITE, self._take_batch())
        elif self.state == "open":
            [(still_mine,)] = await connections.run(_CHECK, [self.claim.number, self.claim.epoch])
        else:
            return
        if not still_mine and had_events:
            self._fail(self._superseded())
        elif not still_mine:
            self.supersede()
        elif self._sent_state == "closed":
            self._end()

    def _take_batch(self) -> dict[str, object]:
        lines, self._lines = self._lines, []
        self._batches += 1
        self._sent_state = self.state
        settled = None
        if self._oldest_draft is not None and self._oldest_draft <= self._history.settled:
            settled, self._oldest_draft = self._history.settled, None
        return {
            "number": self.claim.number,
            "epoch": self.claim.epoch,
            "batch": self._batches,
            "state": self.state,
            "title": escaped(self._history.title),
            "updated": self.events[-1].time if self.events else self._info.created,
            **event_values(self.events[len(self.events) - len(lines) :], lines),
            "settled": settled,
            "pieces": self._take_pieces(),
        }

    def _take_pieces(self) -> str | None:
        rows = []
        for seq, pieces in groupby(self._pieces, lambda pending: pending[0]):
            for run in joined(piece for _, piece in pieces):
                self._pieces_sent += 1
                number = self.claim.epoch << 32 | self._pieces_sent  # so that a later holder's pieces sort later
                rows.append({"piece": number, "seq": seq, "kind": escaped(run.kind), "text": escaped(run.text)})
            if self._oldest_draft is None:
                self._oldest_draft = seq
        self._pieces = []
        return encode(rows).decode() if rows else None

    def _give_up(self, error: SessionError) -> None:
        """Nothing may follow a batch that is in doubt, so this holder is finished."""
        lost = f"Session {self.id!r} is closed, and keeps everything up to its last flush."
        self._fail(type(error)(f"{error} {lost}"))
        if not self._flushes:
            log.warning("%s", self._failure)
        self._host.spawn(self.claim.release(self._host.connections))

    def _superseded(self) -> Superseded:
        return Superseded(f"Session {self.id!r} was taken over by another holder. Open it again to go on.")

    def _fail(self, error: SessionError) -> None:
        self._failure = self._failure or error
        self._end()

    def _end(self) -> None:
        self.state = self._sent_state = "closed"
        self._lines, self._pieces = [], []
        self._host.forget(self)
