"""Which of a message's images came from the files that it names."""

from __future__ import annotations

from itertools import pairwise

from dsh_llm.seam import File, Image, Message

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def own_images(message: Message) -> list[Image]:
    """The images of *message*, but for those that an `@` in its text attached, and would attach again."""
    images = []
    for before, block in pairwise((None, *message.content)):
        is_named = isinstance(before, File) and before.path.lower().endswith(IMAGE_SUFFIXES)
        if isinstance(block, Image) and not is_named:
            images.append(block)
    return images
