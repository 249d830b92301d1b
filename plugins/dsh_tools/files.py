"""The `read`, `read_image`, `write` and `edit` tools."""

import base64
import io
import os
import re
import threading
from codecs import BOM_UTF8
from pathlib import Path
from typing import Annotated, BinaryIO

from dsh_core import Context, plugin
from dsh_llm.seam import Image, Text

from ._disk import open_regular, path_subject, replace_file, shown
from ._output import room
from ._text import diff, line_end, restyle, substitute
from .seam import Invocation, ToolError, ToolResult, add_tool

_MAX_EDIT_BYTES = 16 << 20
_MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the most that every provider takes
_MAX_COLUMNS = 2000
_IMAGES = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF....WEBP"}
_changing = threading.Lock()  # agents run side by side, and one must not write between another's check and write


@plugin
def files(ctx: Context) -> None:
    """The `read`, `read_image`, `write` and `edit` tools."""
    for reader in (read, read_image):
        add_tool(ctx, reader, kind="read", parallel=True, subject=path_subject)
    for writer in (write, edit):
        add_tool(ctx, writer, kind="edit", subject=path_subject, escalates=True)


def read(call: Invocation, file_path: str, offset: Annotated[int, "First line"] = 1, limit: int = 2000) -> ToolResult:
    """Read a text file, as numbered lines."""
    if offset < 0 or limit < 1:
        raise ToolError("offset and limit count lines from 1.")
    real = call.policy().for_reading(call.path(file_path))
    with open_regular(real) as file:
        data = file.read(_MAX_EDIT_BYTES + 1) if os.fstat(file.fileno()).st_size <= _MAX_EDIT_BYTES else None
        page = _page(file if data is None else io.BytesIO(data), real, max(offset, 1), limit, call)
    if data is not None:
        _seen(call)[real] = hash(data)
    text = f"<path>{real}</path>\n<type>file</type>\n<content>\n{page}\n</content>"
    return ToolResult.of(text, {"path": shown(call, real)})


def read_image(call: Invocation, file_path: str) -> ToolResult:
    """Look at a PNG, JPEG, GIF or WebP file."""
    real = call.policy().for_reading(call.path(file_path))
    with open_regular(real) as file:
        data = file.read(_MAX_IMAGE_BYTES + 1)
    kind = _image_kind(data)
    if not kind:
        raise ToolError(f"{real} is not a PNG, JPEG, GIF or WebP image.")
    if len(data) > _MAX_IMAGE_BYTES:
        raise ToolError(f"{real} is over {_MAX_IMAGE_BYTES} bytes. Make a smaller copy, and read that.")
    image = Image(f"image/{kind}", base64.b64encode(data).decode())
    return ToolResult((Text(f"<path>{real}</path>\n<type>image</type>"), image), meta={"path": shown(call, real)})


def write(call: Invocation, file_path: str, content: str) -> ToolResult:
    """Create a file, or replace one that you have read."""
    real = call.policy().for_writing(call.path(file_path))
    with _changing:
        if not real.exists():
            return _save(call, real, b"", None, content, "Created {}.")
        bom, old = _load(call, real)
        if old and real not in _seen(call):
            raise ToolError(f"{real} exists, and you have not read it. Read it before you replace it.")
        if "\ufffd" in content and re.search("[\udc80-\udcff]", old):
            raise ToolError(f"{real} has bytes that are not UTF-8, which this would lose. Use edit, which keeps them.")
        content = content.removeprefix("\ufeff") if bom else content
        new = restyle(old, content, line_end(old)) if "\n" in old else content
        return _save(call, real, bom, old, new, "Replaced {}.")


def edit(call: Invocation, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> ToolResult:
    """Replace exact text in a file. old_string must occur once, unless replace_all."""
    if not old_string or old_string == new_string:
        raise ToolError("old_string must not be empty, or the same as new_string. To make a file, use write.")
    real = call.policy().for_writing(call.path(file_path))
    with _changing:
        bom, old = _load(call, real)
        new, count = substitute(old, old_string, new_string, replace_all)
        return _save(call, real, bom, old, new, "Edited {}" + (f" in {count} places." if count > 1 else "."))


def _seen(call: Invocation) -> dict[Path, int]:
    """A hash of each file as this agent last read or wrote it."""
    seen: dict[Path, int] = call.caller.state.setdefault("tool-fs", {})
    return seen


def _image_kind(head: bytes) -> str | None:
    return next((kind for kind, magic in _IMAGES.items() if re.match(magic, head)), None)


def _refuse_binary(head: bytes, real: Path) -> None:
    if b"\0" in head[:8192]:
        advice = "Use read_image." if _image_kind(head) else "Inspect or convert it with bash."
        raise ToolError(f"{real} is binary, or text in UTF-16. {advice}")


def _page(file: BinaryIO, real: Path, offset: int, limit: int, call: Invocation) -> str:
    head = file.read(8192)
    _refuse_binary(head, real)
    file.seek(len(BOM_UTF8) if head.startswith(BOM_UTF8) else 0)
    rows: list[str] = []
    number, space = 0, room(call.gen)
    while line := file.readline(4 * _MAX_COLUMNS + 4):
        number, size, piece = number + 1, len(line), line
        while not piece.endswith(b"\n") and (piece := file.readline(1 << 20)) and not call.caller.cancel:
            size += len(piece)
        if call.caller.cancel:
            raise ToolError("Cancelled.")
        if number < offset:
            continue
        text = line.decode(errors="replace").removesuffix("\n").removesuffix("\r")
        if len(text) > _MAX_COLUMNS:
            text = f"{text[:_MAX_COLUMNS]} [cut; the line has {size} bytes]"
        row = f"{number}: {text}"
        space -= len(row.encode()) + 1
        if len(rows) == limit or (rows and space < 0):
            return "\n".join([*rows, f"\n(More follows. Continue with offset={number}.)"])
        rows.append(row)
    if number and not rows:
        raise ToolError(f"offset {offset} is past the end: {real} has {number} lines.")
    return "\n".join(rows) or "(empty file)"


def _load(call: Invocation, real: Path) -> tuple[bytes, str]:
    """A file's byte-order mark and text. Bytes that are not UTF-8 are escaped, so as to be written back."""
    with open_regular(real) as file:
        data = file.read(_MAX_EDIT_BYTES + 1)
    if len(data) > _MAX_EDIT_BYTES:
        raise ToolError(f"{real} is over {_MAX_EDIT_BYTES >> 20} MiB. Change it with bash.")
    _refuse_binary(data, real)
    if _seen(call).get(real, hash(data)) != hash(data):
        raise ToolError(f"{real} has changed since you read it. Read it again first.")
    return BOM_UTF8 * data.startswith(BOM_UTF8), data.decode("utf-8-sig", "surrogateescape")


def _save(call: Invocation, real: Path, bom: bytes, old: str | None, new: str, message: str) -> ToolResult:
    data, path = bom + new.encode(errors="surrogateescape"), shown(call, real)
    if call.caller.cancel:
        raise ToolError("Cancelled.")
    replace_file(real, data)
    _seen(call)[real] = hash(data)
    return ToolResult.of(message.format(path), {"path": path, "diff": diff(path, old, new)})
