"""The files that a message names with `@`, as attachments."""

from __future__ import annotations

import mimetypes
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from pathlib import Path

from dsh_llm.seam import Block, File, Image, Text
from dsh_sandbox.seam import Policy, SandboxError

TEXT_BYTES = 100_000
"""For all the files of one message together."""
IMAGE_BYTES = 3_750_000
"""5 MB in base64, the most that every provider takes."""
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


def attachments(text: str, cwd: Path, policy: Policy | None, warn: Callable[[str], None]) -> Iterator[Block]:
    """Each file's name and size, then its content if the agent's tools could read it and it is not too large."""
    room = TEXT_BYTES
    for name, path in _named(text, cwd).items():
        try:
            size = path.stat().st_size
            yield File(name, size)
            if not policy:
                continue
            real, media_type = policy.for_reading(path), mimetypes.guess_type(name)[0]
            if size > (IMAGE_BYTES if media_type in _IMAGES else room):
                warn(f"{name} is too large to attach, so the model gets only its path.")
            elif media_type in _IMAGES:
                yield Image(media_type, b64encode(real.read_bytes()).decode())
            elif "\0" not in (content := real.read_text("utf-8-sig", "replace")):
                room -= size
                yield Text(f"<attached from={name!r}>\n{content}\n</attached>")
        except (OSError, SandboxError) as error:
            warn(f"{name} was not attached: {error}")


def _named(text: str, cwd: Path) -> dict[str, Path]:
    files = {}
    for quoted, bare in _MENTION.findall(text):
        for name in (quoted or bare, bare.rstrip(".,;:!?)")):
            if os.path.isfile(path := cwd / os.path.expanduser(name)):
                files[name] = path
                break
    return files
