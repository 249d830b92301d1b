import pytest

from dsh_agent.harness import Approver, Harness, Options
from tests.support.harness import disable, offer
from tests.support.model_server import Say, call


def write(path):
    return call("write", file_path=path, content="x")


async def test_nothing_changes_until_the_plan_is_approved(harness, model, work):
    asked, sent = [], []

    async def send_mail():
        sent.append(1)

    await offer(harness, send_mail)
    early = write("a"), call("bash", command="touch b", description="x"), call("send_mail")
    model.will(Say(*early), Say(call("exit_plan_mode", plan="1. Write c"), write("c")), "Done.")
    options = Options(plan=True, sandbox="danger-full-access", answerer=Approver(lambda r: asked.append(r) or True))
    async with harness.agent(options=options) as agent:
        await agent.run("Go")
        assert not agent.options.plan

    assert ([path.name for path in work.iterdir()], sent) == (["c"], [])
    assert [request.subject for request in asked] == ["1. Write c"]
    assert ["exit_plan_mode" in request.tools for request in model.requests] == [True, True, False]
    assert ["Plan mode" in request.system for request in model.requests] == [True, True, False]


@pytest.mark.parametrize("answerer", [None, Approver(lambda request: False)])
async def test_an_unapproved_plan_keeps_plan_mode_on_even_after_a_restart(model, work, answerer):
    model.will(call("exit_plan_mode", plan="Write"), "That is my plan.", write("a"), "Cannot.")
    async with Harness.open("base", model.rows()) as harness:
        await harness.run("Go", "a", Options(plan=True, answerer=answerer))
    async with Harness.open("base", model.rows()) as harness:
        await disable(harness, "plan-mode")
        await harness.run("Do it", "a", Options())
    assert "stays on" in model.requests[1].results[0]
    assert not (work / "a").exists()
