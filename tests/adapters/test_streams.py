"""However a server frames, numbers, breaks or stalls a stream."""

import asyncio
import itertools
import json

import pytest

from dsh_core import Flag
from dsh_llm.seam import LLM, Message, Request, TextDelta
from tests.adapters.wires import APIS, Answer, at, delta, frame, saying, spoken, sse, stored

every_api = pytest.mark.parametrize("api", APIS)
CHAT, MESSAGES, RESPONSES, GOOGLE, BEDROCK = APIS


async def reply_to(server, api, answer, **settings):
    server.will(answer)
    async with at(server, api, **settings) as llm:
        return await llm.ask()


@every_api
async def test_only_cr_and_lf_end_a_line(api, server):
    text = "up\u2028down\u0085left"
    plain = saying(api, text)
    framings = [plain]
    if api != BEDROCK:
        framings += [
            plain.replace(b"\n", b"\r\n"),
            plain.replace(b"\n", b"\r"),
            b"\xef\xbb\xbf" + plain,
            plain.rstrip(),
        ]
        framings.append(b": hello\r\n\r\n" + plain.replace(b", ", b",\ndata:").replace(b"\n", b"\r\n"))
    async with at(server, api) as llm:
        for body in framings:
            for pieces in ([body], [bytes([byte]) for byte in body]):
                server.will(pieces)
                reply = await llm.ask()
                assert (reply.error, stored(reply.message).text) == (None, text)


def call(arguments, id=None, name=None, **index):
    return delta(tool_calls=[{**index, "id": id, "function": {"name": name, "arguments": arguments}}])


A, B = '{"path":"a"}', '{"path":"b"}'
NUMBERINGS = {
    "both at 0": [call(A, "p", "read", index=0), call(B[:4], "q", "read", index=0), call(B[4:], index=0)],
    "no index": [call(A[:4], "p", "read"), call(A[4:]), call(B, "q", "read")],
    "interleaved": [
        call(A[:4], "p", "read", index=0),
        call(B[:4], "q", "read", index=1),
        call(A[4:], index=0),
        call(B[4:], index=1),
    ],
    "id repeated": [
        call(A[:4], "p", "read", index=0),
        call(A[4:], "p", "read", index=0),
        call(B, "q", "read", index=1),
    ],
    "name late": [call(A, "p", "read", index=0), call(B[:4], "q", index=1), call(B[4:], name="read", index=1)],
    "objects": [call({"path": "a"}, "p", "read"), call({"path": "b"}, "q", "read")],
}


@pytest.mark.parametrize("numbering", NUMBERINGS)
async def test_two_calls_stay_two_however_they_are_numbered(numbering, server):
    reply = await reply_to(server, CHAT, sse(*NUMBERINGS[numbering], delta("tool_calls"), "[DONE]"))
    calls = [(call.id, call.name, json.loads(call.arguments)) for call in reply.message.tool_calls]
    assert calls == [("p", "read", {"path": "a"}), ("q", "read", {"path": "b"})]


async def test_whole_calls_without_ids_or_numbers_stay_apart(server):
    reply = await reply_to(server, CHAT, sse(call(A, name="read"), call(B, name="read"), delta("stop")))
    assert [call.arguments for call in reply.message.tool_calls] == [A, B]


async def test_a_surrogate_pair_may_be_split_between_deltas(server):
    events = [json.dumps(delta(content=text)) for text in ("a\ud83d", "\ude00b", "c\udc00d")]
    reply = await reply_to(server, CHAT, sse(*events, "[DONE]"))
    assert (reply.finish, reply.message.text) == ("stop", "a\U0001f600bc\ufffdd")


@every_api
@pytest.mark.parametrize("end", ["cut", "whole"])
async def test_a_cut_stream_is_an_error_that_keeps_what_came(api, end, server):
    content, ending = spoken(api, ["Half of ", "it"])
    reply = await reply_to(server, api, Answer([content, ending[:20]], end=end, headers={"x-request-id": "r1"}))
    assert (reply.error.code, reply.error.request_id, reply.message.text) == ("TRANSPORT", "r1", "Half of it")


