"""A history made by any protocol is accepted by every other."""

import json
import random
from dataclasses import replace

import pytest

from dsh_llm.seam import File, Image, Message, Text, ToolSpec
from tests.adapters.rejections import CHECKERS
from tests.adapters.wires import APIS, Answer, delta, saying, seam, spoken, sse, stored

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS
TARGETS = {
    ("anthropic", "claude-sonnet-4-5"): MESSAGES,
    ("deepseek-official", "deepseek-flash"): MESSAGES,
    ("deepseek", "deepseek-flash"): CHAT,
    ("mistral", "mistral-medium-latest"): CHAT,
    ("openrouter", "anthropic/claude-haiku-4.5"): CHAT,
    ("openai", "gpt-5"): RESPONSES,
    ("google", "gemini-2.5-flash"): GOOGLE,
    ("google", "gemini-3-flash-preview"): GOOGLE,
    ("amazon-bedrock", "us.anthropic.claude-sonnet-4-20250514-v1:0"): BEDROCK,
    ("amazon-bedrock", "us.amazon.nova-2-lite-v1:0"): BEDROCK,
}
TOOLS = (ToolSpec("read", "Read.", {"type": "object", "properties": {}}),)
PICTURE = Image("image/png", "aGk=")
HELLO = Message.user("Hi")


@pytest.fixture
async def send(server):
    """Send a history to a target, and give the stored answer. The request is `server.seen[-1]`."""
    where = {"baseURL": server.url, "apiKeyEnv": "TEST_KEY"}
    providers = {
        name: {**where, "defaultInput": ["text", "image"]} for name, _ in TARGETS if name != "deepseek-official"
    }
    async with seam(providers, where) as llm:

        async def send(target, history, answer=None, tools=TOOLS):
            server.will(answer or saying(TARGETS[target], "Fine."))
            reply = await llm.ask(*history, provider=target[0], model=target[1], system="Be brief.", tools=tools)
            return stored(reply.message)

        yield send


def result(call, *content, is_error=False):
    return Message("tool", content or (Text("done"),), tool_call_id=call.id, is_error=is_error)


def some_answer(chance, api, signature):
    ids = ["fs.read:0", "fs:read.0", "call_1", "x" * 70, "toolu_01", "a|fc_b", "é", "abcDEF123"]
    calls = [
        (id, chance.choice(["read", "odd.name"]), chance.choice([['{"a"', ":1}"], ["{}"]]))
        for id in chance.sample(ids, chance.choice([0, 1, 2, 3]))
    ]
    fate = chance.choice(["whole", "whole", "whole", "cut", "length"])
    if fate != "whole" and calls and api != GOOGLE:
        calls[-1] = (*calls[-1][:2], ['{"a'])
    texts = chance.choice([["Some", " text"], [" \n"], []])
    content, ending = spoken(api, texts, calls, chance.choice([("Hmm", signature), None]), fate == "length")
    return Answer(content, end="cut") if fate == "cut" else Answer(content + ending)


@pytest.mark.parametrize("seed", range(20))
async def test_any_history_is_accepted_everywhere(seed, send, server):
    chance, history, signers = random.Random(seed), [HELLO], {}
    inputs = [(Text("go on"),), (Text("half \ud83d pair"), PICTURE), (Text(""),), (File("a.pdf", 3),), (PICTURE,)]
    for step in range(10):
        target, signature = chance.choice(list(TARGETS)), f"c2ln{step}+/8="
        signers[signature] = target
        answer = await send(target, history, some_answer(chance, TARGETS[target], signature))
        CHECKERS[TARGETS[target]](server.seen[-1].body, target[1])
        later = [
            result(call, *chance.choice(inputs), is_error=chance.random() < 0.3)
            for call in answer.tool_calls
            if chance.random() < 0.7
        ]
        for _ in range(chance.choice([0, 1, 2])):
            later.append(Message(chance.choice(["user", "user", "developer", "system"]), chance.choice(inputs)))
        history += [answer, *chance.sample(later, len(later))]

    for target, api in TARGETS.items():
        await send(target, history[chance.choice([0, 0, 1]) :], tools=chance.choice([TOOLS, ()]))
        seen = server.seen[-1]
        CHECKERS[api](seen.body, target[1])
        assert not [
            signature for signature, signer in signers.items() if signer != target and signature.encode() in seen.raw
        ]
    assert len(server.seen) == 10 + len(TARGETS)


