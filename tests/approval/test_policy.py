from contextlib import closing

import anyio
import pytest

from dsh_agent.seam import PROMPT
from dsh_approval.seam import APPROVAL, ApprovalRequest
from dsh_core import CompositionError, Tree
from dsh_tools.seam import Caller
from tests.support.guards import GUARDS

FULL = "danger-full-access"


class User:
    def __init__(self, *answers):
        self.answers = list(answers)

    async def approve(self, request):
        return self.answers.pop(0)


def approval(**config):
    return Tree.open(GUARDS, [{"id": "approval", "config": config}])


async def decide(tree, session, user, command="touch made.txt", **more):
    request = ApprovalRequest(session.info.id, "c1", "bash", {"command": command}, command, **more)
    with tree.lease() as gen:
        return await gen[APPROVAL].decide(request, session, user)


def log(session):
    return [(e.data["outcome"], e.data["by"]) for e in session.events if e.type == "approval/decided"]


async def test_an_ordinary_call_is_allowed_and_logged(session):
    async with approval() as tree:
        assert (await decide(tree, session, None)).allowed
    assert log(session) == [("allowed", "default")]


@pytest.mark.parametrize(("escalation", "setting"), [(None, "`allow`"), (FULL, f"DSH_PERMISSION_MODE={FULL}")])
async def test_with_nobody_to_ask_it_fails_closed_and_names_the_setting(session, caplog, escalation, setting):
    async with approval(ask=["bash"]) as tree:
        decision = await decide(tree, session, None, escalation=escalation)
    assert not decision.allowed
    assert "unavailable" in decision.reason
    assert setting in caplog.text
    assert log(session) == [("unavailable", "policy")]


async def test_never_rejects_unasked_and_says_so_beforehand(session, tmp_path):
    user = User("once")
    async with approval(policy="never") as tree:
        with tree.lease() as gen:
            assert "rejected" in gen.contributions(PROMPT)["approval"](gen, Caller(session, tmp_path, answerer=user))
        assert not (await decide(tree, session, user, escalation=FULL)).allowed
        assert (await decide(tree, session, user)).allowed
    assert user.answers == ["once"]


async def test_once_is_once_and_no_allow_rule_covers_an_escalation(session):
    user = User("once", "deny")
    async with approval(allow=["*"]) as tree:
        assert [(await decide(tree, session, user, escalation=FULL)).allowed for _ in range(2)] == [True, False]
    assert log(session) == [("allowed-once", "user"), ("rejected", "user")]


async def test_a_grant_covers_that_call_in_that_session_alone(session, store, tmp_path):
    async with approval(ask=["bash"]) as tree:
        assert (await decide(tree, session, User("session"))).allowed
        async with tree.edit() as edit:
            edit.update("approval", config={"ask": ["bash", "write"]})
        assert (await decide(tree, session, None)).allowed
        assert not (await decide(tree, session, None, "touch made.txt; touch more")).allowed
        assert not (await decide(tree, session, None, escalation=FULL)).allowed

        await store.fork("a", "fork", tmp_path)
        for id in ("fork", "other"):
            with closing(await store.open(id, tmp_path)) as other:
                assert not (await decide(tree, other, None)).allowed


@pytest.mark.parametrize("tighter", [{"deny": ["bash(touch *)"]}, {"ask": ["bash"], "policy": "never"}])
async def test_a_tightened_policy_beats_a_grant(session, tighter):
    async with approval(ask=["bash"]) as tree:
        assert (await decide(tree, session, User("session"))).allowed
        async with tree.edit() as edit:
            edit.update("approval", config=tighter)
        assert not (await decide(tree, session, User("once"))).allowed


async def test_a_broken_or_cancelled_question_allows_nothing(session):
    class Away:
        async def approve(self, request):
            scope.cancel()
            await anyio.sleep_forever()

    async with approval(ask=["bash"]) as tree:
        assert not (await decide(tree, session, User())).allowed
        assert not (await decide(tree, session, User("maybe"))).allowed
        with anyio.CancelScope() as scope:
            await decide(tree, session, Away())
    assert [outcome for outcome, _ in log(session)] == ["unavailable", "rejected", "cancelled"]


async def test_a_preset_sets_the_policy(session):
    config = {"presets": {"ci": {"sandbox": "read-only", "approval": "never"}}, "defaultPreset": "ci"}
    async with Tree.open(GUARDS, [{"id": "permission", "config": config}]) as tree:
        assert "`never`" in (await decide(tree, session, User("once"), escalation=FULL)).reason
    with pytest.raises(CompositionError, match=r"no preset 'cd'.*ci"):
        async with Tree.open(GUARDS, [{"id": "permission", "config": config | {"defaultPreset": "cd"}}]):
            pass


async def test_a_malformed_rule_is_refused_with_its_line(tmp_path):
    (tmp_path / "p.yml").write_text("- id: approval\n  config:\n    deny:\n      - read\n      - rm -rf *\n")
    with pytest.raises(CompositionError, match=r"p\.yml:5.*bash\(git status \*\)"):
        async with Tree.open(GUARDS, str(tmp_path / "p.yml")):
            pass