@every_api
async def test_an_empty_reply_is_an_error(api, server):
    for body in (b"", saying(api)):
        assert (await reply_to(server, api, body)).error.code == "EMPTY_RESPONSE"


@every_api
@pytest.mark.parametrize(("status", "code"), [(200, "MALFORMED_RESPONSE"), (502, "SERVER")])
async def test_an_html_page_is_an_error(api, status, code, server):
    page = b"<html><style>p {}</style><h1>Bad Gateway</h1></html>"
    error = (await reply_to(server, api, Answer(page, status, {"content-type": "text/html"}))).error
    assert error.code == code
    assert status == 200 or str(error) == "test: HTTP 502: Bad Gateway"


@pytest.mark.parametrize("api", [CHAT, BEDROCK])
async def test_an_endless_line_is_refused(api, server):
    endless = itertools.chain([spoken(api, ["So far"])[0], b"data: "], itertools.repeat(b"x" * 2**20))
    reply = await reply_to(server, api, endless)
    assert (reply.error.code, reply.message.text) == ("MALFORMED_RESPONSE", "So far")


async def test_an_endless_error_body_is_not_read_to_its_end(server):
    error = (await reply_to(server, CHAT, Answer(itertools.repeat(b"x" * 2**16), 500))).error
    assert error.code == "SERVER" and len(str(error)) < 1100


@every_api
@pytest.mark.parametrize("junk", ["{not json", "[1]"])
async def test_an_event_of_the_wrong_shape_is_malformed(api, junk, server):
    content, ending = spoken(api, ["So far"])
    bad = frame("contentBlockDelta", junk) if api == BEDROCK else sse(junk)
    reply = await reply_to(server, api, content + bad + ending)
    assert (reply.error.code, reply.message.text) == ("MALFORMED_RESPONSE", "So far")


async def test_a_damaged_bedrock_frame_is_noticed(server):
    reply = await reply_to(server, BEDROCK, saying(BEDROCK, "yes").replace(b"yes", b"no!"))
    assert (reply.error.code, reply.message.text) == ("MALFORMED_RESPONSE", "")


@pytest.mark.parametrize(
    ("api", "event", "code"),
    [
        (MESSAGES, sse({"type": "error", "error": {"type": "overloaded_error", "message": "Why"}}), "SERVER"),
        (MESSAGES, sse({"type": "error", "error": {"type": "rate_limit_error", "message": "Why"}}), "RATE_LIMIT"),
        (GOOGLE, sse({"error": {"code": 503, "status": "UNAVAILABLE", "message": "Why"}}), "SERVER"),
        (BEDROCK, frame("throttlingException", {"message": "Why"}, "exception"), "RATE_LIMIT"),
        (BEDROCK, frame("validationException", {"message": "Why"}, "exception"), "INVALID_REQUEST"),
        (CHAT, sse({"error": "Why"}), "SERVER"),
        (RESPONSES, sse({"type": "error", "code": "server_error", "message": "Why"}), "SERVER"),
    ],
)
async def test_an_error_inside_a_stream_is_classified(api, event, code, server):
    reply = await reply_to(server, api, spoken(api, ["So far"])[0] + event)
    assert (reply.error.code, str(reply.error), reply.message.text) == (code, "test: Why", "So far")


@pytest.mark.parametrize(
    ("api", "event"),
    [
        (CHAT, sse({"object": "error", "message": "Why", "type": "InternalServerError", "code": 500})),
        (CHAT, sse({"choices": [{"delta": {}, "error": {"code": 502, "message": "Why"}}]})),
        (CHAT, sse({"base_resp": {"status_code": 1013, "status_msg": "Why"}})),
        (CHAT, b'event: error\ndata: {"message": "Why"}\n\n'),
        (CHAT, b"event: error\ndata: Why\n\n"),
        (CHAT, b'error: {"code": 500, "message": "Why"}\n\n'),
        (CHAT, b'{"error": {"message": "Why"}}\n'),
        (MESSAGES, b'event: error\ndata: {"message": "Why"}\n\n'),
    ],
)
async def test_an_end_marker_after_an_error_does_not_make_half_an_answer_whole(api, event, server):
    marker = sse("[DONE]" if api == CHAT else {"type": "message_stop"})
    error = (await reply_to(server, api, spoken(api, ["So far"])[0] + event + marker)).error
    assert (error.code, str(error)) == ("SERVER", "test: Why")


