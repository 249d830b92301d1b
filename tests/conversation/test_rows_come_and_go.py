"""An open conversation outlasts the rows that it was opened with."""

import pytest

from dsh_agent.seam import Options
from dsh_conversation.seam import ModelText
from tests.support.harness import configure, disable
from tests.support.model_server import Gate, Say

KINDS = [{"remote": True}, {"resident": True}, {"session_id": "s"}]


async def switch(harness, *ids, disabled):
    async with harness.tree.edit() as edit:
        for id in ids:
            edit.update(id, disabled=disabled)
    await harness.tree.drained()


@pytest.mark.parametrize("how", KINDS, ids=["web", "chat", "sdk"])
async def test_it_goes_on_after_its_own_row_and_its_pool_were_disabled(join, model, harness, how):
    model.will(Say(gate := Gate(), "1"), "2", "3")
    user = await join(Options(model="mock/other"), **how)
    running = user.conversation.submit("One")
    await gate.arrival()
    await disable(harness, "conversation")
    gate.open()
    await running.done.wait()
    await harness.tree.drained()
    await switch(harness, "conversation", disabled=False)
    assert await user.say("Two") == ""

    await switch(harness, "base-agent", disabled=True)
    assert "agents" in await user.say("Lost")
    await switch(harness, "base-agent", disabled=False)
    assert await user.say("Three") == ""

    assert [item.text for item in user.of(ModelText)] == ["1", "2", "3"]
    assert model.requests[-1].texts() == ["One", "Two", "Three"] and model.requests[-1].body["model"] == "other"


@pytest.mark.parametrize("how", KINDS, ids=["web", "chat", "sdk"])
async def test_it_goes_on_after_its_store_and_pool_were_replaced_unseen(join, model, harness, how):
    model.reply = "Fine."
    user = await join(**how)
    await user.say("One")
    await switch(harness, "base-agent", "base-sessions", disabled=True)
    await switch(harness, "base-agent", "base-sessions", disabled=False)
    assert await user.say("Two") == ""
    await configure(harness, "agent-pool", maxAgents=3)
    assert await user.say("Three") == ""
    assert model.requests[-1].texts() == ["One", "Two", "Three"]
