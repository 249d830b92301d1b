"""Bytes in, chunks out. A decoder is synchronous, so a network read costs one call however many events it holds."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal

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
from dsh_wire.seam import EventReader

from .errors import from_payload, is_error

MAX_ERROR_BODY = 64 << 10
Kind = Literal["text", "reasoning", "tool-call"]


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
        self.blocks = 0
        """How many have begun."""
        self._called = False
        self._run: Kind | None = None
        self._run_index = -1
        self._head = b""
        self._events = EventReader(self.event, deltas=True)

    def event(self, event: Any) -> None:
        raise NotImplementedError

    # Framing

    def feed(self, data: bytes) -> None:
        """Take the next piece of the body. Raises `LlmError` or `WireError`."""
        events = self._events
        if not events.began:
            self._head += data[: MAX_ERROR_BODY - len(self._head)]
        events.feed(data)
        self.began = events.began
        self.done |= events.done

    def eof(self) -> None:
        self._events.eof()
        self.began = self._events.began
        self.done |= self._events.done

    # Blocks

    def start(self, kind: Kind, id: str = "", name: str = "") -> int:
        self.end_run()
        index = self.blocks
        self.blocks += 1
        self._called |= kind == "tool-call"
        self.open[index] = {}
        self.out.append(BlockStart(index, kind, str(id or ""), str(name or "")))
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
        if (self.done and not self.blocks) or not (self.began or head):
            return LlmError("EMPTY_RESPONSE", "The reply was empty. If it always is, check the route's api.")
        if self.began or head.startswith((":", "event:", "data")):
            return cut_short()
        try:
            payload = json.loads(head)
        except ValueError:
            payload = None
        if isinstance(payload, dict) and is_error(payload):
            return from_payload(payload)
        return LlmError("MALFORMED_RESPONSE", f"The reply is not an event stream. Check baseURL. It begins: {head}")