async def test_a_broken_event_is_worth_another_try_once_the_protocol_has_proved_right(server):
    broken = b'data: {"choi' + sse({"error": "reset"})
    assert (await reply_to(server, CHAT, spoken(CHAT, ["So far"])[0] + broken)).error.retryable
    assert not (await reply_to(server, CHAT, broken)).error.retryable


@pytest.mark.parametrize(
    ("api", "ending", "finish"),
    [
        (CHAT, sse(delta("content_filter")), "content-filter"),
        (CHAT, sse(delta("network_error")), "error"),
        (CHAT, sse(delta("abort")), "error"),
        (
            CHAT,
            sse({"choices": [{"finish_reason": "tool_calls", "native_finish_reason": "max_output_tokens"}]}),
            "max-tokens",
        ),
        (GOOGLE, sse({"promptFeedback": {"blockReason": "SAFETY"}}), "content-filter"),
        (GOOGLE, sse({"candidates": [{"finishReason": "RECITATION"}]}), "content-filter"),
        (GOOGLE, sse({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}), "error"),
        (BEDROCK, frame("messageStop", {"stopReason": "guardrail_intervened"}), "content-filter"),
        (BEDROCK, frame("messageStop", {"stopReason": "max_tokens"}), "max-tokens"),
    ],
)
async def test_finish_reasons(api, ending, finish, server):
    assert (await reply_to(server, api, spoken(api, ["So far"])[0] + ending)).finish == finish


async def test_a_responses_call_that_is_never_done_is_not_offered_to_run(server):
    body = saying(RESPONSES, calls=[("p", "read", [A])]).replace(b"output_item.done", b"unknown")
    assert (await reply_to(server, RESPONSES, body)).error.code == "MALFORMED_RESPONSE"


@pytest.mark.parametrize("started", [True, False])
async def test_a_silent_server_times_out(started, server):
    answer = Answer(spoken(CHAT, ["So far"])[0], end="hang") if started else Answer(status=0, end="hang")
    reply = await reply_to(server, CHAT, answer, streamIdleTimeoutMs=400, timeoutMs=60_000)
    assert (reply.error.code, reply.message.text) == ("TIMEOUT", "So far" if started else "")
    assert "streamIdleTimeoutMs" in str(reply.error)


async def test_a_server_that_stays_open_after_its_end_marker_is_not_waited_for(server):
    assert (await reply_to(server, CHAT, Answer(saying(CHAT, "Hi"), end="hang"))).finish == "stop"


@every_api
async def test_cancelling_closes_the_connection(api, server):
    server.will(Answer(spoken(api, ["So far"])[0], end="hang"))
    cancel = Flag()
    async with at(server, api) as llm:
        with llm.tree.lease() as gen:
            prepared = gen[LLM].prepare(gen, Request("test", "m", (Message.user("Hi"),), cancel=cancel))
            async for chunk in prepared.stream():
                if isinstance(chunk, TextDelta):
                    asyncio.get_running_loop().call_soon(cancel.set)
        await server.hung_up.wait()
    assert (prepared.reply.finish, prepared.reply.message.text) == ("aborted", "So far")


@every_api
async def test_a_five_megabyte_argument_arrives_whole(api, server):
    text = json.dumps({"content": "x" * 5_000_000})
    fragments = [text[start : start + 2000] for start in range(0, len(text), 2000)]
    reply = await reply_to(server, api, saying(api, calls=[("p", "write", fragments)]))
    assert json.loads(reply.message.tool_calls[0].arguments) == json.loads(text)


async def test_five_hundred_streams_are_open_at_once_and_finish_whole(server):
    everyone = asyncio.Barrier(500)
    content, ending = spoken(CHAT, ["a"] * 10)
    server.will([content, everyone.wait, content, ending])
    async with at(server, CHAT) as llm:
        replies = await asyncio.gather(*(llm.ask() for _ in range(500)))
    assert {(reply.finish, reply.message.text) for reply in replies} == {("stop", "a" * 20)}
