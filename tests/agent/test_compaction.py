import random

import pytest

from dsh_agent.harness import Harness
from dsh_llm.seam import LlmError
from tests.support.harness import configure, logged, offer
from tests.support.model_server import Fail, Say, call

TOO_LONG = Fail(400, "This model's maximum context length is 8192 tokens. However, you requested more.")


def summarising(request):
    return not request.tools


def assert_paired(request):
    waiting = []
    for message in request.messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            assert message["content"].startswith("page"), "a result was lost, and stood in for"
        else:
            assert not waiting
            waiting = [made["id"] for made in message.get("tool_calls", ())]
    assert not waiting


async def page(size: int):
    return "page " * size


@pytest.mark.parametrize("seed", range(3))
async def test_a_long_turn_stays_inside_an_8k_window(model, work, seed):
    chance, steps = random.Random(seed), iter(range(30))
    (work / "AGENTS.md").write_text("Use tabs.")

    def reply(request):
        if request.size // 4 > 8192:
            return TOO_LONG
        calls = [call("page", size=chance.choice([10, 300, 900])) for _ in range(chance.randint(1, 3))]
        pieces = ["Notes."] if summarising(request) else ["Done."] if next(steps, None) is None else calls
        return Say(*pieces, tokens=(request.size // 4, 20))

    model.reply = reply
    async with Harness.open("base", model.rows(window=8192)) as harness, harness.agent() as agent:
        await offer(harness, page)
        result = await agent.run("Read it all")
        assert 1 < len(logged(agent, "compaction/summary")) < 20

    assert result.text == "Done."
    assert max(request.size // 4 for request in model.requests) <= 8192
    assert result.usage.output == 20 * len(model.requests)
    for request in model.requests:
        assert_paired(request)
        assert summarising(request) or "".join(request.texts()).count("Use tabs.") == 1


async def test_an_overflow_is_compacted_and_the_new_prompt_stays_word_for_word(harness, model):
    model.will("Noted.", TOO_LONG, "The word is plum.", "Plum.")
    await harness.run("Remember plum. " + "filler " * 200, "a")
    result = await harness.run("Which word?", "a")

    *_, summary, again = model.requests
    assert result.text == "Plum."
    assert "Remember plum" in summary.texts()[0]
    assert "The word is plum." in again.texts()[0] and "filler" not in str(again.messages)
    assert again.texts()[-1].endswith("Which word?")


async def test_one_result_larger_than_the_window_does_not_kill_the_session(harness, model):
    await offer(harness, page)
    model.will(call("page", size=5000), TOO_LONG, "Notes.", "Done.")
    assert (await harness.run("Go")).text == "Done."
    assert model.requests[-1].results == []


async def test_an_overflow_that_compaction_cannot_cure_is_the_turns_error(harness, model):
    model.will("Noted.")
    await harness.run("Remember plum. " * 100, "a")
    model.reply = lambda request: "Notes." if summarising(request) else TOO_LONG
    assert (await harness.run("Which word?", "a")).error.code == "CONTEXT_WINDOW_EXCEEDED"
    assert len(model.requests) == 4


async def test_a_failed_summary_loses_nothing_and_is_not_tried_at_every_step(harness, model):
    await configure(harness, "compaction-basic", compactionRetries=0)
    full = {"tokens": (120_000, 5)}
    model.will(Say("Noted.", **full), Fail(400), Say(call("todo_write", todos=[]), **full), "Plum.")
    async with harness.agent() as agent:
        await agent.run("Remember plum.")
        assert (await agent.run("Which word?")).text == "Plum."
        assert ["error" in end for end in logged(agent, "compaction/end")] == [True]
    assert model.requests[-1].texts()[0] == "Remember plum."


async def test_asking_compacts_in_pieces_that_fit_the_summarisers_window(model, work):
    rows = model.rows(models=[{"id": "m", "contextWindow": 128_000}, {"id": "small", "contextWindow": 4000}])
    policies = [{"provider": "mock", "model": "m", "summarizationModel": "small"}]
    async with Harness.open("base", rows) as harness, harness.agent() as agent:
        await configure(harness, "compaction-basic", auto=False, modelPolicies=policies)
        assert not await agent.compact()
        model.will("Noted.", Fail(401), Fail(401), "First half.", "Both halves.")
        await agent.run("word " * 2500)
        with pytest.raises(LlmError, match="scripted failure"):
            await agent.compact()
        assert await agent.compact()
        assert not await agent.compact()
        ((_, summary),) = agent.session.history

    assert summary.text.endswith("Both halves.")
    assert model.requests[-1].body["model"] == "small" and "First half." in model.requests[-1].texts()[0]
