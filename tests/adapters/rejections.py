"""The histories that providers refuse, written from their rules and sharing no code with the adapters.

Each checker takes a request's body and the model's name, and fails on the first broken rule.
"""

import json
import re
from itertools import pairwise


def distinct(ids, pattern):
    assert len(set(ids)) == len(ids), f"call ids repeat: {ids}"
    assert all(re.fullmatch(pattern, id) for id in ids), f"an id is not {pattern}: {ids}"


def anthropic(body, model):
    messages, ids, due = body["messages"], [], []
    assert messages[0]["role"] == "user"
    assert json.dumps(body).count('"cache_control"') <= 4
    for message in messages:
        blocks = message["content"]
        assert blocks and message["role"] in ("user", "assistant")
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert blocks[: len(results)] == results, "results must come first"
        assert sorted(block["tool_use_id"] for block in results) == sorted(due)
        for result in results:
            assert result["content"]
            assert not result.get("is_error") or {part["type"] for part in result["content"]} == {"text"}
        for block in blocks + [part for result in results for part in result["content"]]:
            assert block["type"] != "text" or block["text"].strip()
            assert block["type"] != "thinking" or block["signature"] or "claude" not in model
            assert block["type"] != "tool_use" or isinstance(block["input"], dict)
        due = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if due and "deepseek" in model:
            assert {block["type"] for block in blocks} >= {"thinking"}
        ids += due
    assert not due
    distinct(ids, r"[a-zA-Z0-9_-]{1,64}")


def completions(body, model):
    ids, due = [], []
    for message in body["messages"]:
        if message["role"] == "tool":
            due.remove(message["tool_call_id"])
            assert message["content"]
            continue
        assert not due, "calls must be answered at once"
        assert message["content"] is not None and (message["content"] or message.get("tool_calls"))
        due = [call["id"] for call in message.get("tool_calls", [])]
        assert all(isinstance(json.loads(c["function"]["arguments"]), dict) for c in message.get("tool_calls", []))
        if message["role"] == "assistant" and "deepseek" in model:
            assert "reasoning_content" in message
        ids += due
    assert not due
    assert not ids or body["tools"]
    distinct(ids, r"[a-zA-Z0-9]{9}" if "mistral" in model else r".{1,40}")
    if "mistral" in model:
        assert body["messages"][-1]["role"] != "assistant" or body["messages"][-1]["prefix"]
        assert ("tool", "user") not in pairwise(message["role"] for message in body["messages"])


def responses(body, model):
    items = body["input"]
    assert body["store"] is False
    for item, following in pairwise([*items, {"type": "the end"}]):
        if item["type"] == "reasoning":
            assert item.get("encrypted_content")
            assert following["type"] in ("reasoning", "function_call") or following.get("role") == "assistant"
        assert not item.get("id", "").startswith("fc"), "an item id must be paired with its reasoning"
        assert item["type"] != "message" or all(part.get("text", "an image") for part in item["content"])
    ids, due = [], set()
    for item in items:
        if item["type"] == "function_call":
            ids.append(item["call_id"])
            due.add(item["call_id"])
        elif item["type"] == "function_call_output":
            due.remove(item["call_id"])
        assert not (due and item.get("role") in ("user", "developer"))
    assert not due
    distinct(ids, r".{1,64}")


def google(body, model):
    third, due = "gemini-3" in model, []
    assert body["contents"][0]["role"] == "user"
    for turn in body["contents"]:
        parts = turn["parts"]
        assert parts and turn["role"] in ("user", "model")
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        assert [(result["name"], result.get("id")) for result in results] == due
        assert third or not any("parts" in result for result in results)
        for part in parts:
            assert part.get("text", "none") or "thoughtSignature" in part
            assert re.fullmatch(r"[\w+/-]*={0,2}", part.get("thoughtSignature", ""))
        calls = [part for part in parts if "functionCall" in part]
        if calls and third:
            assert "thoughtSignature" in calls[0]
            assert all(part["functionCall"]["id"] for part in calls)
        due = [(part["functionCall"]["name"], part["functionCall"].get("id")) for part in calls]
    assert not due


def bedrock(body, model):
    messages, ids, due = body["messages"], [], []
    assert all(message["role"] == ("user", "assistant")[place % 2] for place, message in enumerate(messages))
    assert json.dumps(body).count('"cachePoint"') <= (4 if "claude" in model else 0)
    for message in messages:
        blocks = message["content"]
        assert blocks and all(block.get("text", "none").strip() for block in blocks)
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        assert sorted(result["toolUseId"] for result in results) == sorted(due)
        assert all("toolResult" in block for block in blocks[: len(results)])
        for result in results:
            assert result["content"]
            assert result["status"] == "success" or all("text" in part for part in result["content"])
        for block in blocks:
            if thought := block.get("reasoningContent", {}).get("reasoningText"):
                assert ("signature" in thought) == ("claude" in model)
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", c["name"]) and isinstance(c["input"], dict) for c in calls)
        due = [call["toolUseId"] for call in calls]
        ids += due
    assert not due
    assert not ids or body["toolConfig"]["tools"]
    distinct(ids, r"[a-zA-Z0-9_.:-]{1,64}")


CHECKERS = {
    "anthropic-messages": anthropic,
    "openai-completions": completions,
    "openai-responses": responses,
    "google-generative-ai": google,
    "bedrock-converse-stream": bedrock,
}
