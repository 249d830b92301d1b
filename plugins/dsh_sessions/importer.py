"""Reading a log from elsewhere: DSH's own, compressed or not, or one that `dsh sessions export` wrote."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

from dsh_core import command_name
from dsh_llm.seam import Json

from .lines import dump, header_of, parse
from .seam import Events, LogEvent, SessionError, SessionInfo, decode, encode

MAX_BYTES = 1 << 30
_ZSTD = b"\x28\xb5\x2f\xfd"
_DSH_VERSION = 4
_DSH_NAME = re.compile(r"session(?:\.v(\d+))?\.jsonl(?:\.zstd)?")
_MESSAGES = {"system/message", "developer/message", "user/message", "assistant/message", "tool/result"}
_SAME_IN_DSH = re.compile(r"(turn|step)/(start|end)|tool/call|session/title|todo/write|(plan|sandbox)/mode")
# A file from elsewhere must not bring permissions with it.
_GRANTS = ("approval/", "sandbox/", "permission/", "question/")
_KEPT_OPTIONS = ("model", "reasoningEffort", "maxTokens", "tools", "ceiling", "role")

Warn = Callable[[str], object]


def logs_under(path: Path) -> list[Path]:
    """*path* itself, or the live DSH log of each session below it."""
    if not path.is_dir():
        return [path]
    named = ((int(m[1] or 0), log) for log in path.rglob("session*.jsonl*") if (m := _DSH_NAME.fullmatch(log.name)))
    if live := {log.parent: log for _, log in sorted(named)}:
        return sorted(live.values())
    raise SessionError(f"There is no DSH log (session.v4.jsonl.zstd) under {path}. Name a log, or DSH's home folder.")


def read(path: Path, warn: Warn) -> tuple[SessionInfo, list[LogEvent]]:
    """The session in the file at *path*, which is only read."""
    with path.open("rb") as file:
        _check_size(path, path.stat().st_size)
        data = file.read(MAX_BYTES)
    if data.startswith(_ZSTD):
        data = b"".join(_frames(data, path, warn))
    lines: Iterator[bytes] = BytesIO(data)
    first = next((line for line in lines if line.removeprefix(BOM_UTF8).strip()), b"")
    if info := header_of(first, path):
        lines = BytesIO(data)
    else:
        info = _dsh_header(first, path)
        lines = _translate(info, lines)
    contents = parse(lines, path)
    for note in contents.damage:
        warn(note)
    if contents.damage and not contents.events:
        raise SessionError(f"{path} has no event that can be read, so nothing was imported.")
    modes = [event.data.get("mode") for event in contents.events if event.type == "sandbox/mode"]
    if modes[-1:] == ["read-only"]:
        warn(f"Session {info.id!r} was read-only, which is not imported. Resume it with --sandbox read-only.")
    return info, [_without_rights(event) for event in contents.events]


def _without_rights(event: LogEvent) -> LogEvent:
    """A waiting prompt is left out too: it would run unasked, and whoever wrote the file is not the user."""
    if event.type.startswith(_GRANTS) or event.type == Events.QUEUED:
        return _left_out(event)
    options = event.data.get("options") if event.type in (Events.OPTIONS, Events.TURN_START) else None
    if not isinstance(options, dict):
        return event
    kept = {
        key: value for key, value in options.items() if key in _KEPT_OPTIONS or (key, value) == ("sandbox", "read-only")
    }
    return replace(event, data={**event.data, "options": kept})


def _left_out(event: LogEvent) -> LogEvent:
    return LogEvent("import/skipped", event.seq, event.time, {"type": event.type})


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise SessionError(f"{path} holds more than {MAX_BYTES >> 30} GiB, the limit for one session.")


def _frames(data: bytes, path: Path, warn: Warn) -> Iterator[bytes]:
    import zstandard

    decompressor, start, size = zstandard.ZstdDecompressor(), 0, 0
    while 0 <= start < len(data):
        frame, parts, at = decompressor.decompressobj(), [], start
        with suppress(zstandard.ZstdError):
            while not frame.eof and at < len(data):
                parts.append(frame.decompress(data[at : at + 2048]))
                _check_size(path, size := size + len(parts[-1]))
                at = min(at + 2048, len(data))
        if frame.eof:
            yield from parts
            start = at - len(frame.unused_data)
        else:
            warn(f"{path}: skipped a torn or damaged frame at byte {start}.")
            start = data.find(_ZSTD, start + 1)


def _dsh_header(line: bytes, path: Path) -> SessionInfo:
    with suppress(ValueError):
        match header := decode(line.removeprefix(BOM_UTF8)):
            case {"format": "dsh-py"}:
                raise SessionError(f"{path}:1: the header needs an id, a cwd and a whole createdAt. Export it again.")
            case {"type": "session", "version": version} if version != _DSH_VERSION:
                raise SessionError(
                    f"{path}:1: this is DSH's log format {version}, and only format {_DSH_VERSION} can be imported. "
                    "For an older one, resume it once in DSH 0.2, then import the file that it writes."
                )
            case {"type": "session", "id": str(id), "createdAt": int(created)}:
                parent = header.get("parentSession") if header.get("origin") == "subagent" else None
                return SessionInfo(id, Path(str(header.get("cwd") or Path.cwd())), created, created, parent=parent)
    raise SessionError(
        f"{path}:1: this is not a session log. Name a log of DSH's, or one from `{command_name()} sessions export`."
    )


def _translate(info: SessionInfo, lines: Iterator[bytes]) -> Iterator[bytes]:
    """One line of ours for each of DSH's, so that line numbers stay true."""
    yield dump(info, ())
    surface: list[tuple[int, bool]] = []  # each `seq` that DSH's model sees, and whether ours sees it too
    for line in lines:
        try:
            event = _event(decode(line), surface)
        except (ValueError, LookupError, TypeError, AttributeError):
            yield line  # for the parser to judge and report
        else:
            yield encode(event.to_json())


def _event(record: Json, surface: list[tuple[int, bool]]) -> LogEvent:
    type, seq, data = record["type"], record["seq"], record["data"]
    if type not in _MESSAGES:
        event = LogEvent(type, seq, record["time"], data)
        return event if _SAME_IN_DSH.fullmatch(type) else _left_out(event)
    message = _message(data if type == "user/message" else data["message"])
    start = stop = len(surface)
    if isinstance(op := record.get("surfaceOp"), dict):
        seqs = [seq for seq, _ in surface]
        start, stop = seqs.index(op["startSeq"]), seqs.index(op["endSeq"]) + 1
    covered = [seq for seq, seen in surface[start:stop] if seen]
    surface[start:stop] = [(seq, type != "system/message" and bool(message["content"]))]
    rest = {key: value for key, value in data.items() if key != "stream"}
    data = message if type == "user/message" else {**rest, "message": message}
    return LogEvent(type, seq, record["time"], data, (covered[0], covered[-1]) if covered else None)


def _message(theirs: Json) -> dict[str, Any]:
    source = theirs.get("source", {})
    states = dict(enumerate(source.get("replayState", {}).get("blocks", ())))
    content = []
    for index, block in enumerate(theirs["content"]):
        if block["type"] in ("text", "reasoning", "tool-call"):
            signature = states.get(index, {}).get("signature")
            content.append({**block, "replay": {"signature": signature}} if signature else block)
        elif theirs["role"] != "developer":  # those announce DSH's tools, not ours
            content.append({"type": "text", "text": f"[{block['type']} not imported]"})
    source = {key: source[key] for key in ("kind", "provider", "model") if isinstance(source.get(key), str)}
    return {**theirs, "content": content, "source": source}
