"""Output of any size, held in bounded memory."""

import codecs
from contextlib import suppress
from pathlib import Path

from dsh_core import Generation

from .seam import SPILL, Spill

MAX_SPILL_BYTES = 64 << 20
_NOTES = 600


def room(gen: Generation, most: int = 64_000) -> int:
    """The bytes that a tool can return, beside a few notes, and not have its result spilled."""
    spill = gen.get(SPILL)
    return min(most, max(spill.limit - _NOTES, spill.limit // 2)) if spill else most


class Capture:
    """The head and tail of a stream. Once it outgrows *limit* bytes, the whole of it also goes to a file."""

    def __init__(self, limit: int, spill: Spill | None) -> None:
        self._limit = limit
        self._spill = spill
        self._kept = bytearray()
        self._cut = 0
        self._file: Path | None = None

    def add(self, data: bytes) -> None:
        before = len(self._kept) + self._cut
        self._kept += data
        if (excess := len(self._kept) - self._limit) <= 0:
            return
        try:
            if self._spill and not self._cut:
                self._file, data, before = self._spill.create(), bytes(self._kept), 0
            if self._file and before < MAX_SPILL_BYTES:
                with self._file.open("ab") as file:
                    file.write(data[: MAX_SPILL_BYTES - before])
        except OSError:  # a full disk costs the middle of the output, not the call
            if self._file:
                with suppress(OSError):
                    self._file.unlink()
            self._file = None
        del self._kept[self._limit // 2 : self._limit // 2 + excess]
        self._cut += excess

    def take(self, final: bool = True) -> str:
        """The text since the last take. Unless it is *final*, half a character waits for its rest."""
        head, rest = "", self._kept
        if self._cut:
            whole = self._cut + len(rest) <= MAX_SPILL_BYTES
            saved = f"; {'the whole output is' if whole else 'the first 64 MiB are'} in {self._file}"
            head = rest[: self._limit // 2].decode(errors="replace")
            head += f"\n[{self._cut} bytes cut here{saved if self._file else ''}]\n"
            rest = rest[self._limit // 2 :]
        text, used = codecs.utf_8_decode(rest, "replace", final)
        self._kept, self._cut, self._file = rest[used:], 0, None
        return head + text
