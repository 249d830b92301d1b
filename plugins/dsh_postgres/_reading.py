"""Reading a log: whole, or as another process writes it."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from dsh_sessions.seam import Draft, History, LogEvent, event_of

from ._connections import Connections, Rows
from ._listener import Listener
from ._schema import unescaped

_PARSE_IN_A_THREAD = 2000
_READ_GAP = 0.01
"""The fewest seconds between a follower's reads, so that a busy writer's commits are read several at a time."""
# One statement is one snapshot, in which an answer's event and its draft are never both there.
# Rows with a `piece` are of the draft, and come before the event whose `seq` they have.
_ROWS = """
SELECT seq, NULL::bigint AS piece, NULL AS kind, line FROM dsh.events WHERE session = %(number)s AND seq > %(after)s
UNION ALL
SELECT seq, piece, kind, text FROM dsh.drafts WHERE session = %(number)s AND piece > %(piece)s
"""
_ORDER = "ORDER BY seq, piece NULLS LAST"
# A last row, with no `seq`, says whether a holder has the session. If the session is deleted, there is none.
_NEWS = f"""
{_ROWS} UNION ALL
SELECT NULL, NULL, CASE WHEN holder IS NULL OR resting THEN 'free' END, NULL FROM dsh.sessions WHERE number = %(number)s
{_ORDER}
"""
_IS_HELD = "SELECT FROM dsh.sessions WHERE number = %s AND dsh.is_held(sessions)"


@dataclass(slots=True)
class Contents:
    events: list[LogEvent] = field(default_factory=list)
    history: History = field(default_factory=History)
    damage: list[str] = field(default_factory=list)
    last_seq: int = -1
    draft: list[Draft] = field(default_factory=list)
    draft_seq: int | None = None


async def load(connections: Connections, number: int) -> Contents:
    rows = await connections.run(_ROWS + _ORDER, {"number": number, "after": -(1 << 63), "piece": 0})
    return await anyio.to_thread.run_sync(_parse, rows) if len(rows) > _PARSE_IN_A_THREAD else _parse(rows)


def _parse(rows: Rows) -> Contents:
    contents = Contents()
    for seq, piece, kind, text in rows:
        if piece:
            contents.draft.append(Draft(unescaped(kind), unescaped(text)))
            contents.draft_seq = seq
            continue
        contents.last_seq = seq
        try:
            event = event_of(text.encode())
            contents.history.add(event)
        except ValueError as error:
            contents.damage.append(f"Skipped event {seq}, whose row in dsh.events is damaged ({error}).")
        else:
            contents.events.append(event)
    return contents


async def follow(
    connections: Connections, listener: Listener, number: int, after: int, forever: bool
) -> AsyncGenerator[LogEvent | Draft, None]:
    last_piece, holder_died = 0, False
    async with listener.listen(f"session/{number}") as hints:
        while news := await connections.run(_NEWS, {"number": number, "after": after, "piece": last_piece}):
            next_read = anyio.current_time() + _READ_GAP
            *rows, (_, _, state, _) = news
            for seq, piece, kind, text in rows:
                if piece:
                    last_piece = piece
                    yield Draft(unescaped(kind), unescaped(text))
                else:
                    after = seq
                    if event := _event(text):
                        yield event
            if not forever and (state == "free" or holder_died):
                return
            # This costs more, so it is asked only of a silent holder. One more read then gets its last events.
            holder_died = not (forever or rows or await connections.run(_IS_HELD, [number]))
            if not holder_died:
                await anyio.sleep_until(next_read)
                await hints.wait()


def _event(line: str) -> LogEvent | None:
    with suppress(ValueError):  # damage, which `load` reports
        return event_of(line.encode())
    return None
