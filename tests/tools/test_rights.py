"""What the user can allow or refuse, and which tools a model is shown."""

import anyio
import pytest

from dsh_approval.seam import Denial
from dsh_core import CompositionError, Tree, plugin
from dsh_tools.seam import OFFER, TOOLS, Deps, add_tool, make_tool, offered_tools
from tests.tools.conftest import BASE

WIDER = {"sandbox_permissions": "danger-full-access", "justification": "It is outside."}


def shown(bench):
    with bench.tree.lease() as gen:
        return {spec.name: spec for spec in offered_tools(gen, bench.caller)}


async def test_a_grant_holds_only_in_the_folder_that_it_was_given_for(bench, person):
    for name in "ab":
        (bench.cwd / name).mkdir()
    person.answer = "session"
    await bench.ok("bash", command="touch here.txt", workdir="a", **WIDER)
    person.answer = "deny"
    await bench.ok("bash", command="touch here.txt", workdir="./a/", **WIDER)
    for workdir in ("b", ""):
        await bench.error("bash", command="touch here.txt", workdir=workdir, **WIDER)
    assert [asked.cwd for asked in person.asked] == [str(bench.cwd / "a"), str(bench.cwd / "b"), ""]


async def test_a_prefix_covers_its_commands_and_nothing_beside_them(bench, person):
    await bench.update("approval", config={"ask": ["bash", "bash(echo go far *)"]})
    person.answer = "prefix"
    await bench.ok("bash", command="echo go 1")
    person.answer = "deny"
    await bench.ok("bash", command="echo go 2 && echo go 3")
    for command in ("echo gone", "echo go; true", "echo go $(true)", "echo go > f", "echo go far", "X=1 echo go"):
        await bench.error("bash", command=command)
    await bench.error("bash", command="echo go 1", **WIDER)


@pytest.mark.parametrize(
    ("command", "prefix"),
    [
        ("git push origin main", "git push"),
        ("ls -la", "ls"),
        ("python -m pytest -q", "python -m pytest"),
        ("uv run pytest -q", "uv run pytest"),
        *((command, "") for command in ("python -c 1", "sudo ls", "bash x", "uv run python x", "ls; pwd")),
    ],
)
async def test_the_prefix_on_offer(bench, person, command, prefix):
    await bench.update("approval", config={"ask": ["bash"]})
    person.answer = "deny" if prefix else "prefix"  # what is not on offer cannot be taken
    await bench.error("bash", command=command)
    assert person.asked[0].prefix == prefix


async def test_a_folder_is_allowed_in_place_of_full_access(bench, person):
    (outside := bench.cwd.parent / "outside").mkdir()
    person.answer = "folder"
    await bench.ok("write", file_path="../outside/a", content="", **WIDER)
    await bench.ok("write", file_path="../outside/deep/b", content="")
    await bench.ok("write", file_path="../outside/again", content="", **WIDER)
    assert "does not allow" in await bench.error("write", file_path="../c", content="")
    assert [asked.folder for asked in person.asked] == [str(outside)]
    bench.become(sandbox="read-only")
    assert "read-only sandbox" in await bench.error("write", file_path="../outside/d", content="")


async def test_an_open_folder_that_became_a_link_opens_nothing(bench):
    bench.become(folders=[bench.cwd / "inner"])
    (bench.cwd / "inner").symlink_to(bench.cwd.parent)
    assert "does not allow" in await bench.error("write", file_path="../a", content="")


async def test_a_folder_answers_an_ask_rule(bench, person):
    await bench.update("approval", config={"ask": ["write"]})
    person.answer = "folder"
    await bench.ok("write", file_path="docs/a", content="")
    person.answer = "deny"
    await bench.ok("write", file_path="docs/deep/b", content="")
    await bench.error("write", file_path="docs/../c", content="")


async def test_an_added_folder_is_writable_but_for_its_hooks(bench):
    (other := bench.cwd.parent / "other").mkdir()
    bench.become(folders=[other])
    assert await bench.ok("bash", command=f"touch {other}/a") == "(no output)"
    assert "later run" in await bench.error("write", file_path=f"{other}/.git/hooks/pre-push", content="")


async def test_a_denial_carries_its_reason_and_is_no_failure(bench, person):
    person.answer = Denial("Use the staging server.")
    result = await bench("bash", command="true", **WIDER)
    assert result.text.endswith("said: Use the staging server.") and result.meta == {"outcome": "denied"}


async def test_a_call_that_is_stopped_at_its_approval_never_ran(bench, person):
    async def stop(request):
        bench.caller.cancel.set()
        await anyio.sleep_forever()

    person.approve = stop
    result = await bench("bash", command="true", **WIDER)
    assert "before it started" in result.text and result.meta == {"outcome": "not-started"}


async def test_a_wider_sandbox_is_shown_only_where_it_could_be_given(bench, person):
    assert "sandbox_permissions" in shown(bench)["bash"].parameters["properties"]
    for change in ({"ceiling": "read-only"}, {"ceiling": None, "answerer": None}):
        bench.become(**change)
        assert "sandbox_permissions" not in shown(bench)["bash"].parameters["properties"]


async def test_a_wish_that_means_nothing_is_passed_over(bench, person):
    await bench.ok("write", file_path="a", content="", sandbox_permissions="none", justification="")
    await bench.ok("write", file_path="b", content="", sandbox_permissions=str(bench.cwd))
    await bench.ok("read", file_path="a", **WIDER)
    assert not person.asked


async def test_tools_are_hidden_overridden_and_left_unoffered(bench):
    def mine(ctx):
        add_tool(ctx, lambda pattern: "mine", name="glob", override=True)
        ctx.on(OFFER, lambda gen, caller, specs, next: [spec for spec in next() if spec.name != "job_list"])

    await bench.add("mine", plugin(mine))
    await bench.update("tools", config={"hide": ["read_image"]})
    await bench.update("approval", config={"deny": ["write", "edit(*.lock)"]})
    assert {"read", "edit", "glob"} <= shown(bench).keys()
    assert not {"read_image", "write", "job_list"} & shown(bench).keys()
    assert (await bench.ok("glob", pattern="*"), await bench.ok("job_list")) == ("mine", "No jobs.")
    assert "no tool 'read_image'" in await bench.error("read_image", file_path="a")


async def test_a_caller_brings_tools_and_dependencies(bench, person):
    def balance(bank: Deps[dict], name: str):
        return {"euros": bank[name]}

    bench.become(tools=[], own_tools={"balance": make_tool(balance, confirm="It is private.")}, deps={"ann": 3})
    assert list(shown(bench)["balance"].parameters["properties"]) == ["name"]
    assert (await bench("balance", name="ann")).value == {"euros": 3}
    assert person.asked[0].reason == "It is private."


async def test_a_function_that_is_contributed_bare_refuses_the_change(bench):
    with pytest.raises(CompositionError, match=r"(?s)mine.*add_tool"):
        await bench.add("mine", plugin(lambda ctx: ctx.contribute(TOOLS, "f", print) and None))


async def test_a_rule_for_an_unknown_tool_is_reported():
    rules = [{"id": "approval", "config": {"deny": ["wirte", "mcp__db__*", "job_*", "Bash(rm *)"]}}]
    async with Tree.open(BASE / "guards.yml", BASE / "tools.yml", rules) as tree:
        (warning,) = [report.message for report in tree.history if report.kind == "warning"]
    assert "'wirte'" in warning and "'write'" in warning
