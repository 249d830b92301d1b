import asyncio
import json
from contextlib import aclosing

import anyio
import pytest

from dsh_llm.seam import (
    STREAM,
    BlockEnd,
    BlockStart,
    Finish,
    LlmError,
    Message,
    Prices,
    Reasoning,
    ReasoningDelta,
    Text,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    Usage,
)

PARTIAL = (BlockStart(0, "text"), Usage(input=9), TextDelta(0, "So far"))


def playing(*chunks):
    async def stream():
        for chunk in chunks:
            if isinstance(chunk, Exception):
                raise chunk
            yield chunk

    return stream


class Silent:
    """An adapter that says a little and then waits for ever."""

    def __init__(self):
        self.waiting, self.closed = anyio.Event(), False

    async def __call__(self):
        try:
            for chunk in PARTIAL:
                yield chunk
            self.waiting.set()
            await anyio.sleep_forever()
        finally:
            self.closed = True


async def test_interleaved_blocks_assemble_with_their_replay_state(rig):
    await rig.adapter(
        playing(
            BlockStart(0, "reasoning"),
            BlockEnd(0, {"redacted": "xyz"}),
            BlockStart(1, "text"),
            BlockStart(2, "tool-call", "p", "read"),
            BlockStart(3, "tool-call", "", "list"),
            BlockStart(4, "text"),
            ToolCallDelta(2, '{"path": '),
            TextDelta(1, "Hi \ud83d"),
            ToolCallDelta(2, ' "a"}'),
            TextDelta(1, "\ude00"),
            Finish("stop", replay={"id": "r1"}),
        )
    )
    reply = await rig.reply()
    thought, text, read, listing = reply.message.content
    assert (thought, text) == (Reasoning("", {"redacted": "xyz"}), Text("Hi \U0001f600"))
    assert read == ToolCall("p", "read", '{"path":  "a"}')
    assert (len(listing.id), listing.arguments) == (9, "{}")
    assert (reply.finish, reply.message.replay, reply.message.provider) == ("tool-calls", {"id": "r1"}, "test")
    assert Message.from_json(json.loads(json.dumps(reply.message.to_json()))) == reply.message


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ([LlmError("SERVER", "Overloaded.")], "SERVER"),
        ([Finish("error", LlmError("AUTH", "No."))], "AUTH"),
        ([Finish("error")], "SERVER"),
        ([ZeroDivisionError("a bug")], "INTERNAL"),
        ([], "TRANSPORT"),
        ([TextDelta(5, "stray")], "MALFORMED_RESPONSE"),
        ([BlockEnd(5)], "MALFORMED_RESPONSE"),
        ([BlockStart(0, "text")], "MALFORMED_RESPONSE"),
    ],
)
async def test_any_failure_ends_with_usage_and_finish_and_keeps_the_text(rig, ending, code):
    await rig.adapter(playing(*PARTIAL, *ending))
    call = rig.prepare()
    *_, end, usage, finish = [chunk async for chunk in call.stream()]
    assert (end, usage, finish.reason, finish.error.code) == (BlockEnd(0), Usage(input=9), "error", code)
    assert (call.reply.message.text, call.reply.error) == ("So far", finish.error)
    assert Message.from_json(call.reply.message.to_json()).is_error


async def test_a_crash_keeps_its_cause(rig):
    bug = KeyError("delta")
    await rig.adapter(playing(bug))
    error = (await rig.reply()).error
    assert error.__cause__ is bug
    assert "adapter of 'test'" in str(error)


@pytest.mark.parametrize("arguments", ['{"a": ', '{"a": NaN}', '{"a": 1} {"a": 2}'])
async def test_bad_arguments_are_malformed_unless_cut_by_length(rig, arguments):
    calls = [{"name": "f", "arguments": arguments}]
    await rig.script({"toolCalls": calls}, {"toolCalls": calls, "finish": "max-tokens"})
    assert (await rig.reply()).error.code == "MALFORMED_RESPONSE"
    cut = await rig.reply()
    assert (cut.finish, cut.error, cut.message.tool_calls[0].arguments) == ("max-tokens", None, arguments)


async def test_saying_nothing_is_an_error_unless_a_limit_explains_it(rig):
    await rig.script("", {"finish": "content-filter"})
    assert (await rig.reply()).error.code == "EMPTY_RESPONSE"
    assert (await rig.reply()).finish == "content-filter"


async def test_a_five_megabyte_argument_in_small_pieces_arrives_whole(rig):
    pieces = [ToolCallDelta(0, text) for text in ('{"a":"', *["x" * 20] * 250_000, '"}')]
    await rig.adapter(playing(BlockStart(0, "tool-call", "a", "write"), *pieces, Finish("tool-calls")))
    assert json.loads((await rig.reply()).message.tool_calls[0].arguments) == {"a": "x" * 5_000_000}


