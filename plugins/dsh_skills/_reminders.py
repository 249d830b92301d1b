"""Messages that keep the model up to date, and what it can still see of them.

A reminder is only ever appended, so the provider's cached prefix stands. Its event records a digest of each thing
that it told, so the log alone says what a resume, a rewind or a compaction has left in view.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256

from dsh_llm.seam import Message
from dsh_sessions.seam import Events
from dsh_tools.seam import Caller

from ._files import printable


@lru_cache(maxsize=256)
def digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]


def remind(caller: Caller, kind: str, text: str, digests: Mapping[str, str]) -> None:
    """Append a reminder. An empty digest records that the thing is gone."""
    text = re.sub(r"(?i)<(?=/?system-reminder)", "&lt;", printable(text))
    message = Message.user(f"<system-reminder>\n{text}\n</system-reminder>", kind)
    Events.USER_MESSAGE.append(caller.session, {**message.to_json(), "digests": dict(digests)})


def in_view(caller: Caller, kind: str) -> dict[str, str]:
    """The latest digest of each thing that the history tells of. It reads only the messages new since last time."""
    history, events = caller.session.history, caller.session.events
    # Positions, with the `seq` found there: of each reminder, and of the last message read.
    found, last = caller.state.get(f"reminders/{kind}", ([], None))
    if not last or any(at >= len(history) or history[at][0] != seq for at, seq in (*found, last)):
        found, last = [], (-1, -1)
    found = found + [(at, history[at][0]) for at in range(last[0] + 1, len(history)) if history[at][1].kind == kind]
    caller.state[f"reminders/{kind}"] = found, (len(history) - 1, history[-1][0]) if history else None

    digests: dict[str, str] = {}
    for _, seq in found:
        digests.update(events[bisect_left(events, seq, key=lambda event: event.seq)].data.get("digests", {}))
    return {name: value for name, value in digests.items() if value}
