"""What a server returns, as what a model can take."""

from pydantic_core import to_json

from dsh_llm.seam import Block, Image, Json, Text

from ..seam import ToolResult

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_CHARS = 5_000_000


def to_result(answer: Json) -> ToolResult:
    """The answer to a tool call, or to reading a resource."""
    blocks = [_block(item.get("resource", item)) for item in answer.get("content") or answer.get("contents") or ()]
    text = "\n".join(block.text for block in blocks if isinstance(block, Text))
    if not text and answer.get("structuredContent") is not None:
        text = to_json(answer["structuredContent"]).decode()
    if answer.get("isError"):
        return ToolResult.error(text or "The tool failed, and gave no reason.")
    return ToolResult((*([Text(text)] if text else []), *(block for block in blocks if isinstance(block, Image))))


def _block(item: Json) -> Block:
    if isinstance(item.get("text"), str):
        return Text(item["text"])
    data, kind = item.get("data") or item.get("blob"), item.get("mimeType", "data")
    if not data:
        return Text(f"[{item.get('name') or item.get('type')}]({item.get('uri', '')})")
    if kind in _IMAGES and len(data) <= _MAX_IMAGE_CHARS:
        return Image(kind, data)
    return Text(f"[{len(data) * 3 // 4} bytes of {kind}, which cannot be shown]")
