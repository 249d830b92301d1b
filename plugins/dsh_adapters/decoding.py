"""Bytes in, chunks out. A decoder is synchronous, so a network read costs one call however many events it holds."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic_core import from_json

from dsh_llm.seam import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    FinishReason,
    Json,
    LlmError,
    ReasoningDelta,
    TextDelta,
    Usage,
)

from .errors import from_payload

MAX_EVENT = 32 << 20
MAX_ERROR_BODY = 64 << 10
Kind = Literal["text", "reasoning", "tool-call"]


def too_large() -> LlmError:
    return LlmError("MALFORMED_RESPONSE", f"One event of the stream is over the limit of {MAX_EVENT >> 20} MiB.")


def cut_short() -> LlmError:
    return LlmError("TRANSPORT", "The stream was cut before the reply ended.")


class Decoder:
    """Reads server-sent events and keeps the books on blocks. A protocol supplies `event`."""

    reasons: Mapping[str, FinishReason] = {}
    """The protocol's finish reasons. One that is not here counts as a normal stop."""
    may_tag_thinking = True
    """Whether reasoning at the start of the text, between tags, is taken out of it."""

    def __init__(self) -> None:
        self.out: list[Chunk] = []
        self.usage = Usage()
        self.reason: str | None = None
        """Why the provider stopped. A stream that ends without one was cut."""
        self.done = False
        """Set at the protocol's end marker, after which nothing more is read."""
        self.response_id: str | None = None
        self.open: dict[int, dict[str, Any]] = {}
        """The replay state of each unfinished block, by index."""
        self.began = False
        self._blocks = 0
        self._called = False
        self._run: Kind | None = None
        self._run_index = -1
        self._head = b""
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._half_pair = ""

    def event(self, event: Any) -> None:
        raise NotImplementedError

    # Framing

    def feed(self, data: bytes) -> None:
        if not self.began:
            self._head += data[: MAX_ERROR_BODY - len(self._head)]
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
                if self._data:
                    self._unusual()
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
                    self.event(event)
        if rest:
            self._line += rest
        if len(self._line) + len(self._data) > MAX_EVENT:
            raise too_large()

    def _unusual(self) -> None:
        """An event that the fast parser refused: it spans lines, or has broken text or half a surrogate pair."""
        text = self._data.decode(errors="replace")
        self._data.clear()
        # A pair may be split between two deltas: the half that ends a string waits for the half that starts one.
        text = re.sub(r'(?i)(?<=")(?=\\ud[c-f])', lambda _: self._half_pair, text, count=1)
        half = re.search(r'(?i)(?<!\\)\\ud[89ab][0-9a-f]{2}(?=")', text)
        self._half_pair = half[0] if half else ""
        try:
            event = json.loads(text[: half.start()] + text[half.end() :] if half else text)
        except ValueError:
            raise LlmError("MALFORMED_RESPONSE", f"An event of the stream is not JSON: {text}") from None
        self.event(json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(event, ensure_ascii=False))))

    def eof(self) -> None:
        """The body has ended. A last event that lacks its blank line counts if it is whole."""
        try:
            self.feed(b"\n\n")
        except LlmError as error:
            if error.code != "MALFORMED_RESPONSE":
                raise

    # Blocks

    def start(self, kind: Kind, id: str = "", name: str = "") -> int:
        self.end_run()
        index = self._blocks
        self._blocks += 1
        self._called |= kind == "tool-call"
        self.open[index] = {}
        self.out.append(BlockStart(index, kind, id, name))
        return index

    def end(self, index: int) -> None:
        if index in self.open:
            self.out.append(BlockEnd(index, self.open.pop(index) or None))

    def run(self, kind: Kind) -> int:
        """For protocols that mark no blocks: the block of this kind that is being written, or a new one."""
        if self._run != kind:
            self._run_index = self.start(kind)
            self._run = kind
        return self._run_index

    def end_run(self) -> None:
        if self._run:
            self._run = None
            self.end(self._run_index)

    def text(self, text: str) -> None:
        self.out.append(TextDelta(self._run_index if self._run == "text" else self.run("text"), text))

    def reasoning(self, text: str) -> None:
        self.out.append(ReasoningDelta(self.run("reasoning"), text))

    # The end

    def replay(self) -> Json:
        return {"responseId": self.response_id} if self.response_id else {}

    def finish(self) -> Finish:
        """Close the open blocks, or raise if the stream did not end well."""
        if self.reason is None:
            raise self._unfinished()
        reason = self.reasons.get(self.reason, "stop")
        if reason == "error":
            message = f"The model stopped with {self.reason}."
            if "malformed" in self.reason.lower():  # the model fumbled a call, and usually gets it right next time
                raise LlmError("MALFORMED_RESPONSE", message, retryable=True)
            raise LlmError("SERVER", message)
        for index in list(self.open):
            self.end(index)
        return Finish("tool-calls" if reason == "stop" and self._called else reason, replay=self.replay() or None)

    def _unfinished(self) -> LlmError:
        head = self._head.decode("utf-8-sig", "replace").strip()
        if (self.done and not self._blocks) or not (self.began or head):
            return LlmError("EMPTY_RESPONSE", "The reply was empty. If it always is, check the route's api.")
        if self.began or head.startswith((":", "event:", "data")):
            return cut_short()
        try:
            payload = json.loads(head)
        except ValueError:
            payload = None
        if isinstance(payload, dict) and payload.get("error"):
            return from_payload(payload)
        return LlmError("MALFORMED_RESPONSE", f"The reply is not an event stream. Check baseURL. It begins: {head}")
