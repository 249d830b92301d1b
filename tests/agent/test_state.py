"""What is folded from the log is what the agent does, after any mix of turns, rewinds, compactions and evictions."""

from dataclasses import replace
from random import Random

import pytest

from dsh_agent.harness import LATER, Harness, Options
from dsh_agent.seam import AGENT_STATE, notify
from dsh_sessions.seam import SESSIONS, History
from dsh_tools.seam import Invocation
from tests.support.harness import logged, offer, runners


class Expected:
    """What the test knows must be true, kept with no help from the log."""

    def __init__(self):
        self.model, self.sandbox, self.plan = None, None, False
        self.queue, self.inbox = [], []


@pytest.mark.parametrize("seed", range(6))
async def test_the_folded_state_is_the_live_state(work, seed):
    random, expected, seen, requests = Random(seed), Expected(), [], []

    def reply(request):
        requests.append(request)
        if request.purpose or request.messages[-1].role == "tool":
            return "Done."
        return {"toolCalls": [{"name": random.choice(["look", "look", "pay"])}]}

    async def look(invocation: Invocation):
        seen.append((invocation.caller.sandbox, invocation.caller.ceiling == "read-only"))

    async def pay():
        pass

    async def turn(agent):
        seen.clear(), requests.clear()
        expected.queue.append(prompt := f"prompt {random.random()}")
        await agent.run(prompt)
        given = [message.text for _, message in agent.session.history]
        if not agent.state.turn:
            assert set(expected.queue + expected.inbox) <= set(given)
            assert {request.model for request in requests} == {expected.model or "script"}
            assert set(seen) <= {(expected.sandbox, expected.plan)}
        expected.inbox = []
        expected.queue = [text for text in expected.queue if text not in given]

    async def answer(agent):
        while agent.state.questions:
            await agent.answer(next(iter(agent.state.questions)), random.choice(["once", "deny"]))
            await agent.drive()
        given = [message.text for _, message in agent.session.history]
        expected.queue = [text for text in expected.queue if text not in given]
        expected.inbox = [text for text in expected.inbox if text not in given]

    async def choose(agent):
        expected.model = random.choice([None, "a", "b"])
        expected.sandbox = random.choice([None, "read-only", "danger-full-access"])
        expected.plan = random.random() < 0.3
        model = expected.model and f"scripted/{expected.model}"
        agent.options = replace(agent.options, model=model, sandbox=expected.sandbox, plan=expected.plan)

    async def submit(agent):
        expected.queue.append(text := f"queued {random.random()}")
        await agent.submit(text)

    async def post(agent):
        expected.inbox.append(text := f"posted {random.random()}")
        random.choice([agent.steer, lambda text: notify(agent.session, text)])(text)

    async def rewind(agent):
        if not agent.state.turn:
            agent.session.rewind(random.choice([0, *(end["turn"] for end in logged(agent, "turn/end"))]))
            assert agent.options.plan or not expected.plan
            expected.plan, expected.inbox = agent.options.plan, []

    async def compact(agent):
        if not agent.state.turn:
            await agent.compact()

    rows = [
        {"id": "script", "name": "llm-scripted", "config": {"reply": reply}},
        {"id": "agent-default-model", "config": {"provider": "scripted", "model": "script"}},
        {"id": "session-persistence-memory", "name": "session-persistence-jsonl"},
        {"id": "compaction", "name": "compaction-basic"},
    ]
    async with Harness.open("bare", rows) as harness:
        await offer(harness, look)
        await offer(harness, pay, confirm="It spends money")
        options = Options(answerer=LATER)
        for _ in range(60):
            async with runners(harness).open("a", options) as agent:
                options, act = None, random.choice([turn, turn, turn, answer, choose, submit, post, rewind, compact])
                await act(agent)
                with harness.tree.lease() as gen:
                    events = await gen[SESSIONS].read("a")
                folded = AGENT_STATE.over(events)
                assert (folded, History(events).entries) == (agent.state, list(agent.session.history))
                assert (folded.options, folded.plan) == (agent.options.to_json(), agent.options.plan)
                assert (agent.options.sandbox, agent.options.plan) == (expected.sandbox, expected.plan)
                assert [queued.message.text for queued in folded.queue.values()] == expected.queue
                assert [message.text for message in folded.inbox.values()] == expected.inbox
            if random.random() < 0.3:
                await runners(harness).release("a")
