import anyio
import pytest

from dsh_agent.harness import Options
from dsh_agent.seam import AGENTS
from dsh_sessions.seam import SessionError
from dsh_tools.seam import Invocation
from tests.support.harness import configure, offer, running
from tests.support.model_server import Fail, Gate, Say, call


async def visit(harness, id):
    async with harness.agent(id) as agent:
        return agent


async def test_racing_openers_share_one_agent(harness):
    agents = []

    async def join():
        agents.append(await visit(harness, "a"))

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(join)
    assert len(agents) == 5 and len(set(agents)) == 1


async def test_the_ninth_agent_evicts_the_least_recently_used(harness):
    agents = {id: await visit(harness, id) for id in "abcdefgh"}
    await visit(harness, "a")
    await visit(harness, "i")
    assert [id for id in "acdefghb" if await visit(harness, id) is not agents[id]] == ["b"]
    with pytest.raises(SessionError, match="Open it again"):
        await agents["b"].run("Hello")


async def test_a_released_agent_is_closed_once_it_is_idle(harness):
    with harness.tree.lease() as gen:
        agents = gen[AGENTS]
    async with harness.agent("a") as first:
        await agents.release("a")
        first.session.append("note", {})
    second = await visit(harness, "a")
    assert second is not first and await visit(harness, "a") is second
    await agents.release("a")
    with pytest.raises(SessionError, match="Open it again"):
        await second.run("Hello")


async def test_an_eviction_does_not_loosen_an_agent(harness, model, work):
    await configure(harness, "agent-pool", maxAgents=0)
    await anyio.wait_all_tasks_blocked()
    async with harness.agent("a", Options(sandbox="read-only")) as first:
        pass
    model.will(call("write", file_path="made.txt", content="x"), "Done.")
    async with harness.agent("a") as second:
        await second.run("Write")
    assert second is not first and not (work / "made.txt").exists()


async def test_a_busy_or_open_agent_is_never_evicted(harness, model):
    gate = Gate()
    model.will(Say("Hm", gate, "."))
    busy = await visit(harness, "busy")
    async with running(busy, "Go") as turn, harness.agent("open") as opened:
        await turn.speaking.wait()
        await configure(harness, "agent-pool", maxAgents=0, idleTtlMs=10)
        await anyio.wait_all_tasks_blocked()
        assert await visit(harness, "idle") is not await visit(harness, "idle")
        assert (await visit(harness, "busy"), await visit(harness, "open")) == (busy, opened)
        gate.open()
    assert turn.result.text == "Hm."


async def test_an_idle_agent_is_closed_with_its_resources_and_resumes(harness, model):
    closed = anyio.Event()

    async def rent(invocation: Invocation):
        invocation.caller.resources.callback(closed.set)

    await offer(harness, rent)
    await configure(harness, "agent-pool", idleTtlMs=20)
    model.will(call("rent"), "Rented.", "Yes.")
    first = await harness.run("Rent it")
    await closed.wait()
    await harness.run("Did you?", first.session_id)
    assert model.requests[-1].texts("assistant") == ["Rented."]


async def test_an_abort_keeps_the_agent_and_an_error_discards_it(harness, model):
    model.will(Say("Hm", Gate()), Fail(401), "Back.")
    async with harness.agent("a") as agent, running(agent, "One") as turn:
        await turn.speaking.wait()
        agent.cancel()
    assert await visit(harness, "a") is agent
    await harness.run("Two", "a")
    assert await visit(harness, "a") is not agent
    await harness.run("Three", "a")
    assert "\n".join(model.requests[-1].texts()).split() == ["One", "Two", "Three"]


async def test_a_live_session_is_not_moved_to_another_folder(harness, tmp_path):
    await visit(harness, "a")
    with pytest.raises(SessionError, match="works in"):
        await harness.run("Go", "a", Options(cwd=tmp_path))
