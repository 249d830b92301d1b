"""Servers that say a thing twice or in the wrong place, and servers that are strict about a history."""

import json
import random

import pytest

from dsh_llm.seam import Image, Message, Reasoning, Text, ToolCall
from tests.adapters.wires import APIS, Answer, at, delta, frame, saying, spoken, sse, stored

CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS
A, B = '{"path":"a"}', '{"path":"b"}'


async def reply_to(server, api, answer):
    server.will(answer)
    async with at(server, api) as llm:
        return await llm.ask()


def piece(arguments, id=None, name=None, index=0):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


OPENING = piece("", "p", "read")
REPEATS = {
    "at two places": [piece(A, "p", "read"), piece(A, "p", "read", 1)],
    "at two places, spaced otherwise": [piece(A, "p", "read"), piece('{"path": "a"}', "p", "read", 1)],
    "opened at one place and filled at another": [OPENING, piece(A, "p", "read", 1)],
    "a new place for each piece": [piece(A[:4], "p", "read"), piece(A[4:], "p", "read", 1)],
    "whole twice at one place": [piece(A, "p", "read")] * 2,
    "arguments twice": [OPENING, piece(A), piece(A)],
    "arguments and name twice": [OPENING, piece(A, name="read"), piece(A, name="read")],
    "in pieces and then whole": [OPENING, piece(A[:4]), piece(A[4:]), piece(A)],
    "all that has come so far": [OPENING, piece(A[:3]), piece(A[:8]), piece(A)],
    "after a placeholder": [piece("{}", "p", "read"), piece(A[:4]), piece(A[4:])],
    "twice, with a line end between": [OPENING, piece(A), piece(f"\n{A}")],
    "in quotes": [piece(json.dumps(A), "p", "read")],
    "whole and then in quotes": [OPENING, piece(A), piece(json.dumps(A), "p", "read")],
    "between empty values": [piece("null", "p", "read"), piece(A), piece('""')],
    "in part and then whole": [OPENING, piece(A[:4]), piece(A[4:8]), piece(A)],
    "a new id for each piece": [piece(A[:4], "p", "read"), piece(A[4:], "q", "read")],
    "followed by an empty call": [piece(A, "p", "read"), piece("", "", "", 1)],
}


@pytest.mark.parametrize("repeat", REPEATS)
async def test_a_call_that_is_said_twice_is_one_call(repeat, server):
    reply = await reply_to(server, CHAT, sse(*REPEATS[repeat], delta("tool_calls"), "[DONE]"))
    assert (reply.error, reply.message.tool_calls) == (None, (ToolCall("p", "read", A),))


@pytest.mark.parametrize("api", APIS)
async def test_only_the_same_id_and_arguments_make_a_repeat(api, server):
    calls = [("p", "read", [A]), ("p", "read", [A]), ("p", "read", [B]), ("q", "read", [A])]
    made = (await reply_to(server, api, saying(api, calls=calls))).message.tool_calls
    assert [(call.id, json.loads(call.arguments)["path"]) for call in made] == [("p", "a"), ("p", "b"), ("q", "a")]


@pytest.mark.parametrize("pieces", [[A, B], [A, "}"], ["{path: a}"] * 2])
async def test_arguments_that_are_truly_broken_stay_the_models_to_mend(pieces, server):
    error = (await reply_to(server, CHAT, saying(CHAT, calls=[("p", "read", pieces)]))).error
    assert (error.code, error.retryable) == ("MALFORMED_RESPONSE", None)


@pytest.mark.parametrize(("api", "marker"), [(CHAT, "[DONE]"), (MESSAGES, {"type": "message_stop"})])
async def test_an_end_marker_inside_a_call_is_a_cut_and_not_bad_arguments(api, marker, server):
    content = spoken(api, calls=[("p", "read", [A[:9]])])[0].replace(b"content_block_stop", b"ping")
    assert (await reply_to(server, api, content + sse(marker))).error.code == "TRANSPORT"


@pytest.mark.parametrize(
    ("api", "event"),
    [
        (GOOGLE, sse({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})),
        (CHAT, sse({"error": {"type": "invalid_request_error", "code": "tool_use_failed", "message": "No"}})),
        (BEDROCK, frame("messageStop", {"stopReason": "malformed_tool_use"})),
    ],
)
async def test_a_call_that_the_provider_could_not_read_is_worth_another_try(api, event, server):
    assert (await reply_to(server, api, event)).error.retryable


