"""JSON as other people's programs write and read it."""

import json
import re
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json


def decode_json(data: bytes) -> Any:
    """Parse *data*, with U+FFFD for a byte that is not UTF-8 and for half a surrogate pair. Raises `ValueError`."""
    try:
        return from_json(data)
    except ValueError:
        pass  # the fast parser also stops at 200 levels of nesting
    try:
        text = json.dumps(json.loads(data.decode("utf-8-sig", "replace"), strict=False), ensure_ascii=False)
        return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", text))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode_json(value: object) -> bytes:
    """*value* on one line, by any reader's idea of a line."""
    try:
        line = to_json(value, inf_nan_mode="null", fallback=dict)
    except (PydanticSerializationError, UnicodeError):  # a lone surrogate, or very deep nesting
        line = json.dumps(value, ensure_ascii=False, default=dict).encode(errors="replace")
    if not line.isascii():  # Node's readline ends a line at these
        line = line.replace(b"\xe2\x80\xa8", b"\\u2028").replace(b"\xe2\x80\xa9", b"\\u2029")
    return line
