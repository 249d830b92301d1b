"""The `read`, `read_image`, `write` and `edit` tools."""

import io
import os
import threading
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple
from weakref import WeakValueDictionary

from dsh_core import Context, plugin
from dsh_llm.seam import Text
from dsh_sandbox.seam import SandboxError

from . import _seen, images
from ._diff import unified
from ._disk import open_regular, path_subject, replace_file, shown
from ._names import check_new_name, hint, located, located_to_read
from ._output import room
from ._text import check_encoding, line_end, restyle, substitute, unix
from .seam import IMAGES, Invocation, ToolError, ToolResult, add_tool, in_thread

_MAX_EDIT_BYTES = 16 << 20
_MAX_COLUMNS = 2000
# Agents run side by side, and one must not write a file between another's check of it and its write.
_locks: "WeakValueDictionary[Path, threading.Lock]" = WeakValueDictionary()


class _Page(NamedTuple):
    lines: list[str]
    more: bool


class _Excerpt(NamedTuple):
    """What a program gets of a file."""

    text: str
    total_lines: int | None
    next_offset: int | None


class _Existing(NamedTuple):
    bom: bytes
    text: str
    """Bytes that are not UTF-8 are escaped, so as to be written back."""
    stale: bool
    """Whether it has changed since the agent last saw it."""


@plugin
def files(ctx: Context) -> None:
    """The `read`, `read_image`, `write` and `edit` tools."""
    reads, changes = partial(path_subject, located_to_read), partial(path_subject, located)
    page = "{path: str, text: str, total_lines: int | None, next_offset: int | None}"
    add_tool(ctx, read, kind="read", parallel=True, subject=reads, returns=page)
    add_tool(ctx, read_image, kind="read", parallel=True, subject=reads)
    for writer in (write, edit):
        add_tool(ctx, writer, kind="edit", subject=changes, escalates=True, returns="{path: str, diff: str}")


async def read(
    call: Invocation,
    file_path: Annotated[str, "Relative path, such as src/app.py"],
    offset: Annotated[int, "First line. Omit it unless the file is long"] = 1,
    limit: Annotated[int, "Most lines. Omit it to read the whole file"] = 2000,
) -> ToolResult:
    """Read a text file, as numbered lines."""
    if offset < 0 or limit < 1:
        raise ToolError("offset and limit count lines from 1.")
    offset, real = max(offset, 1), call.policy().for_reading(located_to_read(call, file_path))

    def load() -> tuple[_Page, str | None, _Excerpt]:
        with _hinting(call, real), open_regular(real) as file:
            if os.fstat(file.fileno()).st_size > _MAX_EDIT_BYTES:
                page = _page(file, real, offset, limit, call)
                text = "".join(f"{line}\n" for line in page.lines)
                return page, None, _Excerpt(text, None, offset + len(page.lines) if page.more else None)
            data = file.read(_MAX_EDIT_BYTES + 1)
        page = _page(io.BytesIO(data), real, offset, limit, call)
        return page, _seen.digest(data), _excerpt(data, offset, limit if call.arguments.get("limit") else None)

    page, digest, excerpt = await in_thread(call.gen, load)
    total = excerpt.total_lines
    body = "\n".join(f"{number}: {line}" for number, line in enumerate(page.lines, offset)) or "(empty file)"
    next_offset = offset + len(page.lines) if page.more else None
    if next_offset:
        body += f"\n\n(More follows{f', {total} lines in all' if total else ''}. Continue with offset={next_offset}.)"
    path = shown(call, real)
    meta = {"path": path, "seen": _seen.note_read(call.caller, real, digest)} if digest else {"path": path}
    value = {"path": path, **excerpt._asdict()}
    return ToolResult.of(f"<path>{real}</path>\n<type>file</type>\n<content>\n{body}\n</content>", meta, value=value)


def read_image(call: Invocation, file_path: str) -> ToolResult:
    """Look at a PNG, JPEG, GIF or WebP file."""
    real = call.policy().for_reading(located_to_read(call, file_path))
    scaler = call.gen.get(IMAGES) or images.Scaler(images.Config.model_validate({}))
    with _hinting(call, real), open_regular(real) as file:
        image = scaler.fit(file.read(scaler.max_bytes + 1), str(real))
    return ToolResult((Text(f"<path>{real}</path>\n<type>image</type>"), image), meta={"path": shown(call, real)})


async def write(call: Invocation, file_path: str, content: str) -> ToolResult:
    """Create a file, or replace one that you have read."""
    real = _to_change(call, file_path)
    seen = _seen.last_seen(call.caller, real)

    def replacement(old: _Existing | None) -> tuple[str, str]:
        if old is None:
            check_new_name(file_path)
            check_encoding(real, "", content, content)
            return content, "Created {}."
        if old.stale:
            raise _stale(real)
        if old.text and not seen:
            raise ToolError(f"{real} exists, and you have not read it. Read it before you replace it.")
        check_encoding(real, old.text, content, content)
        new = content.removeprefix("\ufeff") if old.bom else content
        return restyle(old.text, new, line_end(old.text)) if "\n" in old.text else new, "Replaced {}."

    return await _change(call, real, seen, replacement)


