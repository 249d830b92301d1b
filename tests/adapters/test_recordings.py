"""Real providers' responses, through a socket and the whole seam."""

import json
import random
from itertools import pairwise

import pytest

from dsh_llm.seam import Message, Reasoning, Text, ToolCall
from tests.adapters.wires import Answer, seam, stored
from tests.support.parts import SHARED, shared

CASES = sorted(f"{path.parts[-3]}/{path.parts[-2]}" for path in SHARED.glob("providers/recordings/*/*/case.json"))
VENDORS = {"gemini": "google", "vertex": "google-vertex", "bedrock": "amazon-bedrock"}


def load(name, server):
    folder = shared(f"providers/recordings/{name}")
    case = json.loads((folder / "case.json").read_bytes())
    provider = VENDORS.get(case["provider"], case["provider"])
    opened = seam({provider: {"api": case["protocol"], "baseURL": server.url, "apiKeyEnv": "TEST_KEY"}})
    return case, (folder / "body").read_bytes(), opened, {"provider": provider, "model": case["model"]}


def described(block, expected):
    if not isinstance(block, ToolCall):
        return {"type": {Text: "text", Reasoning: "reasoning"}[type(block)], "text": block.text}
    call = {"type": "tool-call", "id": expected.get("id") and block.id, "name": block.name}
    try:
        return {**call, "arguments": json.loads(block.arguments)}
    except ValueError:
        return {**call, "arguments": None, "rawArguments": block.arguments}


def test_every_recording_is_there():
    shared("providers/recordings")
    assert len(CASES) >= 62


@pytest.mark.parametrize("name", CASES)
async def test_a_recording_gives_what_is_expected_wherever_it_is_cut(name, server):
    case, body, opened, target = load(name, server)
    expect, chance = case["expect"], random.Random(name)
    async with opened as llm:
        for cuts in (0, 5, 300):
            places = sorted(chance.sample(range(len(body)), min(cuts, len(body))))
            pieces = [body[start:end] for start, end in pairwise([0, *places, len(body)])]
            server.will(Answer(pieces, case["status"], case["headers"]))
            reply = await llm.ask(**target)

            assert (reply.finish, reply.error and reply.error.code) == (expect["finish"], expect["error"]), reply.error
            blocks = [block for block in reply.message.content if isinstance(block, ToolCall) or block.text]
            assert [described(*pair) for pair in zip(blocks, expect["blocks"], strict=True)] == expect["blocks"]
            usage = reply.usage
            counts = {"input": usage.input, "output": usage.output}
            assert {**counts, "cacheRead": usage.cache_read, "cacheWrite": usage.cache_write} == expect["usage"]
            assert case["status"] == 200 or reply.error.status == case["status"]


def follows_up(name):
    folder = SHARED / "providers/recordings" / name
    return (folder / "next-request.json").exists() or json.loads((folder / "case.json").read_bytes())["expect"][
        "replay"
    ]


@pytest.mark.parametrize("name", list(filter(follows_up, CASES)))
async def test_the_next_request_returns_what_the_provider_needs(name, server):
    case, body, opened, target = load(name, server)
    server.will(body)
    async with opened as llm:
        answer = stored((await llm.ask(**target)).message)
        results = [Message("tool", (Text("42"),), tool_call_id=call.id) for call in answer.tool_calls]
        await llm.ask(Message.user("Hi"), answer, *(results or [Message.user("More")]), **target)
        await llm.ask(Message.user("Hi"), answer, *results, **{**target, "model": "another"})

    _, same, other = server.seen
    for secret in case["expect"]["replay"]:
        assert same.raw.count(f'"{secret}"'.encode()) == 1
        assert secret.encode() not in other.raw
    if (accepted := shared(f"providers/recordings/{name}") / "next-request.json").exists():
        ours, theirs = (history(request) for request in (same.body, json.loads(accepted.read_bytes())))
        assert len(ours) >= 3
        assert [shape(turn) for turn in ours[1:]] == [shape(turn) for turn in theirs[1 - len(ours) :]]


def history(request):
    turns = request.get("messages") or request.get("contents") or request["input"]
    return [turn for turn in turns if turn.get("role") not in ("system", "developer")]


# What a client may choose: what the tool said, cache marks, positions, item ids and statuses.
FREE = {"cache_control", "index", "status", "output", "response"}


def shape(value, parent=None):
    """A turn without the choices of spelling that differ between accepted requests."""
    if isinstance(value, list):
        return [shape(item, parent) for item in value if item != {"type": "text", "text": " "}]
    if not isinstance(value, dict):
        return value
    free = set(FREE)
    if "tool_use_id" in value or "tool_call_id" in value or parent == "toolResult":
        free.add("content")
    if value.get("type") == "function_call":
        free.add("id")
    if "reasoning" in value:
        free.add("reasoning_content")
    shaped = {key: shape(item, key) for key, item in value.items() if key not in free and item not in (None, "")}
    if "arguments" in shaped:
        shaped["arguments"] = json.loads(shaped["arguments"])
    if "thoughtSignature" in shaped:
        shaped["thoughtSignature"] = shaped["thoughtSignature"].replace("-", "+").replace("_", "/")
    return shaped
