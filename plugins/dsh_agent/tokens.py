"""Token counts without a tokenizer: four bytes each, which is near enough to decide when to compact."""

from __future__ import annotations

from dsh_llm.seam import Image, Message, Reasoning, Text, ToolCall

BYTES = 4
IMAGE = 1500


def in_text(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES


def in_message(message: Message) -> int:
    count = 4
    for block in message.content:
        if isinstance(block, Text | Reasoning):
            count += in_text(block.text)
        elif isinstance(block, ToolCall):
            count += in_text(block.name + block.arguments)
        else:
            count += IMAGE if isinstance(block, Image) else 20
    return count