def unmarked(value):
    """Without cache marks, which move with each step and are no part of the cached text."""
    if isinstance(value, list):
        parts = [unmarked(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
        plain = len(parts) == 1 and isinstance(parts[0], dict) and parts[0].get("type") == "text"
        return parts[0]["text"] if plain else parts
    return {k: unmarked(v) for k, v in value.items() if k != "cache_control"} if isinstance(value, dict) else value


@pytest.mark.parametrize("target", TARGETS, ids="/".join)
async def test_each_request_starts_with_the_one_before(target, send, server):
    history = [HELLO]
    for step in range(3):
        body = saying(TARGETS[target], "On it.", calls=[(f"fs.read:{step}", "read", ["{}"])], thought=("Hmm", "c2ln"))
        answer = await send(target, history, body)
        history += [answer, result(*answer.tool_calls)]
    first, second, third = (json.dumps(unmarked(seen.body)).removesuffix("]}") for seen in server.seen)
    assert third.startswith(second) and second.startswith(first) and len(third) > len(second) > len(first)


async def test_a_change_of_provider_keeps_calls_apart_and_signatures_at_home(send, server):
    a, b = ("openai", "gpt-5"), ("anthropic", "claude-sonnet-4-5")
    calls = [("fs.read:0", "read", ["{}"]), ("fs:read.0", "read", ["{}"])]
    answer = await send(a, [HELLO], saying(RESPONSES, calls=calls, thought=("Hmm", "c2ln+/8=")))
    history = [HELLO, answer, *(result(call, Text(call.id)) for call in answer.tool_calls)]
    for target in (b, b, a):
        await send(target, history)

    _, there, again, back = server.seen
    _, called, answered = (message["content"] for message in there.body["messages"])
    assert [(r["tool_use_id"], r["content"][0]["text"]) for r in answered] == [
        (called[0]["id"], "fs.read:0"),
        (called[1]["id"], "fs:read.0"),
    ]
    CHECKERS[MESSAGES](there.body, b[1])
    assert there.raw == again.raw
    assert b"c2ln+/8=" not in there.raw and b"Hmm" not in there.raw and b"c2ln+/8=" in back.raw


async def test_reasoning_stays_beside_its_call(send, server):
    target = ("deepseek", "deepseek-flash")
    answer = await send(
        target, [HELLO], sse(delta(reasoning_content="look first")) + saying(CHAT, calls=[("p", "read", ["{}"])])
    )
    history = [HELLO, answer, result(*answer.tool_calls)]
    await send(target, [*history, await send(target, history), HELLO])
    assert [seen.body["messages"][2]["reasoning_content"] for seen in server.seen[1:]] == ["look first"] * 2


async def test_gemini_gets_each_signature_back_on_its_own_part(send, server):
    target = ("google", "gemini-3-flash-preview")
    parts = [
        {"text": "Two calls."},
        {"functionCall": {"name": "read", "args": {}, "id": "p"}, "thoughtSignature": "c2ln+/8="},
        {"functionCall": {"name": "read", "args": {}, "id": "q"}},
        {"text": "", "thoughtSignature": "bGFzdA=="},
    ]
    answer = await send(target, [HELLO], sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    await send(target, [HELLO, answer, *map(result, answer.tool_calls)])
    assert server.seen[-1].body["contents"][1] == {"role": "model", "parts": parts}


async def test_a_call_without_a_result_is_answered_before_the_new_message(send, server):
    target = ("anthropic", "claude-sonnet-4-5")
    answer = await send(target, [HELLO], saying(MESSAGES, calls=[("a", "read", ["{}"]), ("b", "read", ["{}"])]))
    await send(target, [HELLO, answer, result(answer.tool_calls[0]), Message.user("go on")])
    a, b, new = server.seen[-1].body["messages"][-1]["content"]
    assert (a["tool_use_id"], a["content"][0]["text"], b["tool_use_id"], b["is_error"]) == ("a", "done", "b", True)
    assert "interrupted" in b["content"][0]["text"] and new["text"] == "go on"


async def test_encrypted_reasoning_that_comes_only_at_the_end_is_kept(send, server):
    target = ("openai", "gpt-5")
    ending = {"type": "response.completed", "response": {"output": [{"id": "rs_1", "encrypted_content": "late"}]}}
    answer = await send(target, [HELLO], spoken(RESPONSES, ["Hi"], thought=("Hmm", None))[0] + sse(ending))
    await send(target, [HELLO, answer, HELLO])
    assert server.seen[-1].body["input"][1]["encrypted_content"] == "late"


@pytest.mark.parametrize("maker", [target for target, api in TARGETS.items() if api != GOOGLE], ids="/".join)
async def test_a_call_with_bad_arguments_can_be_answered(maker, send, server):
    answer = await send(maker, [HELLO], saying(TARGETS[maker], calls=[("p", "read", ["{a:"])], thought=("Hmm", "c2ln")))
    assert answer.is_error
    history = [HELLO, replace(answer, is_error=False), result(*answer.tool_calls, Text("Not JSON."), is_error=True)]
    for target, api in TARGETS.items():
        await send(target, history)
        seen = server.seen[-1]
        CHECKERS[api](seen.body, target[1])
        assert b"Not JSON." in seen.raw
        assert (b"c2ln" in seen.raw) == (target == maker and "nova" not in maker[1])
