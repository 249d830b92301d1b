"""What an agent has seen of each file. It is a fold over the log, so it outlasts a resume and follows a rewind."""

import hashlib
from pathlib import Path
from typing import Any, TypedDict

from dsh_sessions.seam import Events, EventType, Fold

from .seam import INNER_RESULT, Caller


class Seen(TypedDict):
    file: str
    digest: str


WRITTEN = EventType[Seen]("file/written")
_LOGGED = Fold(dict[str, str])


@_LOGGED.on(WRITTEN)
def _written(digests: dict[str, str], seen: Seen) -> None:
    digests[seen["file"]] = seen["digest"]


def _read(digests: dict[str, str], result: Any) -> None:
    """A read needs no event of its own: it is in the `meta` of its result."""
    if seen := (result.get("meta") or {}).get("seen"):
        _written(digests, seen)


_LOGGED.on(Events.TOOL_RESULT)(_read)
_LOGGED.on(INNER_RESULT)(_read)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def last_seen(caller: Caller, real: Path) -> str | None:
    """The digest of the file as this agent last read or wrote it."""
    return _of_this_turn(caller).get(str(real)) or _LOGGED.of(caller.session).get(str(real))


def note_read(caller: Caller, real: Path, digest: str) -> Seen:
    """Returns what the result's `meta` must hold as `seen`."""
    _of_this_turn(caller)[str(real)] = digest
    return Seen(file=str(real), digest=digest)


def note_written(caller: Caller, real: Path, digest: str) -> None:
    seen = note_read(caller, real, digest)
    WRITTEN.append(caller.session, {**seen, "file": seen["file"].encode(errors="replace").decode()})


def _of_this_turn(caller: Caller) -> dict[str, str]:
    """What is not in the log yet, as when a program calls the pipeline and logs no results."""
    marks = [event.seq for type in (Events.TURN_START, Events.REWIND) if (event := caller.session.last(str(type)))]
    if caller.state.get("tool-fs", (None,))[0] != marks:
        caller.state["tool-fs"] = marks, {}
    digests: dict[str, str] = caller.state["tool-fs"][1]
    return digests
