import json

import pytest

from dsh_core import plugin
from dsh_llm.conformance import AdapterSuite
from dsh_llm.seam import STREAM, Text, TextDelta


class TestCompletions(AdapterSuite):
    provider = "local"

    def rows(self, url):
        config = {"providers": {"local": {"api": "openai-completions", "baseURL": f"{url}/v1"}}}
        return [{"id": "llm-providers", "name": "llm-providers", "config": config}]

    def encode(self, blocks, finish, usage):
        def delta(index, block):
            if isinstance(block, Text):
                return {"content": block.text}
            function = {"name": block.name, "arguments": block.arguments}
            return {"tool_calls": [{"index": index, "id": block.id, "function": function}]}

        reason = {"stop": "stop", "tool-calls": "tool_calls", "max-tokens": "length"}[finish]
        events = [
            *({"choices": [{"delta": delta(index, block)}]} for index, block in enumerate(blocks)),
            {"choices": [{"delta": {}, "finish_reason": reason}]},
            {"choices": [], "usage": {"prompt_tokens": usage.input, "completion_tokens": usage.output}},
        ]
        lines = [*(json.dumps(event, ensure_ascii=False) for event in events), "[DONE]"]
        return [f"data: {line}\n\n".encode() for line in lines]


async def test_the_suite_catches_a_stream_that_is_split_at_the_wrong_line_ends():
    async def lossy(call, next):
        async for chunk in next():
            yield TextDelta(chunk.index, chunk.text.splitlines()[0]) if isinstance(chunk, TextDelta) else chunk

    class Broken(TestCompletions):
        def rows(self, url):
            return [*super().rows(url), {"id": "lossy", "name": plugin(lambda ctx: ctx.on(STREAM, lossy))}]

    with pytest.raises(AssertionError):
        await Broken().test_text_and_usage_arrive_however_the_bytes_are_cut()
