import pytest

from dsh_core import CompositionError
from dsh_llm.seam import RETRY, BlockEnd, BlockStart, Finish, Prices, TextDelta, Usage

QUICK = {"backoff": {"initialDelayMs": 1, "maxDelayMs": 4, "jitterRatio": 0}}
DOWN = {"error": "SERVER"}


@pytest.fixture(autouse=True)
async def retrying(rig):
    await rig.add("llm-retry")


async def test_delays_double_up_to_the_longest_and_the_answer_shows_once(rig):
    await rig.script(DOWN, "", {"error": "TIMEOUT"}, DOWN, "Up.", retryPolicy=QUICK)
    start, text, end, _, finish = await rig.chunks(session_id="s")
    assert [start, text, end, finish] == [BlockStart(0, "text"), TextDelta(0, "Up."), BlockEnd(0), Finish("stop")]
    assert [(r.attempt, r.delay) for r in rig.retries] == [(1, 0.001), (2, 0.002), (3, 0.004), (4, 0.004)]
    assert (rig.retries[1].error.code, rig.retries[1].request.session_id) == ("EMPTY_RESPONSE", "s")


@pytest.mark.parametrize(
    ("failure", "policy", "attempts"),
    [
        (DOWN, {"maxRetries": 2}, 3),
        (DOWN, {"retryableCodes": ["AUTH"]}, 1),
        ({"error": "AUTH"}, {}, 1),
        ({"error": "RATE_LIMIT", "retryAfter": 3600}, {}, 1),
        ({"error": "SERVER", "text": "Half"}, {}, 1),
        ({"error": "SERVER", "reasoning": "Half"}, {"mode": "always"}, 1),
        ({"error": "CONTEXT_WINDOW_EXCEEDED"}, {"mode": "always"}, 1),
    ],
)
async def test_when_it_gives_up(rig, failure, policy, attempts):
    route = await rig.script(failure, repeat=True, retryPolicy=QUICK | policy)
    reply = await rig.reply()
    assert (reply.error.code, len(route.requests)) == (failure["error"], attempts)
    assert reply.message.text == failure.get("text", "")


async def test_always_has_no_limit_and_a_request_can_opt_out(rig):
    await rig.script(*[{"error": "AUTH"}] * 8, "In.", retryPolicy={**QUICK, "mode": "always"})
    assert (await rig.reply(retry=False)).error.code == "AUTH"
    assert (await rig.reply()).message.text == "In."


async def test_retry_after_is_obeyed_and_cancel_ends_the_wait(rig):
    def stop(retry):
        retry.request.cancel.set()

    await rig.listen(RETRY, stop)
    route = await rig.script({"error": "RATE_LIMIT", "retryAfter": 600}, retryPolicy={"mode": "always"})
    assert (await rig.reply()).finish == "aborted"
    assert (rig.retries[0].delay, len(route.requests)) == (600, 1)


async def test_a_failed_attempts_empty_blocks_vanish_and_its_cost_stays(rig):
    await rig.script("Yes.", provider="spare")

    async def hollow():
        for chunk in (BlockStart(0, "reasoning"), Usage(input=1_000_000), Finish("stop")):
            yield chunk

    await rig.adapter(hollow, prices=Prices(input=2))
    await rig.add("llm-fallback", chains=[{"models": ["test/m", "spare/n"]}])
    chunks = await rig.chunks()
    assert [chunk for chunk in chunks if isinstance(chunk, BlockStart)] == [BlockStart(0, "text")]
    assert chunks[-2] == Usage(2, 1, cost=2)


async def chain(rig, first, second, **options):
    await rig.add("llm-fallback", chains=[{"models": ["test/m", "spare/org/n"], **options}])
    return (
        await rig.script(*first, repeat=True, retryPolicy=QUICK),
        await rig.script(*second, provider="spare", repeat=True),
    )


async def test_the_reply_belongs_to_the_model_that_gave_it_and_a_failed_one_rests(rig):
    first, _ = await chain(rig, [DOWN], ["From the spare."])
    call = rig.prepare()
    async for _ in call.stream():
        assert (call.reply.message.provider, call.reply.message.model) == ("spare", "org/n")
    assert [retry.fallback for retry in rig.retries] == ["spare/org/n"]
    assert (await rig.reply()).message.text == "From the spare."
    assert len(first.requests) == 1


async def test_a_chain_that_fails_whole_is_retried_whole(rig):
    await chain(rig, [DOWN, "Back."], [DOWN], cooldownMs=0)
    message = (await rig.reply()).message
    assert (message.text, message.provider) == ("Back.", "test")


@pytest.mark.parametrize("failure", [{"error": "CONTEXT_WINDOW_EXCEEDED"}, {"error": "SERVER", "text": "Half"}])
async def test_no_fallback_after_output_or_for_a_fault_of_the_request(rig, failure):
    _, spare = await chain(rig, [failure], ["Unused."])
    assert ((await rig.reply()).error.code, spare.requests) == (failure["error"], [])


async def test_balancing_alternates_and_keeps_a_session_in_one_place(rig):
    await chain(rig, ["a"], ["b"], balance=True)
    assert [(await rig.reply()).message.text for _ in range(4)] == ["a", "b", "a", "b"]
    homes = [{(await rig.reply(session_id=str(id))).message.text for _ in range(3)} for id in range(10)]
    assert {frozenset(home) for home in homes} == {frozenset("a"), frozenset("b")}


async def test_a_mistaken_chain_is_reported_before_it_is_needed(rig):
    with pytest.raises(CompositionError, match="write 'spare' as PROVIDER/MODEL"):
        await rig.add("llm-fallback", chains=[{"models": ["test/m", "spare"]}])
    await rig.add("llm-fallback", chains=[{"models": ["test/m", "nowhere/n"]}])
    await rig.script("Fine.")
    assert "no provider 'nowhere'" in str((await rig.reply()).error)