@pytest.mark.parametrize(("usage", "cost"), [(Usage(1000, 100, 400, 200), 0.0038), (Usage(1000, 100, 200_000), 0.31)])
async def test_a_call_is_priced_at_its_tier(rig, usage, cost):
    prices = Prices(2, 10, 0.5, 3, tiers=((200_000, Prices(10, 1000, 1, 1)),))
    await rig.adapter(playing(*PARTIAL, usage, Finish("stop")), prices=prices)
    assert (await rig.reply()).usage.cost == pytest.approx(cost)


async def test_a_call_dispatches_once_and_an_unknown_provider_is_named(rig):
    await rig.script("Hi.")
    call = rig.prepare()
    await call.complete()
    with pytest.raises(RuntimeError, match="dispatches once"):
        call.stream()
    with pytest.raises(LlmError, match=r"no provider 'tset'\. Did you mean 'test'"):
        rig.prepare(provider="tset")


async def test_a_prepared_call_keeps_to_its_generation(rig):
    await rig.script("Old.")
    with rig.tree.lease():
        call = rig.prepare()
        async with rig.tree.edit() as edit:
            edit.update("test", config={"provider": "test", "replies": ["New."]})
        assert (await call.complete()).message.text == "Old."
    assert (await rig.reply()).message.text == "New."


async def test_cancel_ends_a_silent_stream_and_leaves_the_task_usable(rig):
    await rig.adapter(silent := Silent())
    call = rig.prepare()

    async def cancel():
        await silent.waiting.wait()
        call.request.cancel.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        chunks = [chunk async for chunk in call.stream()]
        await anyio.sleep(0)
        assert asyncio.current_task().cancelling() == 0
    assert chunks[-3:] == [BlockEnd(0), Usage(input=9), Finish("aborted")]
    assert silent.closed


async def test_cancel_never_interrupts_the_consumers_own_work(rig):
    await rig.adapter(silent := Silent())
    call, seen = rig.prepare(), []
    async for chunk in call.stream():
        call.request.cancel.set()
        await anyio.wait_all_tasks_blocked()
        seen.append(type(chunk))
    assert (seen, silent.closed, call.reply.finish) == ([BlockStart, BlockEnd, Usage, Finish], True, "aborted")


async def test_a_call_cancelled_beforehand_is_never_sent(rig):
    route = await rig.script("Hi.")
    call = rig.prepare()
    call.request.cancel.set()
    assert ((await call.complete()).finish, route.requests) == ("aborted", [])


@pytest.mark.parametrize("flag_too", [False, True])
async def test_the_reply_is_right_when_the_consuming_task_is_cancelled(rig, flag_too):
    await rig.adapter(silent := Silent())
    call, before = rig.prepare(), asyncio.all_tasks()
    task = asyncio.create_task(call.complete())
    await silent.waiting.wait()
    if flag_too:
        call.request.cancel.set()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await anyio.wait_all_tasks_blocked()
    reply = call.reply
    assert (reply.finish, reply.message.text, reply.usage, silent.closed) == ("aborted", "So far", Usage(9), True)
    assert asyncio.all_tasks() <= before


async def test_leaving_a_stream_closes_the_adapter_through_every_listener(rig):
    await rig.add("llm-retry")
    await rig.adapter(silent := Silent())
    async with aclosing(rig.prepare().stream()) as stream:
        assert isinstance(await anext(stream), BlockStart)
    assert silent.closed


async def test_the_reply_is_what_the_listeners_made_of_the_stream(rig):
    async def shout(call, next):
        async for chunk in next():
            yield TextDelta(chunk.index, chunk.text.upper()) if isinstance(chunk, TextDelta) else chunk

    await rig.script({"reasoning": "hm", "text": "quiet words"})
    await rig.listen(STREAM, shout)
    call = rig.prepare()
    assert ReasoningDelta(0, "hm") in [chunk async for chunk in call.stream()]
    assert call.reply.message.content == (Reasoning("hm"), Text("QUIET WORDS"))


async def test_a_listener_can_refuse_a_call(rig):
    def budget(call, next):
        raise LlmError("OVER_BUDGET", "The budget is spent.")

    route = await rig.script("Hi.")
    await rig.listen(STREAM, budget)
    usage, finish = await rig.chunks()
    assert (usage, finish.error.code, route.requests) == (Usage(), "OVER_BUDGET", [])


async def test_a_script_ends_or_repeats_and_a_title_takes_no_reply(rig):
    await rig.script("One.")
    await rig.script("A", "B", provider="loop", repeat=True)
    assert (await rig.reply(purpose="session-title")).message.text == "Scripted session"
    assert (await rig.reply()).message.text == "One."
    assert (await rig.reply()).error.code == "SCRIPT_ENDED"
    assert [(await rig.reply(provider="loop")).message.text for _ in range(3)] == ["A", "B", "A"]