async def edit(
    call: Invocation, file_path: str, old_string: str, new_string: str, replace_all: bool = False
) -> ToolResult:
    """Change a file by replacing exact text. old_string must occur once, unless replace_all."""
    if not old_string or old_string == new_string:
        raise ToolError("old_string must not be empty, or the same as new_string. To make a file, use write.")
    real = _to_change(call, file_path)
    seen = _seen.last_seen(call.caller, real)

    def replacement(old: _Existing | None) -> tuple[str, str]:
        if old is None:
            raise ToolError(f"{real}: No such file or directory.{hint(call, real)}")
        try:
            new, count = substitute(old.text, old_string, new_string, replace_all, was_read=bool(seen))
        except ToolError as error:
            raise (_stale(real) if old.stale else error) from None
        if old.stale and count > 1:  # one match is the text that the model saw; of several, some may be new
            raise _stale(real)
        added = "".join(set(new_string) - set(old_string))
        check_encoding(real, old.text, added, new)
        if old.stale:
            return new, "Edited {}. Other parts of it have changed since you read it."
        return new, "Edited {}" + (f" in {count} places." if count > 1 else ".")

    return await _change(call, real, seen, replacement)


def _to_change(call: Invocation, written: str) -> Path:
    path = located(call, written)
    try:
        return call.policy().for_writing(path)
    except SandboxError as error:
        if error.needs and not os.path.lexists(path) and (meant := hint(call, path)):
            error.args = (f"{error}{meant}",)
        raise


async def _change(
    call: Invocation, real: Path, seen: str | None, replacement: Callable[[_Existing | None], tuple[str, str]]
) -> ToolResult:
    """Replace a file. *replacement* gives the new text, and the message with `{}` for the path."""
    lock, path = _locks.setdefault(real, threading.Lock()), shown(call, real)

    def work() -> tuple[str, str, str | None]:
        with lock:
            old = _load(real, seen) if os.path.lexists(real) else None
            new, message = replacement(old)
            data = (old.bom if old else b"") + new.encode(errors="surrogateescape")
            if call.caller.cancel:
                raise ToolError("Cancelled.")
            replace_file(real, data)
        knows_all_of_it = not (old and old.stale)
        return message, unified(path, old.text if old else None, new), _seen.digest(data) if knows_all_of_it else None

    message, diff, digest = await in_thread(call.gen, work)
    if digest:
        _seen.note_written(call.caller, real, digest)
    meta = {"path": path, "diff": diff}
    return ToolResult.of(message.format(path), meta, value=meta)


def _stale(real: Path) -> ToolError:
    return ToolError(f"{real} has changed since you read it. Read it again first.")


@contextmanager
def _hinting(call: Invocation, real: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise ToolError(f"{real}: {error.strerror}.{hint(call, real)}") from None


def _refuse_binary(head: bytes, real: Path) -> None:
    if b"\0" in head[:8192] or head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        advice = "Use read_image." if images.kind_of(head) else "Inspect or convert it with bash."
        raise ToolError(f"{real} is binary, or text in UTF-16. {advice}")


def _page(file: BinaryIO, real: Path, offset: int, limit: int, call: Invocation) -> _Page:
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
        space -= len(f"{number}: {text}\n".encode())
        if len(rows) == limit or (rows and space < 0):
            return _Page(rows, more=True)
        rows.append(text)
    if number and not rows:
        raise ToolError(f"offset {offset} is past the end: {real} has {number} lines.")
    return _Page(rows, more=False)


def _excerpt(data: bytes, offset: int, limit: int | None) -> _Excerpt:
    """The lines that were asked for, with nothing cut: a script may write them back."""
    data = data.removeprefix(BOM_UTF8)
    total = data.count(b"\n") + (0 if data.endswith(b"\n") or not data else 1)
    last = total if limit is None else min(total, offset - 1 + limit)
    file = io.BytesIO(data)
    start = sum(map(len, islice(file, min(offset - 1, total))))
    end = len(data) if last == total else start + sum(map(len, islice(file, limit)))
    return _Excerpt(unix(data[start:end].decode(errors="replace")), total, last + 1 if last < total else None)


def _load(real: Path, seen: str | None) -> _Existing:
    with open_regular(real) as file:
        data = file.read(_MAX_EDIT_BYTES + 1)
    if len(data) > _MAX_EDIT_BYTES:
        raise ToolError(f"{real} is over {_MAX_EDIT_BYTES >> 20} MiB. Change it with bash.")
    _refuse_binary(data, real)
    bom = BOM_UTF8 if data.startswith(BOM_UTF8) else b""
    return _Existing(bom, data.decode("utf-8-sig", "surrogateescape"), seen not in (None, _seen.digest(data)))
