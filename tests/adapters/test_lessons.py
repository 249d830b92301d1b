"""A refusal that says what the server takes is met at once, and not provoked again."""

import json

import pytest

from dsh_llm.seam import Message, Text, ToolCall
from tests.adapters.wires import APIS, Answer, at, saying, seam

CHAT, MESSAGES, *_ = APIS


def refusal(words, status=400):
    return Answer(json.dumps({"error": {"message": words}}).encode(), status)


async def accepted(server, api, refused, *messages, **options):
    """The request that follows *refused*, which the next call must send from the start."""
    server.will(refused, saying(api, "Hi"))
    async with at(server, api) as llm:
        assert [(await llm.ask(*messages, **options)).message.text for _ in range(2)] == ["Hi", "Hi"]
    _, second, third = server.seen
    assert second.body == third.body
    return second.body


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens is too large: 32768. This model supports at most 8,192 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`",
        "`max_completion_tokens` is not valid: expected a value <= 8192, but got 32768 instead",
        "max_tokens: 32768 > 8192, which is the maximum allowed number of output tokens",
        "The maximum tokens you requested exceeds the model limit of 8192.",
    ],
)
async def test_an_output_limit_that_is_too_high_is_lowered(words, server):
    assert (await accepted(server, MESSAGES, refusal(words)))["max_tokens"] == 8192


SUMS = [
    "'max_tokens' is too large: 32768. This model's maximum context length is 8192 tokens and your request has 9",
    "This model's maximum context length is 8192 tokens. You requested 9 in the messages, 32768 in the completion",
    "input length and `max_tokens` exceed context limit: 9 + 32768 > 8192, decrease input length",
    "`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9 `inputs` tokens",
    "max_tokens=32768 cannot be greater than max_model_len=8192",
]


@pytest.mark.parametrize("words", SUMS)
async def test_a_limit_that_fills_a_smaller_window_than_we_knew_makes_room(words, server):
    assert 4096 < (await accepted(server, MESSAGES, refusal(words)))["max_tokens"] < 8192


@pytest.mark.parametrize("words", SUMS)
async def test_a_prompt_that_fills_the_window_itself_is_an_overflow(words, server):
    server.will(refusal(words))
    async with at(server, MESSAGES) as llm:
        error = (await llm.ask(Message.user("word " * 6000))).error
    assert (error.code, len(server.seen)) == ("CONTEXT_WINDOW_EXCEEDED", 1)


async def test_a_server_that_is_never_content_is_given_up_on(server):
    server.will(*(refusal(f"max_tokens must be at most {9000 - step}") for step in range(100)))
    async with at(server, MESSAGES) as llm:
        assert ((await llm.ask()).error.code, len(server.seen)) == ("INVALID_REQUEST", 5)


HISTORY = (
    Message.user("Look"),
    Message("assistant", (Text("Both."), ToolCall("p", "read", "{}"), ToolCall("q", "read", "{}"))),
    Message("tool", (Text("P"),), tool_call_id="p"),
    Message("tool", (Text("Q"),), tool_call_id="q"),
)


async def test_a_template_that_takes_one_call_at_a_time_gets_each_before_its_result(server):
    body = await accepted(server, CHAT, refusal("This model only supports single tool-calls at once!", 500), *HISTORY)
    said = [(m["content"], [call["id"] for call in m.get("tool_calls", ())]) for m in body["messages"]]
    assert said == [("Look", []), ("Both.", ["p"]), ("P", []), ("", ["q"]), ("Q", [])]


async def test_a_template_with_no_system_role_gets_the_prompt_from_the_user(server):
    body = await accepted(server, CHAT, refusal("System role not supported"), system="Be brief.")
    assert body["messages"] == [{"role": "user", "content": "Be brief.\n\n\nHi"}]


async def test_a_hosted_model_of_any_name_can_ask_for_roles_in_turn(server):
    server.will(refusal("Conversation roles must alternate user/assistant"), saying(CHAT, "Hi"))
    async with seam({"together": {"baseURL": server.url, "apiKeyEnv": "TEST_KEY"}}) as llm:
        assert (await llm.ask(*HISTORY, Message.user("And?"), provider="together")).message.text == "Hi"
    roles = [message["role"] for message in server.seen[-1].body["messages"]]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
