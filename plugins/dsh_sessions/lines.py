"""The bytes of a log: a header line, then one event a line."""

from __future__ import annotations

import gc
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .seam import Draft, History, LogEvent, SessionError, SessionInfo, decode, encode, event_of

FORMAT = "dsh-py"
VERSION = 1


def header_of(line: bytes, path: Path) -> SessionInfo | None:
    """What a first line says, or `None` if it is damaged."""
    try:
        record = decode(line.removeprefix(BOM_UTF8))
    except ValueError:
        return None
    match record:
        case {"type": "session", "format": "dsh-py", "version": int(version)} if version > VERSION:
            raise SessionError(
                f"{path}:1: this log has format version {version}, and this dsh reads up to {VERSION}. Upgrade dsh."
            )
        case {"type": "session", "format": "dsh-py", "id": str(id), "cwd": str(cwd), "createdAt": int(created)}:
            return SessionInfo(id, Path(cwd), created, created, parent=record.get("parentSession"))
    return None


def dump(info: SessionInfo, events: Iterable[LogEvent]) -> bytes:
    header = {"type": "session", "format": FORMAT, "version": VERSION, "id": info.id}
    header |= {"createdAt": info.created, "cwd": str(info.cwd)}
    if info.parent:
        header["parentSession"] = info.parent
    return encode(header) + b"".join(encode(event.to_json()) for event in events)


@dataclass(slots=True)
class Contents:
    header: SessionInfo | None = None
    events: list[LogEvent] = field(default_factory=list)
    history: History = field(default_factory=History)
    damage: list[str] = field(default_factory=list)
    ends_in_newline: bool = True


def load(path: Path) -> Contents:
    # Events hold no cycles, and collections that walk them as they pile up make long logs cost more than their share.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with path.open("rb") as file:
            contents = parse(file, path)
        if len(contents.events) > 1000:
            gc.freeze()  # this pair puts them in the oldest generation at once, which spares two walks
            gc.unfreeze()
        return contents
    finally:
        if collecting:
            gc.enable()


def parse(lines: Iterable[bytes], path: Path) -> Contents:
    """Every whole record of a log, and a note on each line that is not one."""
    log, seen = Contents(), set[int]()
    for number, line in enumerate(lines, 1):
        log.ends_in_newline = line.endswith(b"\n")
        if not line.removeprefix(BOM_UTF8).strip():
            continue
        if not seen and not log.header and (header := header_of(line, path)):
            log.header = header
            continue
        try:
            event = event_of(line)
            if event.seq in seen:
                raise ValueError(f"event {event.seq} a second time")
            log.history.add(event)
        except ValueError as error:
            what = f"a damaged line ({error})" if log.ends_in_newline else f"a torn last line of {len(line)} bytes"
            log.damage.append(f"{path}:{number}: skipped {what}.")
        else:
            seen.add(event.seq)
            log.events.append(event)
    return log


def read_draft(path: Path) -> list[tuple[int, Draft]]:
    """Each whole piece of a draft file, if there is one, with the `seq` of the event that it came before."""
    pieces = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().split(b"\n"):
            with suppress(ValueError):
                match decode(line):
                    case {"seq": int(seq), "kind": str(kind), "text": str(text)}:
                        pieces.append((seq, Draft(kind, text)))
    return pieces
