"""Images in the input box. It holds only text, so each is a mark there, and deleting the mark removes the image."""

from __future__ import annotations

from collections.abc import Iterable
from zlib import crc32

from dsh_llm.seam import Image


class ImageMarks:
    def __init__(self) -> None:
        self._images: dict[str, Image] = {}

    def before(self, text: str, images: Iterable[Image]) -> str:
        """*text*, after a mark for each of *images*. A mark from an earlier chat's history means no other image."""
        marked = {f"[image {crc32(image.data.encode()):08x}]": image for image in images}
        self._images |= marked
        return " ".join([*marked, text])

    def split(self, typed: str) -> tuple[str, list[Image]]:
        """*typed* without its marks, and their images."""
        marks = sorted((mark for mark in self._images if mark in typed), key=typed.index)
        for mark in marks:
            typed = typed.replace(mark, "")
        return typed.strip(), [self._images[mark] for mark in marks]
