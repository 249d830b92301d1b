"""The sandbox that is set up ahead of its command is as good as a new one."""

import pytest

from tests.support.guards import linux
from tests.support.parts import program
from tests.tools.conftest import bench  # noqa: F401
from tests.tools.waiting import running, until

pytestmark = linux


@pytest.fixture
async def agent(bench):  # noqa: F811
    program("bwrap")
    await bench.update("sandbox-policy", config={"hiddenPaths": [str(bench.cwd / "key")]})
    return bench


async def prepare(agent):
    """Returns the ids of the waiting sandbox's processes."""
    await agent.ok("bash", command="true")
    await until(lambda: not running(str(agent.cwd)))
    await agent.step()
    await until(lambda: len(running(str(agent.cwd))) >= 2)
    return running(str(agent.cwd))


async def test_the_next_command_runs_in_it_word_for_word(agent):
    waiting = await prepare(agent)
    command = """cat <<'E'\n a  'b' "$c" \\n `d` *\nE\nexec sleep 300"""
    await agent.ok("bash", command=command, run_in_background=True)
    assert set(waiting) & set(running(str(agent.cwd)))
    printed = ""
    while not printed:
        printed = (await agent("job_output", job_id="bash-1", wait=True, timeout_ms=20)).value["output"]
    assert printed == """ a  'b' "$c" \\n `d` *\n"""


@pytest.mark.parametrize("existed", [True, False])
async def test_a_secret_that_was_saved_meanwhile_is_hidden(agent, existed):
    if existed:
        (agent.cwd / "key").write_text("sk-old")
    await prepare(agent)
    (agent.cwd / "key").unlink(missing_ok=True)
    (agent.cwd / "key").write_text("sk-new")
    assert "sk-" not in await agent.ok("bash", command="cat key")


async def test_a_tightened_policy_binds_the_next_command(agent):
    await prepare(agent)
    agent.become(sandbox="read-only")
    await agent.ok("bash", command="touch made")
    assert not (agent.cwd / "made").exists()


async def test_it_goes_with_its_row(agent):
    await prepare(agent)
    await agent.update("sandbox", disabled=True)
    await until(lambda: not running(str(agent.cwd)))
