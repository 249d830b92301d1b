"""One event as one line of JSON, which is how every store keeps it; and its text as a terminal may show it."""

from __future__ import annotations

import json
import re
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from .log import LogEvent

# JSON allows these raw, but a terminal acts on the C1 controls, and `str.splitlines` breaks at U+2028.
_UNRULY = re.compile(rb"\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")
_ACTED_ON = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def encode(value: object) -> bytes:
    """One line of valid UTF-8, in which a lone surrogate has become U+FFFD."""
    try:
        line = to_json(value, inf_nan_mode="null", fallback=dict)
    except (PydanticSerializationError, UnicodeError):
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=dict)
        line = re.sub("[\ud800-\udfff]", "\ufffd", text).encode()
    if not line.isascii():
        line = _UNRULY.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), line)
    return line + b"\n"


def decode(line: bytes) -> Any:
    """The value on a line. Raises `ValueError` if there is none."""
    try:
        return from_json(line)
    except ValueError:  # it is stricter than JSON about depth and surrogates
        try:
            return json.loads(encode(json.loads(line.decode())))
        except RecursionError:
            raise ValueError("nested too deeply") from None


def event_of(line: bytes) -> LogEvent:
    """The event that one line of a log holds."""
    match record := decode(line):
        case {"type": str(type), "seq": int(seq), "time": int(time), "data": dict(data)}:
            match record.get("surfaceOp"):
                case {"startSeq": int(start), "endSeq": int(end)}:
                    return LogEvent(type, seq, time, data, (start, end))
            return LogEvent(type, seq, time, data)
    raise ValueError("not an event")


def for_terminal(text: str) -> str:
    """*text* with what a terminal would act on spelled out: controls, and whatever overrides a line's direction.

    Newlines and tabs stay, and so do the joiners and direction marks that ordinary writing and emoji need.
    """
    if text.isprintable():
        return text
    return re.sub(_ACTED_ON, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
