"""A real model, served by llama.cpp over the three protocols that it speaks."""

import json

import pytest

from dsh_llm.seam import Message, Text, ToolCall, ToolSpec
from tests.adapters.wires import APIS, seam
from tests.support.local_model import MODEL, local_model  # noqa: F401

READ = ToolSpec(
    "read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
)


def example(path):
    return (
        Message.user(f"Read the file {path}"),
        Message("assistant", (ToolCall(path, "read_file", json.dumps({"path": path})),)),
        Message("tool", (Text("hello"),), tool_call_id=path),
        Message("assistant", (Text("It says hello."),)),
    )


@pytest.mark.parametrize("api", APIS[:3])
async def test_it_answers_calls_a_tool_and_overflows(api, local_model):  # noqa: F811
    options = {"provider": "llama.cpp", "model": MODEL, "temperature": 0, "max_tokens": 64}
    async with seam({"llama.cpp": {"api": api, "baseURL": f"{local_model}/v1"}}) as llm:
        answer = await llm.ask(Message.user("What is the capital of France?"), **options | {"max_tokens": 12})
        history = (*example("a.txt"), *example("b.txt"), Message.user("Read the file notes.txt"))
        called = await llm.ask(*history, tools=(READ,), **options)
        overflow = await llm.ask(Message.user("cat " * 9000), **options)
        with llm.tree.lease() as gen:
            served = await gen.contributions("llm/routes")["llama.cpp"].served(gen)

    assert "Paris" in answer.message.text, answer.error
    assert answer.usage.prompt > 0 and answer.usage.output > 0
    assert called.finish == "tool-calls", called
    assert [(c.name, json.loads(c.arguments)) for c in called.message.tool_calls] == [
        ("read_file", {"path": "notes.txt"})
    ]
    assert overflow.error.code == "CONTEXT_WINDOW_EXCEEDED"
    assert served == [MODEL]
