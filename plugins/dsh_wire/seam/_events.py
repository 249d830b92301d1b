"""Server-sent events whose data is JSON."""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from ._errors import WireError
from ._json import decode_json

MAX_EVENT = 32 << 20
_KEEP_ALIVE = r"(?i):|(ping|keep-?alive|heartbeat)\b"


class EventReader:
    """Calls *deliver* with each event's data. It is synchronous, so a network read costs just one call.

    An event is delivered as soon as its data is whole, since some servers leave out the blank line after it.
    With *deltas*, the events' strings are pieces of one text, so a surrogate pair may be split between two of them.
    However a server marks an error, it is delivered as an object with the key `error`.
    """

    def __init__(self, deliver: Callable[[Any], None], *, deltas: bool = False) -> None:
        self.began = False
        """Whether there has been a line of data, which shows that the body is an event stream at all."""
        self.done = False
        """Set at `data: [DONE]`."""
        self.last_id = ""
        """What to send as `Last-Event-ID` to resume the stream."""
        self.retry: float | None = None
        """The seconds that the server wants to pass before that."""
        self._deliver = deliver
        self._deltas = deltas
        self._line = bytearray()
        self._data = bytearray()
        self._id: str | None = None
        self._name = b""
        self._after_cr = False
        self._half_pair = ""

    def feed(self, data: bytes) -> None:
        """Take the next piece of the body. Raises `WireError` for an event that is too large or is not JSON."""
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        lines = data.splitlines()  # on bytes this knows CR and LF only, unlike on str
        rest = lines.pop() if lines and data[-1] not in b"\r\n" else b""
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        for line in lines:
            if not line:
                if self._id is not None:
                    self.last_id, self._id = self._id, None
                if self._data:
                    self._deliver_unusual()
                self._name = b""
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self.began = True
                if self._data:
                    self._data += b"\n" + line[5:]
                    continue
                try:
                    event = from_json(line[5:])
                except ValueError:
                    payload = line.partition(b":")[2].strip()
                    if payload == b"[DONE]":
                        self.done = True
                        return
                    self._data += payload
                else:
                    if self._name == b"error":
                        self._deliver_error(event)
                    elif event is not None:
                        self._deliver(event)
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:") or (self.began and line.startswith(b'{"error"')):
                self.began, self._name, self._data = True, b"error", bytearray(line.removeprefix(b"error:"))
                self._deliver_unusual()
            elif line.startswith((b"id:", b"\xef\xbb\xbfid:")):
                self._id = line.partition(b":")[2].removeprefix(b" ").decode(errors="replace")
            elif line.startswith(b"retry:") and (digits := line[6:].strip()).isdigit():
                self.retry = float(digits) / 1000
        self._line += rest
        if len(self._line) + len(self._data) > MAX_EVENT:
            raise WireError("malformed", f"One event of the stream is over the limit of {MAX_EVENT >> 20} MiB.")

    def eof(self) -> None:
        """The body has ended. A last event that lacks its line end counts if it is whole."""
        last_id = self.last_id
        try:
            self.feed(b"\n\n")
        except WireError:
            pass
        finally:
            self.last_id = last_id  # an event that was cut must be sent again

    def _deliver_unusual(self) -> None:
        """An event that the fast parser refused: it spans lines, or has broken text or half a surrogate pair."""
        text = self._data.decode(errors="replace")
        self._data.clear()
        try:
            event = decode_json((self._rejoined(text) if self._deltas else text).encode())
        except ValueError:
            if re.match(_KEEP_ALIVE, text) or re.match(_KEEP_ALIVE, self._name.decode(errors="replace")):
                return
            if self._name != b"error":
                raise WireError("malformed", f"An event of the stream is not JSON: {text[:1000]}") from None
            event = text
        (self._deliver_error if self._name == b"error" else self._deliver)(event)

    def _deliver_error(self, event: Any) -> None:
        self._deliver(event if isinstance(event, dict) and event.get("error") else {"error": event or "no cause given"})

    def _rejoined(self, text: str) -> str:
        """The half of a pair that ends a string waits for the half that starts one."""
        text = re.sub(r'(?i)(?<=")(?=\\ud[c-f])', lambda _: self._half_pair, text, count=1)
        half = re.search(r'(?i)(?<!\\)\\ud[89ab][0-9a-f]{2}(?=")', text)
        self._half_pair = half[0] if half else ""
        return text[: half.start()] + text[half.end() :] if half else text
