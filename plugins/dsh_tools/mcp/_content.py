"""What a server returns, as what a model can take."""

import json
import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress

from dsh_llm.seam import Block, Image, Json, Text
from dsh_wire.seam import encode_json

from ..images import kind_of
from ..seam import ToolResult

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_CHARS = 5_000_000


def to_result(answer: Json) -> ToolResult:
    """The answer to a tool call, or to reading a resource."""
    items = _items(answer.get("content") or answer.get("contents"))
    blocks = to_blocks(items)
    texts = [block.text for block in blocks if isinstance(block, Text) and block.text]
    data = answer.get("structuredContent", answer.get("toolResult"))  # the second is the first protocol's
    if data is not None and not (items and (data == {} or _repeats(data, items))):
        shown = encode_json(data).decode()
        for encoded in filter(None, map(_binary, items)):
            shown = shown.replace(f'"{encoded}"', '"(attached)"')
        texts.append(shown)
    text = "\n".join(texts)
    if answer.get("isError"):
        return ToolResult.error(text or "The tool failed, and gave no reason.")
    images = [block for block in blocks if isinstance(block, Image)]
    return ToolResult((Text(text), *images) if text else tuple(images), value=data)


def to_blocks(content: object) -> list[Block]:
    return [_block(item) for item in _items(content)]


def _items(content: object) -> list[Json]:
    listed = filter(None, content if isinstance(content, list) else [content])
    items = [item if isinstance(item, dict) else {"text": str(item)} for item in listed]
    return [inner if isinstance(inner := item.get("resource"), dict) else item for item in items]


def _binary(item: Json) -> str:
    data = item.get("data") or item.get("blob")
    return data if isinstance(data, str) else ""


def _block(item: Json) -> Block:
    if isinstance(item.get("text"), str):
        return Text(item["text"])
    if not (written := _binary(item)):
        if "uri" not in item:  # of a kind that the protocol does not have
            return Text(encode_json(item).decode())
        link = f"[{item.get('name') or item.get('type')}]({item['uri']})"
        return Text(f"{link}: {item['description']}" if item.get("description") else link)
    # Providers take only bare base64 on one line, under the type that its bytes have.
    data, kind = "".join(re.sub(r"^data:[^,]*,", "", written).split()), item.get("mimeType", "data")
    with suppress(ValueError):
        if real := kind_of(b64decode(data[:16])):
            kind = f"image/{real}"
    if kind in _IMAGES and len(data) <= _MAX_IMAGE_CHARS:
        return Image(kind, data)
    return Text(f"[{len(data) * 3 // 4} bytes of {kind}, which cannot be shown]")


def _repeats(data: object, items: list[Json]) -> bool:
    """Whether *data* says only what *items* do. SDKs wrap a plain result in an object of one key."""
    texts = [item["text"] for item in items if isinstance(item.get("text"), str)]
    values = list(_parsed(texts))
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    return any(form in (*texts, *values, *items, texts, values, items) for form in forms)


def _parsed(texts: Iterable[str]) -> Iterable[object]:
    for text in texts:
        try:
            yield json.loads(text)
        except (ValueError, RecursionError):
            yield text
