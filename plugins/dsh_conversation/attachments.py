"""What goes with a message: the files that it names with `@`, and its images at a size that providers take."""

from __future__ import annotations

import os
import re
from base64 import b64decode
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dsh_core import Generation
from dsh_llm.seam import Block, File, Image, Message, Text
from dsh_sandbox.seam import POLICY, SandboxError
from dsh_tools.seam import IMAGES, ToolError

from .seam import IMAGE_SUFFIXES

TEXT_BYTES = 100_000
"""For all the files of one message together."""
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


class Attacher:
    """For one message."""

    def __init__(self, gen: Generation, cwd: Path) -> None:
        self.warnings: list[str] = []
        self._cwd = cwd
        self._images = gen.get(IMAGES)
        self._policy = policies.resolve(gen, cwd, "read-only") if (policies := gen.get(POLICY)) else None
        self._room = TEXT_BYTES

    def complete(self, message: Message, mentioning: str, typed: str) -> Message:
        """*message*, with the files that *mentioning* names after its first block. It blocks.

        Of a file that *typed* does not name too, the model gets only the path and size.
        """
        first, *rest = (self._fitted(block) if isinstance(block, Image) else block for block in message.content)
        return replace(message, content=(first, *self._files(mentioning, _named(typed, self._cwd)), *rest))

    def _fitted(self, image: Image) -> Image:
        with suppress(ToolError, ValueError):  # the provider may still take it, or will say why not
            if self._images:
                return self._images.fit(b64decode(image.data), "An attached image")
        return image

    def _files(self, text: str, to_read: Container[str]) -> Iterator[Block]:
        for name, path in _named(text, self._cwd).items():
            try:
                yield (file := File(name, path.stat().st_size))
                if name in to_read and (content := self._content(file, path)):
                    yield content
            except (OSError, SandboxError, ToolError) as error:
                self.warnings.append(f"The model gets only the path of {name}. {error}")

    def _content(self, file: File, path: Path) -> Block | None:
        """Only what the agent's own tools could read is attached."""
        if not self._policy:
            return None
        real = self._policy.for_reading(path)
        images = self._images if path.suffix.lower() in IMAGE_SUFFIXES else None
        if file.size > (images.max_bytes if images else self._room):
            raise ToolError("It is too large to attach.")
        if images:
            return images.fit(real.read_bytes(), file.path)
        if "\0" in (content := real.read_text("utf-8-sig", "replace")):
            return None
        self._room -= file.size
        return Text(f"<attached from={file.path!r}>\n{content}\n</attached>")


def _named(text: str, cwd: Path) -> dict[str, Path]:
    files = {}
    for quoted, bare in _MENTION.findall(text):
        for name in (quoted or bare, bare.rstrip(".,;:!?)")):
            if os.path.isfile(path := cwd / os.path.expanduser(name)):
                files[name] = path
                break
    return files