FOUR = delta("stop", content="4")
MESSAGE_ITEM = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "4"}]}
GEMINI_NULLS = {"candidates": [{"content": {"parts": None}}], "usageMetadata": {"thoughtsTokenCount": None}}


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (CHAT, sse({"choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]})),
        (CHAT, sse(delta(content="4"), {"choices": [{"message": {"content": "4"}, "finish_reason": "stop"}]})),
        (CHAT, sse("null", ": keep-alive", "ping", FOUR)),
        (CHAT, b"event: heartbeat\ndata: 12:00\n\n" + sse(FOUR)),
        (CHAT, sse(delta(reasoning={"effort": "low"}), FOUR)),
        (CHAT, sse(delta(content=[{"type": "thinking", "thinking": "hm"}]), FOUR)),
        (CHAT, sse({"error": None, "base_resp": {"status_code": 0}}, FOUR)),
        (RESPONSES, sse({"type": "response.completed", "response": {"output": [MESSAGE_ITEM]}})),
        (RESPONSES, saying(RESPONSES, "4").replace(b"output_item.added", b"unknown")),
        (GOOGLE, sse({**GEMINI_NULLS, "error": None}) + saying(GOOGLE, "4")),
    ],
)
async def test_an_answer_is_read_in_the_shapes_that_gateways_give_it(api, body, server):
    reply = await reply_to(server, api, body)
    assert (reply.error, reply.message.text) == (None, "4")


async def test_a_value_of_the_wrong_type_never_reaches_the_history(server):
    numbered = await reply_to(server, CHAT, saying(CHAT, calls=[(7, "read", [A])]))
    assert stored(numbered.message).tool_calls == (ToolCall("7", "read", A),)
    assert (await reply_to(server, CHAT, sse(delta("stop", content={"a": 1})))).error.code == "MALFORMED_RESPONSE"


async def test_an_endless_answer_is_stopped(server):
    megabyte = sse(delta(content="x" * 2**20))
    reply = await reply_to(server, CHAT, (megabyte for _ in range(100)))
    assert (reply.error.code, reply.error.retryable) == ("RESPONSE_TOO_LARGE", False)
    assert len(reply.message.text) < 2**24


TAGGED = [
    ("<think>add them</think>\n\n4", "add them", "4"),
    ("\n<think>a < b </thin </think>4 <think>no</think>", "a < b </thin ", "4 <think>no</think>"),
    ("<think></think>\n4", "", "4"),
    ("[THINK]hm[/THINK]4", "hm", "4"),
    ("<seed:think>hm</seed:think>4", "hm", "4"),
    ("<|channel>thought\nhm<channel|>4", "\nhm", "4"),
    ("◁think▷hm◁/think▷4", "hm", "4"),
    ("</think>\n\n4", "", "4"),
    ("<think>never closed </th", "never closed </th", ""),
    ("Write <think> first", "", "Write <think> first"),
    ("<thin", "", "<thin"),
    ("  <b>4</b>", "", "  <b>4</b>"),
]


@pytest.mark.parametrize("api", [CHAT, MESSAGES, RESPONSES, GOOGLE])
async def test_thinking_at_the_start_of_an_answer_is_reasoning_however_it_is_cut(api, server):
    async with at(server, api) as llm:
        for text, thought, answer in TAGGED:
            for size in (1, 4, 100):
                server.will(saying(api, *(text[start : start + size] for start in range(0, len(text), size))))
                message = (await llm.ask()).message
                reasoning = "".join(block.text for block in message.content if isinstance(block, Reasoning))
                assert (reasoning, message.text) == (thought, answer)


async def test_text_that_was_held_back_survives_a_call_and_a_cut(server):
    called = await reply_to(server, CHAT, saying(CHAT, "<think>so</think>", calls=[("p", "read", [A])]))
    cut = await reply_to(server, CHAT, Answer(spoken(CHAT, ["<th"])[0], end="cut"))
    assert (called.message.content, cut.message.text) == ((Reasoning("so"), ToolCall("p", "read", A)), "<th")


def strict_template(messages):
    """The rules of Mistral's and Gemma's templates."""
    turns = [m["role"] for m in messages if m["role"] in ("user", "assistant") and "tool_calls" not in m]
    assert turns == [("user", "assistant")[place % 2] for place in range(len(turns))]
    assert "system" not in [message["role"] for message in messages[1:]]
    assert all(m["tool_call_id"].isalnum() and len(m["tool_call_id"]) == 9 for m in messages if m["role"] == "tool")


async def test_a_template_that_wants_roles_in_turn_gets_them_with_all_of_the_text(server):
    chance = random.Random(0)
    server.will(saying(CHAT, "Hi"))

    def made(*blocks):
        return Message("assistant", blocks, provider="elsewhere", model="x")

    async with at(server, CHAT, defaultInput=["text", "image"]) as llm:
        for _ in range(60):
            history, words = [], [Text(f"<{number}>") for number in range(7)]
            for word in words:
                id = chance.choice(["fs.read:0", "fs:read.0", "call_1"])
                result = Message("tool", chance.choice([(word,), (word, Image("image/png", "aGk="))]), tool_call_id=id)
                history += chance.choice(
                    [
                        [Message(chance.choice(["user", "developer", "system"]), (word,))],
                        [Message("user", (word, Image("image/png", "aGk=")))],
                        [made(word)],
                        [made(ToolCall(id, "read", A)), result],
                    ]
                )
            await llm.ask(*history, Message.user("Go on"), system="Be brief.")
            strict_template(server.seen[-1].body["messages"])
            places = [server.seen[-1].raw.index(word.text.encode()) for word in words]
            assert places == sorted(places)
